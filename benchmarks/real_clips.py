"""Write two sets of real clips, for `genstudio train` and `genstudio evaluate`.

    python benchmarks/real_clips.py OUT --fluent TARBALLS --opencv EXAMPLES
    python benchmarks/real_clips.py OUT/opencv --far MODEL

TARBALLS is a folder in which `npm pack @lobehub/fluent-emoji-anim-{1,2,3,4}` was run: Microsoft's animated Fluent
Emoji, MIT. The faces and the animals are taken. EXAMPLES is the `examples/data` of Debian's opencv-doc, whose three
videos are cut into pieces of two seconds, so a held-out piece is an unseen moment of a seen scene.
--far predicts 12 frames from 4 on a run's held-out clips, which is further than `evaluate` looks.
"""

import argparse
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np

from genstudio import Studio
from genstudio.data.dataset import load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.data.split import split
from genstudio.data.stickers import GROUPS, NAMES, read_member
from genstudio.evaluation.prediction import prediction_psnr
from genstudio.files.footage import open_footage
from genstudio.files.pictures import fit_picture
from genstudio.files.saving import encode_frames
from genstudio.files.store import read_json

SCENES = {"vtest": "people crossing a road", "Megamind": "two people at a table", "tree": "a tree in the wind"}


def write_fluent(tarballs: Path, out: Path) -> None:
    things = [each for each in read_member(NAMES, "en/data.json") if each.get("group") in (0, GROUPS["nature"])]
    names = {thing["hexcode"].lower().replace("-fe0f", ""): thing["label"] for thing in things}
    out.mkdir(parents=True, exist_ok=True)
    for path in sorted(tarballs.glob("*.tgz")):
        with tarfile.open(path, "r|gz") as archive:
            for member in archive:
                if (code := Path(member.name).stem.replace("-fe0f", "")) in names:
                    (out / f"{code}.webp").write_bytes(archive.extractfile(member).read())
                    (out / f"{code}.txt").write_text(names[code])


def write_opencv(examples: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, caption in SCENES.items():
        with open_footage(examples / f"{name}.avi") as footage:
            frames, number = (np.asarray(fit_picture(each, 64, 64)) for each in footage.frames(8, at_least=64)), 0
            while len(piece := list(islice(frames, 16))) == 16:
                (out / f"{name}{number}.webp").write_bytes(encode_frames(np.stack(piece), "webp", 8))
                (out / f"{name}{number}.txt").write_text(caption)
                number += 1


def predict_far(data: Path, model: Path) -> dict[str, float]:
    studio, dataset = Studio.load(model), load_dataset(scan(data), Preparation(64, 64), 16)
    rows = split(dataset, read_json(model / "run.json")["recipe"]["data"]["held_out"], True).held_out
    return {
        "clips": len(rows := rows[dataset.pixels.lengths[rows] == 16][:32]),
        **prediction_psnr(studio, dataset, rows, 0.25),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    for name in ("--fluent", "--opencv", "--far"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    if arguments.fluent:
        write_fluent(arguments.fluent, arguments.folder / "fluent")
    if arguments.opencv:
        write_opencv(arguments.opencv, arguments.folder / "opencv")
    if arguments.far:
        print(predict_far(arguments.folder, arguments.far))
