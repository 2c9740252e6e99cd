"""Why clips are read through PyAV and not decord: both on files made here, each in a process of its own.

pip install decord2 && python benchmarks/readers.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from genstudio.files.footage import open_footage
from genstudio.files.saving import write_mp4


def write_cases(folder: Path) -> dict[str, str]:
    """By file, what a right reading gives."""
    ramp = [np.full((64, 64, 3), 4 * number, np.uint8) for number in range(60)]
    write_mp4(folder / "ramp.mp4", ramp, 30)
    write_mp4(folder / "96-wide.mp4", [np.full((64, 96, 3), 100, np.uint8)] * 5, 30)
    blocks = np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8).repeat(40, 0).repeat(40, 1)
    write_mp4(folder / "1080p.mp4", (np.roll(blocks, 4 * number, 1) for number in range(120)), 30)
    with av.open(folder / "ramp.mp4") as whole, av.open(folder / "trimmed.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in (each for each in whole.demux() if each.dts is not None):
            cut = int(0.7 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - cut, packet.dts - cut, stream
            trimmed.mux(packet)
    with av.open(folder / "clear.mov", "w") as clear:
        stream = clear.add_stream("qtrle", 30, width=64, height=64, pix_fmt="argb")
        for frame in [av.VideoFrame.from_ndarray(np.zeros((64, 64, 4), np.uint8), "rgba") for _ in range(5)] + [None]:
            clear.mux(stream.encode(frame))
    return {"1080p.mp4": "30 frames", "96-wide.mp4": "5 frames", "trimmed.mp4": "39 frames", "clear.mov": "white"}


def read(reader: str, path: Path) -> None:
    import decord

    started, every, small = (
        time.perf_counter(),
        *((4, {"width": 228, "height": 128}) if "1080" in path.name else (1, {})),
    )
    if reader == "decord":
        video = decord.VideoReader(str(path), **small)
        frames = video.get_batch(range(0, len(video), every)).asnumpy()
    else:
        with open_footage(path) as footage:
            frames = np.stack(list(footage.frames(30 / every, at_least=64)))
    print(f"{len(frames)} frames of mean {frames.mean():.0f} in {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(read(sys.argv[1], Path(sys.argv[2])))
    with tempfile.TemporaryDirectory() as scratch:
        for name, right in write_cases(Path(scratch)).items():
            for reader in ("genstudio", "decord"):
                ran = subprocess.run(
                    [sys.executable, __file__, reader, Path(scratch) / name], capture_output=True, text=True, timeout=60
                )
                print(f"{name} ({right}), {reader}: {(ran.stdout or ran.stderr).strip().splitlines()[-1][-90:]}")
