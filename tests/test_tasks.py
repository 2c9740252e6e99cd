"""Each task, by the property that defines it."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support import SMALL, encoded, rows_of, sliding, video, write

import genstudio
from genstudio import Inputs, Request, Studio, StudioError
from genstudio.files.parameters import read_parameters
from genstudio.files.saving import encode_frames
from genstudio.models.conditions import edges
from genstudio.quality import psnr

SURE = {"guidance": 1, "temperature": 0}


@pytest.fixture(scope="module")
def slider(moving):
    return Studio.load(moving)


@pytest.fixture(scope="module")
def fox(starter):
    return starter.generate("a fox", 1, seed=0)[0]


def track(clip):
    """For each frame, the x and y of what is not white, and its area."""
    marked = (torch.as_tensor(clip)[..., :3].amin(-1) < 200).float()
    area = marked.sum((1, 2))
    return *((marked.sum(3 - axis) * torch.arange(marked.shape[axis])).sum(1) / area for axis in (2, 1)), area


def main_channel(pixels):
    pixels = pixels.reshape(-1, 3).float()
    return int(pixels[pixels.std(1) > 20].mean(0).argmax())


def box_mask(size, box):
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).rectangle(box, fill=255)
    return mask


def test_text_to_video_and_to_image_from_one_model(slider):
    for colour, channel, way, sign in (("red", 0, "left", -1), ("blue", 2, "right", 1)):
        (result,) = slider.generate(f"{colour} {way}", 1, seed=0)
        x, _, _ = track(result.pixels)
        assert len(x) == 4 and (sign * x.diff() > 2).all() and main_channel(result.pixels) == channel
    (picture,) = slider.generate("green", 1, frames=1, seed=0)
    assert not picture.is_clip and main_channel(picture.pixels) == 1


@pytest.mark.parametrize("way", ["left", "right"])
def test_prediction_carries_on_the_motion_that_it_is_shown(slider, way):
    true = torch.from_numpy(sliding("green", way, 3))
    (result,) = slider.generate(count=1, video=true[:2], frames=4, **SURE)
    assert torch.equal(result.pixels[:2], true[:2])
    assert psnr(result.pixels[None, 2:], true[None, 2:]) > psnr(true[None, [1, 1]], true[None, 2:]) + 3


def test_what_stands_still_keeps_its_own_pixels(slider):
    clip = torch.from_numpy(sliding("green", "left", 0))
    clip[:, 24::2] = 250  # finer than the tokenizer keeps
    assert torch.equal(slider.generate(count=1, video=clip, keep=2, **SURE)[0].pixels[:, 24:], clip[:, 24:])


def test_a_picture_is_animated_and_a_clip_redirected_as_the_text_says(slider):
    leftwards = sliding("red", "left", 5)
    for given in ({"image": leftwards[0]}, {"video": leftwards}):
        (result,) = slider.generate("red right", 1, seed=0, **given)
        x, y, _ = track(result.pixels)
        assert (result.pixels[0].numpy() == leftwards[0]).all() and x[-1] > x[0] + 8 and abs(y[-1] - y[0]) < 2


def test_a_masked_part_of_a_clip_is_redrawn_at_its_own_size_and_rate(slider, tmp_path):
    clip = sliding("red", "left", 1).repeat(3, 1).repeat(3, 2)
    write(tmp_path, {"a.mkv": video(clip, "matroska", "ffv1", "bgr0", 30)})
    (result,) = slider.generate("blue right", 1, seed=0, video=tmp_path / "a.mkv", mask=box_mask((8, 8), (0, 0, 7, 3)))
    assert result.fps == 30 and (result.pixels[:, 48:].numpy() == clip[:, 48:]).all()
    assert main_channel(result.pixels[:, :48]) == 2


@pytest.mark.parametrize("frames", [1, 4])
def test_a_sketch_says_where_things_are(slider, frames):
    def overlap(start, sketched):
        true = torch.from_numpy(sliding("blue", "left", start, frames))
        results = slider.generate("blue", 4, 4, seed=0, sketch=255 - edges(true) if sketched else None, frames=frames)
        made, true = torch.stack([each.pixels for each in results]).amin(-1) < 200, true.amin(-1) < 200
        return (made & true).sum() / (made | true).sum()

    without, followed = (np.mean([overlap(start, sketched) for start in (0, 3, 6)]) for sketched in (False, True))
    assert followed > without + 0.25


def test_label_maps_from_paired_files(slides, moving, tmp_path):
    def labels(start):  # numbered 0 and 1, as such maps are
        return Image.fromarray((sliding("red", "left", start, 1)[0, ..., 1] < 200).astype(np.uint8))

    data = shutil.copytree(slides, tmp_path / "data", ignore=shutil.ignore_patterns("*left*", "*right*"))
    for path in list(data.glob("*.png")):
        labels(int(path.stem[-1])).save(path.with_suffix(".labels.png"))
    changes = [*SMALL["generator"], "sketched=0.8"]
    studio = Studio.load(genstudio.train("generator", data, tmp_path / "m", tokenizer=moving, steps=100, set=changes))
    heights = [float(track(studio.generate("red", 1, sketch=labels(start), **SURE)[0].pixels)[1]) for start in (1, 5)]
    assert studio.generator.config.sketch == "labels" and heights == pytest.approx([7.5, 23.5], abs=2)


@pytest.mark.parametrize("box", [(0, 0, 19, 7), (6, 6, 13, 13), (0, 12, 19, 19)], ids=["top", "centre", "bottom"])
def test_completion_joins_up_and_leaves_the_rest_at_its_own_resolution(starter, box):
    large, mask = Image.new("RGB", (333, 333), "white"), box_mask((20, 20), box)
    ImageDraw.Draw(large).ellipse((20, 20, 312, 312), fill=(240, 120, 30))
    inside = torch.from_numpy(np.array(mask.resize(large.size, Image.Resampling.BOX)) > 127)
    true = torch.from_numpy(np.array(large))
    holes = (true.masked_fill(inside[..., None], value) for value in (0, 128))
    first, second = (starter.generate("", 1, seed=0, image=each, mask=mask)[0].pixels[0] for each in holes)
    assert torch.equal(first, second) and torch.equal(first[~inside], true[~inside])
    steps = torch.cat([first.float().diff(dim=axis).abs()[inside.diff(dim=axis)] for axis in (0, 1)])
    assert steps.mean() < 20 and main_channel(first[inside]) == 0  # white inside would give over 100


def test_manipulation_draws_the_prompt_inside_the_mask(starter, fox):
    (result,) = starter.generate("a green fox", 1, seed=0, image=fox, mask=box_mask((80, 80), (0, 0, 79, 47)))
    assert torch.equal(result.pixels[:, 77:], fox.pixels[:, 77:])
    assert (main_channel(fox.pixels[:, :64]), main_channel(result.pixels[:, :64])) == (0, 1)


def test_recolouring_keeps_shape_codes_luma_and_transparency(starter, fox):
    (result,) = starter.generate("a blue fox", 1, seed=0, image=fox, recolour=True)
    assert torch.equal(result.codes[..., :2], starter.tokenizer.encode(fox.pixels[None])[0, ..., :2])
    assert main_channel(result.pixels) == 2
    own = fox.image.resize((150, 111)).convert("RGBA")
    own.paste((255, 255, 255, 0), (0, 0, 150, 5))
    image = starter.generate("blue", 1, seed=0, image=own, recolour=True)[0].image
    assert image.getchannel("A") == own.getchannel("A")
    assert np.abs(np.array(image.convert("L"), int) - own.convert("L")).max() <= 2


def test_variations_differ_and_stay_nearer_the_less_they_redraw(starter, fox):
    def distances(strength):
        results = starter.generate(count=4, seed=0, image=fox, strength=strength)
        assert len({each.png() for each in results}) == 4 and results[0].score is None
        return np.mean([(each.pixels.float() - fox.pixels).abs().mean() for each in results])

    assert distances(0.3) < distances(0.8) < distances(1)


@pytest.mark.parametrize(
    ("motion", "right", "down"),
    [("moving left", -1, 0), ("moves to the right", 1, 0), ("going up", 0, -1), ("falling", 0, 1)],
)
def test_the_starter_moves_and_stays_in_view_in_a_longer_clip(starter, motion, right, down):
    x, y, area = track(starter.generate(f"a fox {motion}", 1, 2, seed=0, frames=24)[0].pixels)
    for frame in (7, 23):
        assert [x[frame] - x[0], y[frame] - y[0]] == pytest.approx([24 * right, 24 * down], abs=5)
    assert area.min() > 0.85 * area[0]


def test_the_starter_animates_a_users_sticker_in_the_other_ways(starter):
    sticker = Image.new("RGBA", (300, 300))
    ImageDraw.Draw(sticker).regular_polygon((150, 150, 145), 6, fill="teal")
    back, bouncing, growing = (
        track(starter.generate(prompt, image=sticker, frames=8)[0].pixels)
        for prompt in ("there and back", "bouncing", "growing")
    )
    for path in (back[0] - back[0][0], bouncing[1][0] - bouncing[1]):
        assert path.max() > 12.8 and abs(path[-1]) < 3
    assert growing[2][-1] > 1.5 * growing[2][0]


def test_a_motion_models_clip_has_its_pictures_score_and_comes_back_from_its_file(run, starter, tmp_path):
    command = ("sample", "a cat to the left of a dog bouncing", "--frames", 5, "-n", 2, "--candidates", 3, "--seed", 4)
    assert run(*command, "--out", tmp_path)[0] == 0
    row = rows_of(tmp_path / "manifest.jsonl")[1]
    ((again,),) = starter.generate_many([read_parameters(tmp_path / row["file"])[0]])
    assert again.encoded("mp4") == (tmp_path / row["file"]).read_bytes() and (row["frames"], row["fps"]) == (5, 8)
    still = starter.generate("a cat to the left of a dog", 2, 3, seed=4)[1]
    assert (row["seed"], row["score"]) == (still.seed, still.score)


def test_a_clip_is_scored_by_the_mean_of_its_frames(moving):
    studio = Studio.load(moving)
    (clip,) = studio.generate("red left", 1, 2, seed=0)
    each = studio.reranker.picture_vectors(clip.pixels[:, None]) @ studio.reranker.text_vectors(["red left"]).T
    assert len(each) == 4 and clip.score == pytest.approx(each.mean().item(), abs=1e-3)


def test_edits_come_back_alone_and_a_changed_file_is_a_new_request(run, starter, fox, tmp_path):
    inputs = Inputs(image=fox.save(tmp_path / "fox.png"))
    for result in next(starter.generate_many([Request("a cat", 5, 5, 9, inputs=inputs)]))[::2]:
        assert (
            next(starter.generate_many([Request("a cat", 1, 1, result.seed, inputs=inputs)]))[0].png() == result.png()
        )
    command = ("sample", "--image", tmp_path / "fox.png", "-n", 1, "--seed", 1, "--out", tmp_path / "out")
    assert run(*command)[1] == run(*command)[1]
    write(tmp_path, {"fox.png": encoded()})
    assert run(*command)[0] == 0 and len({row["image"] for row in rows_of(tmp_path / "out/manifest.jsonl")}) == 2


def test_a_list_mixes_pictures_and_clips(run, tmp_path):
    write(tmp_path, {"list.csv": "Prompt;Frames\na fox;\nan owl rising;3\n"})
    assert (
        run("sample", "--prompts", tmp_path / "list.csv", "--candidates", 1, "--format", "gif", "--out", tmp_path)[0]
        == 0
    )
    assert [row["file"][-4:] for row in rows_of(tmp_path / "manifest.jsonl")] == [".png", ".gif"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--frames", 1025], "from 1 to 1024"),
        (["--frames", 1024, "--candidates", 65], "at most 65,536"),
        (["--mask", "a.png"], "needs an image or a video"),
        (["--image", "a.png", "--video", "a.mp4"], "not both"),
        (["--image", "gone.png"], "gone.png: there is no such file"),
        (["--image", "text.png"], "known format"),
        (["--image", "a.png", "--mask", "black.png"], "has no white"),
        (["--sketch", "black.png"], "has no lines"),
        (["--video", "a.mp4", "--keep", 5, "--frames", 8], "cannot keep 5 frames"),
        (["--video", "a.mp4", "--keep", 4], "none to draw"),
        (["--video", "long.mkv"], "longer than 1,024 frames"),
        (["--video", "a.mp4", "--recolour"], "motion model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs_get_one_line_and_write_nothing(refused, monkeypatch, tmp_path, arguments, words):
    clip = sliding("red", "left")
    files = {"a.png": encoded(), "black.png": encoded("black"), "text.png": "text", "a.mp4": video(clip)}
    monkeypatch.chdir(write(tmp_path, files | {"long.mkv": video(clip, "matroska", starts=[0, 1, 2, 600_000])}))
    assert words in refused("sample", "a fox", *arguments, "--out", "out")
    assert not (tmp_path / "out").exists()


def test_a_clip_too_large_to_edit_is_refused_by_its_header(slider, tmp_path):
    write(tmp_path, {"b.mkv": video(np.zeros((2, 1080, 1920, 3), np.uint8), "matroska", rate=30, starts=[0, 20_000])})
    with pytest.raises(StudioError, match="over 268 million pixels"):
        slider.generate("red", video=tmp_path / "b.mkv", recolour=True)
    with pytest.raises(StudioError, match="over 268 million pixels"):
        slider.generate("red", image=Image.new("RGB", (1000, 1000)), frames=300, recolour=True)


def test_a_model_says_why_it_cannot(tiny, starter):
    studio = Studio.load(tiny)
    assert "only pictures" in studio.why_not(Inputs(8)) and studio.why_not(Inputs(sketch="any")) is None
    assert "names no motion" in starter.notes(Request("a fox", inputs=Inputs(8)))[0]
    assert starter.notes(Request("a fox moving left", inputs=Inputs(8))) == []


def test_evaluate_reports_relative_matching_and_prediction(run, slides, moving, tmp_path):
    facts = json.loads(run("evaluate", slides, "--model", moving, "--samples", 8, "--json", "--out", tmp_path)[1])
    assert facts["relative_matching"] == pytest.approx(facts["clip_score"] / facts["clip_score_real"], abs=0.01)
    assert facts["relative_matching"] > 0.5 and facts["predicted_psnr"] > facts["repeated_psnr"]


def test_a_generator_of_clips_starts_where_one_of_pictures_ended(slides, moving, tmp_path):
    options = {
        "tokenizer": moving,
        "frames": 1,
        "steps": 40,
        "set": [*SMALL["generator"], "edits=false", "sketch=none"],
    }
    stills = genstudio.train("generator", slides, tmp_path / "a", **options)
    frozen = ["muon_lr=0", "adamw_lr=0", "edits=true"]
    clips = genstudio.train("generator", slides, tmp_path / "b", init=stills, frames=4, steps=1, set=frozen)
    before, after = (Studio.load(each, precision="fp32").generate("red", 1, seed=0)[0] for each in (stills, clips))
    assert len(after.codes) == 4 and torch.equal(after.codes[:1], before.codes)


def test_clips_are_noticed_and_a_tokenizer_may_compress_their_time(tmp_path):
    for number, way in enumerate(["left", "right"] * 3):  # a third of a second each, at 24 frames a second
        write(tmp_path, {f"data/{way}/{number}.webp": encode_frames(sliding("red", way, number, 8), "webp", 24)})
    changes = [f"{kind}.{each}" for kind in SMALL for each in SMALL[kind][:-1]] + ["time_stride=2", "batch_size=2"]
    studio = Studio.load(genstudio.train("all", tmp_path / "data", tmp_path / "model", steps=3, set=changes))
    (result,) = studio.generate("left", 1, frames=12, video=sliding("red", "left"))
    assert (studio.artist.frames, round(result.fps)) == (9, 24)
    assert (len(result.codes), len(result.pixels)) == (7, 12)
