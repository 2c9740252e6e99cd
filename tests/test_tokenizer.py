import io
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from support import SMALL, rows_of, write_shapes

import genstudio
from genstudio import StudioError, Tokenizer
from genstudio.files.pictures import decode_picture, read_picture
from genstudio.models import tokenizer as tokenizer_module
from genstudio.models.pixels import from_image, to_float
from genstudio.models.quantizers import QuantizerConfig, build_quantizer, kl_from_uniform
from genstudio.models.tokenizer_config import TokenizerConfig, TokenizerSpec
from genstudio.quality import psnr, ssim
from genstudio.training.tokenizer_task import gumbel_temperature, logit_laplace_loss

NOISE = np.random.default_rng(0).integers(0, 256, (3, 24, 40, 3), np.uint8)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.load()


@pytest.mark.parametrize(
    "config",
    [QuantizerConfig(), QuantizerConfig(levels=(8, 8, 8, 6, 5)), QuantizerConfig("lfq"), QuantizerConfig("vq")],
    ids=["fsq", "large fsq", "lfq", "vq"],
)
def test_every_code_round_trips_under_autocast(config):
    tokenizer = Tokenizer(TokenizerSpec(TokenizerConfig(stride=1, parts=1, quantizer=config), (1, 1))).eval()
    vectors = tokenizer.codebooks[0]
    if config.kind == "fsq":  # undo the squashing that comes before the rounding
        levels = torch.tensor(config.levels)
        half, offset = (levels - 1) * 1.001 / 2, (levels % 2 == 0) / 2
        vectors = ((vectors * (levels // 2) + offset) / half).atanh() - (offset / half).atanh()
    tokenizer.encoders[0].forward = lambda _: vectors[None, None, None]
    with torch.autocast("cpu", torch.bfloat16):
        _, (part,) = tokenizer(torch.zeros(1, 1, 1, config.size, 3))
    assert part.codes.flatten().tolist() == list(range(config.size))
    torch.testing.assert_close(part.vectors[0, 0, 0], tokenizer.codebooks[0])


def test_the_dvae_has_dalles_terms():
    assert kl_from_uniform(torch.full((2, 5, 64), 3.0)).item() == pytest.approx(0, abs=1e-6)
    assert kl_from_uniform(100 * torch.eye(64)).item() == pytest.approx(math.log(64))
    assert [gumbel_temperature(progress) for progress in (0, 0.5, 1)] == pytest.approx([1, 17 / 32, 1 / 16])
    # At x = 0.5, μ = 1 and b = 1, the density is exp(-1) / (2 · 0.25).
    assert logit_laplace_loss(torch.tensor([1.0, 0.0]), torch.zeros(1)).item() == pytest.approx(1 + math.log(0.5))
    quantizer = build_quantizer(QuantizerConfig("gumbel", codes=8)).eval()
    assert torch.equal(quantizer(torch.eye(8)[None], 1.0).vectors[0], quantizer.codebook)


@pytest.mark.parametrize("recipe", ["64px", "reference", "vq", "lfq", "dvae"])
def test_bundled_recipes_converge_and_use_their_codes(recipe, shapes, tmp_path):
    genstudio.train("tokenizer", shapes, tmp_path, config=recipe, size=16, steps=250, set=SMALL["tokenizer"])
    last = rows_of(tmp_path / "metrics.jsonl")[-1]
    assert last["val_psnr"] > 15  # white, or the mean picture, scores under 12
    assert last["val_usage"] * 1000 > 4  # of 32 held-out positions; a collapsed codebook uses one or two


def test_any_size_that_the_stride_divides(tokenizer):
    codes = tokenizer.encode(torch.from_numpy(NOISE)[None])
    assert codes.shape == (1, 3, 3, 5, 3)
    assert tokenizer.decode(codes).shape == (1, 3, 24, 40, 3)
    with pytest.raises(StudioError, match=r"stride, 8, does not divide a picture of 39×24"):
        tokenizer.encode(torch.from_numpy(NOISE)[None, :, :, :39])


def test_wrong_input_is_named(tokenizer):
    with pytest.raises(StudioError, match="height, width, 3"):
        tokenizer.encode(torch.zeros(1, 3, 64, 64))
    with pytest.raises(StudioError, match="floats from -1 to 1"):
        tokenizer.encode(torch.from_numpy(NOISE)[None].float())
    with pytest.raises(StudioError, match="0 to 624"):
        tokenizer.decode(torch.full((1, 1, 2, 2, 3), 625))


@pytest.mark.parametrize("kind", ["WEBP", "PNG"])
def test_a_frame_is_the_same_from_a_png_and_from_a_lossless_clip(tokenizer, kind):
    first, *rest = map(Image.fromarray, NOISE)
    still, moving = io.BytesIO(), io.BytesIO()
    first.save(still, "PNG")
    first.save(moving, kind, save_all=True, append_images=rest, lossless=True)
    picture = from_image(read_picture(still))
    clip = torch.cat([from_image(decode_picture(frame)) for frame in ImageSequence.Iterator(Image.open(moving))])
    assert len(clip) == 3 and torch.equal(clip[:1], picture) and torch.equal(from_image(read_picture(moving)), picture)
    assert torch.equal(tokenizer.encode(clip[None])[:, :1], tokenizer.encode(to_float(picture)[None]))


@pytest.mark.parametrize("time_stride", [1, 2, 4])
def test_clips_encode_causally_and_in_chunks(monkeypatch, time_stride):
    torch.manual_seed(0)
    config = TokenizerConfig(time_stride=time_stride, encoder_width=8, decoder_width=8)
    tokenizer = Tokenizer(TokenizerSpec(config, (8, 8))).eval()
    for parameter in tokenizer.parameters():
        torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    clip = torch.randint(256, (2, 102, 8, 8, 3), dtype=torch.uint8)
    codes = tokenizer.encode(clip)
    pixels = tokenizer.decode(codes)
    assert codes.shape[1] == {1: 102, 2: 52, 4: 27}[time_stride] and tokenizer.round_trip(clip).shape == clip.shape
    for frames in (1, 3):  # a picture, and a beginning
        assert torch.equal(tokenizer.encode(clip[:, : tokenizer.pixel_frames(frames)]), codes[:, :frames])
    torch.testing.assert_close(tokenizer.decode(codes[:, :1]), pixels[:, :1], atol=1e-4, rtol=0)
    without_past = tokenizer.decode(codes[:, 1:])[:, 1], pixels[:, time_stride + 1]
    assert torch.allclose(*without_past, atol=1e-4) == (time_stride == 1)
    monkeypatch.setattr(tokenizer_module, "CHUNK_PIXELS", 1)
    assert (tokenizer.encode(clip) == codes).float().mean() > 0.999
    torch.testing.assert_close(tokenizer.decode(codes), pixels, atol=1e-4, rtol=0)


def test_the_shape_code_sees_only_luma(tokenizer):
    pixels = to_float(torch.from_numpy(NOISE)[None]) / 2
    tinted = pixels + torch.tensor([0.587, -0.299, 0]) / 2
    same = (tokenizer.encode(pixels) == tokenizer.encode(tinted)).float().mean((0, 1, 2, 3))
    assert same[:2].min() > 0.99 and same[2] < 0.5


def test_tiles_join_without_seams(tokenizer, monkeypatch):
    image = Image.fromarray(NOISE[0]).resize((403, 150), Image.Resampling.BICUBIC)
    whole = tokenizer.reconstruct(image)
    monkeypatch.setattr(tokenizer, "tile", 4)
    assert whole.size == image.size
    assert psnr(from_image(whole)[None], from_image(tokenizer.reconstruct(image))[None]) > 50


def test_psnr_and_ssim():
    grey = torch.full((1, 1, 16, 16, 3), 100, dtype=torch.uint8)
    assert psnr(grey, grey + 51).item() == pytest.approx(20 * math.log10(5))
    assert ssim(grey, grey + 100).item() == pytest.approx(2 * 100 * 200 / (100**2 + 200**2), abs=1e-3)
    noise = torch.from_numpy(NOISE)[None]
    assert ssim(noise, noise).item() == pytest.approx(1) and ssim(noise, 255 - noise) < -0.9


def test_reconstruct_keeps_names_and_sizes(run, refused, tmp_path):
    data = tmp_path / "data"
    (data / "a").mkdir(parents=True)
    Image.new("RGB", (37, 21), "red").save(data / "a/x.jpg")
    Image.new("RGB", (8, 9), "blue").save(data / "y.png")
    Image.new("RGB", (3, 2), "green").save(data / "y.jpg")
    (data / "bad.png").write_text("no picture")
    for _ in range(2):  # the output lies inside the data, and is not read as data
        status, out, _ = run("reconstruct", data, "--out", data / "back")
        assert status == 0 and "skipped bad.png" in out
        sizes = {
            path.relative_to(data / "back").as_posix(): Image.open(path).size for path in (data / "back").rglob("*.png")
        }
        assert sizes == {"a/x.png": (37, 21), "y.png": (8, 9), "y.jpg.png": (3, 2)}
    assert Image.open(data / "back/a/x.png").getpixel((18, 10)) == pytest.approx((255, 0, 0), abs=60)
    assert "is the data itself" in refused("reconstruct", data, "--out", data)
    assert "would be overwritten" in refused("reconstruct", data / "y.png", "--out", data)


def test_rgba_and_a_size_that_is_not_square(tmp_path):
    data = write_shapes(tmp_path / "data", 16)
    for path in data.glob("*.png"):
        pixels = np.array(Image.open(path).convert("RGBA"))
        pixels[(pixels == 255).all(-1)] = 0
        Image.fromarray(pixels).save(path)
    changes = [*SMALL["tokenizer"], "channels=4", "fit=pad"]
    genstudio.train("tokenizer", data, tmp_path / "tokenizer", size=(16, 24), steps=120, set=changes)
    model = genstudio.train(
        "generator",
        data,
        tmp_path / "model",
        tokenizer=tmp_path / "tokenizer",
        steps=60,
        set=[*SMALL["generator"], "fit=pad"],
    )
    image = genstudio.Studio.load(model).generate("a red square", 1, seed=0, temperature=0)[0].image
    assert (image.mode, image.size) == ("RGBA", (24, 16))
    assert image.getpixel((0, 8))[3] < 40 and image.getpixel((12, 8))[3] > 200


@given(st.lists(st.integers(3, 9), min_size=1, max_size=5))
def test_fsq_is_the_librarys(levels):
    from vector_quantize_pytorch import FSQ

    z = (2 * torch.randn(2, 300, len(levels), generator=torch.Generator().manual_seed(0))).requires_grad_()
    ours, (vectors, codes) = build_quantizer(QuantizerConfig(levels=tuple(levels)))(z, 1), FSQ(levels)(z)
    assert torch.equal(ours.codes, codes.long()) and torch.equal(ours.vectors, vectors)
    assert torch.allclose(*(torch.autograd.grad(each.sum(), z)[0] for each in (ours.vectors, vectors)))
