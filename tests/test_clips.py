"""Clip files as people have them, and those that the studio writes."""

import io
import json
import struct
import tarfile
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import encoded, rows_of, sliding, video, write

from genstudio import StudioError
from genstudio.data.dataset import load_dataset, window_starts
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.files.footage import open_footage
from genstudio.files.saving import encode_frames, read_carried_text

RAMP = np.stack([np.full((64, 96, 3), 4 * number, np.uint8) for number in range(60)])
NOISE = np.random.default_rng(0).integers(0, 256, (3, 48, 40, 3), np.uint8)
SLIDE = video(sliding("red", "left"))


def frames_of(content, fps=8, channels=3):
    with open_footage(io.BytesIO(content)) as footage:
        return np.stack(list(footage.frames(fps, channels)))


def numbers(content, fps):
    """Which frames of the ramp are read."""
    return (frames_of(content, fps).mean((1, 2, 3)) / 4).round().astype(int).tolist()


def found(folder, frames=4):
    dataset = load_dataset(scan(folder), Preparation(16, 16), frames)
    return {
        item.source: (list(item.captions), count)
        for item, (*_, count) in zip(dataset.items, dataset.extents, strict=True)
    }


@pytest.mark.parametrize(
    ("container", "codec", "pixels"),
    [
        ("mp4", "libx264", "yuv420p"),
        ("mov", "libx265", "yuv420p10le"),
        ("webm", "libvpx", "yuv420p"),
        ("webm", "libvpx-vp9", "yuv420p"),
        ("avi", "mpeg4", "yuv420p"),
        ("avi", "mjpeg", "yuvj420p"),
    ],
)
def test_frames_are_chosen_by_time_in_every_format(container, codec, pixels):
    assert numbers(video(RAMP, container, codec, pixels, 30), 5) == pytest.approx(list(range(0, 60, 6)), abs=1)


def test_av1():
    """The ramp is stored, because under root the SVT-AV1 encoder leaves its caller at real-time priority."""
    content = (Path(__file__).parent / "stored" / "ramp-av1.mkv").read_bytes()
    assert numbers(content, 5) == pytest.approx(list(range(0, 60, 6)), abs=1)


def test_a_variable_rate_and_frame_durations():
    starts, steps = [0, 100, 200, 700, 800], RAMP[::10][:5]
    expected = [0, 10, 20, 20, 20, 20, 20, 30, 40]
    assert numbers(video(steps, "matroska", "ffv1", "bgr0", 10, starts), 10) == expected
    for kind in ("GIF", "WEBP", "PNG"):
        first, *rest = map(Image.fromarray, steps)
        first.save(
            file := io.BytesIO(),
            kind,
            save_all=True,
            append_images=rest,
            duration=[100, 100, 500, 100, 100],
            lossless=True,
        )
        assert numbers(file.getvalue(), 10) == expected


