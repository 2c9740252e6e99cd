"""Small data and small models that the tests share."""

import io
import json
import time
from fractions import Fraction

import av
import numpy as np
import torch
from PIL import Image, ImageDraw

from genstudio.files.saving import encode_frames
from genstudio.models.generator import Generator
from genstudio.models.generator_config import GeneratorConfig, GeneratorSpec

COLOURS = {"red": (220, 30, 30), "green": (30, 170, 60), "blue": (30, 60, 220), "yellow": (240, 200, 20)}
SMALL = {
    "tokenizer": ["encoder_width=16", "decoder_width=24", "encoder_blocks=1", "decoder_blocks=1", "batch_size=8"],
    "generator": ["width=64", "layers=2", "batch_size=8"],
    "scorer": ["picture_width=8", "width=32", "batch_size=16"],
}
TINY = [f"{kind}.{each}" for kind, changes in SMALL.items() for each in changes]
SMALL["critic"] = ["width=32", "heads=2", "layers=2", "picture_width=8", "halvings=1", "batch_size=16"]


def options(*changes):
    return [f"--set={each}" for each in changes]


def write_shapes(folder, count=48, size=16):
    """Squares and discs in four colours, in different places, with sidecars."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for index in range(count):
        colour, shape = list(COLOURS)[index % 4], ("square", "disc")[index // 4 % 2]
        image = Image.new("RGB", (size, size), "white")
        box = [*random.integers(0, size // 3, 2).tolist(), *random.integers(2 * size // 3, size, 2).tolist()]
        getattr(ImageDraw.Draw(image), "rectangle" if shape == "square" else "ellipse")(box, fill=COLOURS[colour])
        image.save(folder / f"{index:03d}.png")
        (folder / f"{index:03d}.txt").write_text(f"a {colour} {shape}\n")
    return folder


def sliding(colour, way, start=0, frames=4):
    """An 8 px square that moves 4 px a frame through a 32 px picture, at a height that `start` picks."""
    clip = np.full((frames, 32, 32, 3), 255, np.uint8)
    for time_, frame in enumerate(clip):
        left = (12 + (4 if way == "right" else -4) * time_) % 32
        frame[4 * start : 4 * start + 8, left : left + 8] = COLOURS[colour]
    return clip


def write_slides(folder):
    """Squares in four colours that slide left or right, as animations, and some of them as pictures too."""
    for colour in COLOURS:
        for start in range(7):
            for way in ("left", "right"):
                clip = encode_frames(sliding(colour, way, start), "webp", 8)
                write(folder, {f"{colour}{way}{start}.webp": clip, f"{colour}{way}{start}.txt": f"{colour} {way}"})
            still = encode_frames(sliding(colour, "left", start, 1), "png", 8)
            write(folder, {f"{colour}{start}.png": still, f"{colour}{start}.txt": colour})
    return folder


def video(frames, container="mp4", codec="libx264", pixels="yuv420p", rate=8, starts=None, prepare=None):
    """The bytes of a video file. `starts` are the frames' times in milliseconds."""
    file = io.BytesIO()
    with av.open(file, "w", container) as out:
        stream = out.add_stream(codec, rate)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pixels
        if starts:
            context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for number, each in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(each, "rgba" if each.shape[-1] == 4 else "rgb24")
            if starts:
                frame.pts, frame.time_base = starts[number], Fraction(1, 1000)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return file.getvalue()


def encoded(colour="red", size=(20, 20), kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind)
    return file.getvalue()


def write(folder, files):
    """Files by relative name: bytes, text, or anything else as JSON."""
    for name, content in files.items():
        content = content if isinstance(content, bytes | str) else json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def random_generator(rows=4, columns=5, codebooks=((11, 3), (7, 2)), **fields):
    """No weight is zero, so that every path through the network matters."""
    torch.manual_seed(0)
    config = GeneratorConfig(**{"width": 32, "heads": 2, "layers": 4, "text_length": 9, "conv_size": 3, **fields})
    generator = Generator(GeneratorSpec(config, rows, columns, codebooks, 20, "", 2))
    for parameter in generator.parameters():
        torch.nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
    generator.adopt([torch.randn(shape) for shape in codebooks])
    return generator.eval().requires_grad_(False)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
