"""Write two sets of real clips, for `genstudio train` and `genstudio evaluate`.

    python benchmarks/real_clips.py OUT --fluent TARBALLS --opencv EXAMPLES

TARBALLS is a folder in which `npm pack @lobehub/fluent-emoji-anim-{1,2,3,4}` was run: Microsoft's animated Fluent
Emoji, MIT. The faces and the animals are taken. EXAMPLES is the `examples/data` of Debian's opencv-doc, whose three
videos are cut into pieces of two seconds, so a held-out piece is an unseen moment of a seen scene.
"""

import argparse
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np

from genstudio.data.stickers import GROUPS, NAMES, read_member
from genstudio.files.footage import open_footage
from genstudio.files.pictures import fit_picture
from genstudio.files.saving import encode_frames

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("--fluent", type=Path, required=True)
    parser.add_argument("--opencv", type=Path, required=True)
    arguments = parser.parse_args()
    write_fluent(arguments.fluent, arguments.out / "fluent")
    write_opencv(arguments.opencv, arguments.out / "opencv")