def test_a_trim_without_encoding_shows_only_what_plays():
    with av.open(io.BytesIO(video(RAMP, rate=30))) as whole, av.open(file := io.BytesIO(), "w", "mp4") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in whole.demux():
            if packet.dts is not None:
                cut = int(0.7 / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - cut, packet.dts - cut, stream
                trimmed.mux(packet)
    assert numbers(file.getvalue(), 30) == pytest.approx(list(range(21, 60)), abs=1)


def test_a_turned_clip_is_upright_and_wide_pixels_are_squared():
    lying = np.zeros((2, 32, 64, 3), np.uint8)
    lying[:, :, :32, 0] = 255
    upright = frames_of(video(lying, prepare=lambda stream: stream.set_display_rotation(-90)))  # a quarter clockwise
    assert upright.shape == (2, 64, 32, 3) and upright[0, 8, 16, 0] > 240 > upright[0, 56, 16, 0]
    wide = video(lying, prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", 2))
    assert frames_of(wide).shape == (2, 32, 128, 3)


@pytest.mark.parametrize("kind", [("mov", "qtrle", "argb"), ("webm", "libvpx-vp9", "yuva420p")], ids=["mov", "webm"])
def test_a_clips_transparency_is_white_or_kept(kind):
    clear = video(np.zeros((2, 16, 16, 4), np.uint8), *kind)
    assert (frames_of(clear) == 255).all() and (frames_of(clear, channels=4)[..., 3] == 0).all()


def test_a_frame_is_the_same_from_a_png_and_from_a_lossless_video(tmp_path):
    write(tmp_path, {"a.mkv": video(NOISE, "matroska", "ffv1", "bgr0"), "b.png": encode_frames(NOISE[:1], "png", 8)})
    clip, picture = load_dataset(scan(tmp_path), Preparation(8, 8), 3).pixels[np.arange(2)]
    assert (clip[0] == picture[0]).all() and (clip[1] != picture[1]).any()


def test_broken_clips_are_skipped_with_their_reasons(run, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
    whole, avi = encode_frames(noise, "mp4", 8), video(noise, "avi", "mpeg4")
    files = {"good.mp4": whole, "half.mp4": whole[: len(whole) // 2], "headless.mp4": SLIDE[:-400], "empty.mov": b""}
    files |= {"half.gif": encode_frames(noise, "gif", 8)[:9000], "list.avi": "ffconcat version 1.0\nfile good.mp4\n"}
    status, out, _ = run("data", "inspect", write(tmp_path, files | {"whole.avi": avi}), "--json")
    summary = json.loads(out)
    assert status == 0 and (summary["clips"], summary["clip_frames"]) == (2, 48)
    assert {each["source"] for each in summary["skipped"]} == files.keys() - {"good.mp4"}


def test_a_header_that_promises_more_than_decodes_ends_the_reading():
    content = bytearray(video(RAMP[:4], "matroska"))
    at = content.index(b"\x44\x89\x88") + 3  # the duration, in milliseconds
    content[at : at + 8] = struct.pack(">d", 3_600_000)
    assert len(frames_of(content)) == 4
    content[at : at + 8] = struct.pack(">d", 5 * 3_600_000)
    with pytest.raises(StudioError, match="longer than 4 hours"):
        frames_of(content)


def test_clips_in_every_layout(tmp_path):
    table, archive = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table({"video": [{"bytes": SLIDE, "path": "x.mp4"}], "text": ["parquet"]}), table)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(write(tmp_path / ".inside", {"k.mp4": SLIDE, "k.txt": "tar"}), ".")
    coco = {"images": [{"id": 1, "file_name": "c.mp4"}], "annotations": [{"image_id": 1, "caption": "coco"}]}
    files = {"s.MP4": SLIDE, "s.txt": "sidecar", "videos/walking/a.mov": SLIDE, "0.tar": archive.getvalue()}
    files |= {"hf/a.mp4": SLIDE, "hf/metadata.csv": "file_name;caption\na.mp4;table\n", "1.parquet": table.getvalue()}
    write(tmp_path, files | {"c.mp4": SLIDE, "annotations/all.json": coco, "still.png": encoded()})
    assert found(tmp_path) == {
        **{"s.MP4": (["sidecar"], 4), "videos/walking/a.mov": (["walking"], 4), "0.tar/k.mp4": (["tar"], 4)},
        **{"hf/a.mp4": (["table"], 4), "1.parquet/0": (["parquet"], 4), "c.mp4": (["coco"], 4), "still.png": ([], 1)},
    }


def test_folders_of_frames_are_told_from_folders_of_pictures(tmp_path):
    def folder(name, frames):
        return {f"{name}/f{8 + at}.png": encode_frames(frame[None], "png", 8) for at, frame in enumerate(frames)}

    unrelated = np.random.default_rng(0).integers(0, 256, (30, 4, 4, 3), np.uint8)
    files = folder("one", RAMP[:3]) | folder("two", RAMP[:4]) | folder("three", RAMP[:5]) | folder("dog", unrelated)
    files |= {
        "one.txt": "beside",
        "two/caption.txt": "inside",
        "metadata.jsonl": {"file_name": "three/", "text": "listed"},
    }
    write(tmp_path, files | folder("walking/take1", RAMP[:6]))
    clips = {"one": (["beside"], 3), "two": (["inside"], 4), "three": (["listed"], 5)}
    assert {name: each for name, each in found(tmp_path, 1).items() if each[1] > 1} == clips
    assert found(tmp_path) == clips | {"walking/take1": (["walking"], 6)} | {
        f"dog/f{8 + at}.png": (["dog"], 1) for at in range(30)
    }
    dataset = load_dataset(scan(tmp_path), Preparation(16, 16), 4)
    row = dataset.first_rows[[item.source for item in dataset.items].index("one")]
    assert dataset.pixels[np.array([row])][0, :, 0, 0, 0].tolist() == [0, 4, 8, 8]  # by number, and the last held


def test_a_list_beside_a_folder_of_numbered_pictures_makes_no_clip(tmp_path):
    pictures = np.random.default_rng(0).integers(0, 256, (5, 1, 4, 4, 3), np.uint8)
    files = {f"train/{number}.png": encode_frames(each, "png", 8) for number, each in enumerate(pictures)}
    assert found(write(tmp_path, files | {"train.txt": "\n".join(files)})) == dict.fromkeys(files, ([], 1))


@given(st.integers(1, 200), st.integers(2, 20))
def test_windows_cover_a_clip(length, frames):
    starts = window_starts(length, frames)
    covered = {frame for start in starts for frame in range(start, start + min(frames, length))}
    assert covered == set(range(length)) and len(set(starts)) == len(starts)


def test_sketches_are_paired_by_name_and_are_no_pictures_of_their_own(tmp_path):
    lines = np.full((1, 200, 200, 3), 255, np.uint8)
    lines[:, 102:105] = 0
    files = {"a.jpg": encoded(), "a.sketch.png": encode_frames(lines, "png", 8), "sketches/alone.png": encoded()}
    files |= {"images/b.png": encoded(), "sketches/b.png": encode_frames(255 - lines, "png", 8)}
    dataset = load_dataset(scan(write(tmp_path, files)), Preparation(16, 16, sketch="lines"))
    assert [item.source for item in dataset.items] == ["a.jpg", "images/b.png", "sketches/alone.png"]
    inked = [sketch[0, :, 3, 0].nonzero().tolist() for sketch in dataset.sketches[np.arange(3)]]
    assert inked == [[[8]], [[8]], []] and dataset.pixels.shape == (1, 16, 16, 3)


def test_an_export_holds_each_clip_whole(run, tmp_path):
    data = write(tmp_path / "data", {"a.mkv": video(RAMP[:20], "matroska", "ffv1", "bgr0"), "a.txt": "ramp"})
    assert "Clips: 1, with 20 frames" in run("data", "inspect", data, "--export", tmp_path / "out")[1]
    (row,) = rows_of(tmp_path / "out/metadata.jsonl")
    assert numbers((tmp_path / "out" / row["file_name"]).read_bytes(), 8) == list(range(20))


def test_a_clip_is_reconstructed_at_its_own_size_and_rate(run, tmp_path):
    assert (
        run("reconstruct", write(tmp_path / "data", {"a/x.mov": video(RAMP, rate=30)}), "--out", tmp_path / "out")[0]
        == 0
    )
    back = frames_of((tmp_path / "out/a/x.mp4").read_bytes(), 30)
    assert back.shape == RAMP.shape and np.abs(back.astype(int) - RAMP)[:, 16:48, 16:80].mean() < 10


@pytest.mark.parametrize("kind", ["mp4", "gif", "webp", "png"])
def test_written_clips_keep_their_frames_colours_and_text(tmp_path, kind):
    clip, text = sliding("green", "left", 2, 20)[:, :31, :29], 'a 狐 "fox"\nSeed: 1, a=b; ' + "long " * 200
    path = write(tmp_path, {f"a.{kind}": encode_frames(clip, kind, 8, text)}) / f"a.{kind}"
    back = frames_of(path.read_bytes())[:, :31, :29]
    assert read_carried_text(path) == text and len(back) == 20
    assert np.abs(back.astype(int) - clip).mean() <= (2 if kind == "mp4" else 0)
    assert back[0, 12, 16].tolist() == pytest.approx(clip[0, 12, 16].tolist(), abs=4)


def test_an_mp4_is_what_browsers_play():
    content = encode_frames(NOISE[:, :31, :29], "mp4", 8)
    stream = av.open(io.BytesIO(content)).streams.video[0]
    assert (stream.name, stream.cctx.pix_fmt, stream.cctx.width, stream.cctx.height) == ("h264", "yuv420p", 30, 32)
    assert content.index(b"moov") < content.index(b"mdat") and content == encode_frames(NOISE[:, :31, :29], "mp4", 8)


def test_a_clip_whose_comment_is_not_utf8_is_read(tmp_path):
    content = encode_frames(sliding("red", "left"), "mp4", 8, "cafXY").replace(b"cafXY", b"caf\xe9Y")
    with open_footage(write(tmp_path, {"x.mp4": content}) / "x.mp4") as footage:
        assert len(list(footage.frames(8))) == 4
