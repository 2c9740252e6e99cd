"""GODIVA's test: do things move as asked, in pairs that the motion model never saw?

    python benchmarks/motion.py

The starter's motion model learned from no animal, plant or food, and saw each other thing in two motions only. This
draws one unranked clip of 8 frames for every unseen pair among common things, and tracks what is not white. SigLIP
chooses among 50 names for the first frame and for the last.
"""

from collections import defaultdict

import torch
from starter import THINGS, named

from genstudio import Inputs, Request, Studio
from genstudio.data.motions import MOTIONS
from genstudio.data.stickers import motions_of
from genstudio.models.rerankers import load_reranker

UNSEEN = THINGS[: THINGS.index("sun")]
SEEN = [thing for thing in THINGS[len(UNSEEN) :] if thing not in ("car", "book")]  # their emoji have other names
FAR, NEAR = 0.1, 0.04  # of the frame


def moves_as_asked(clip: torch.Tensor, motion: str) -> bool:
    marked = (clip.amin(-1) < 225).float()
    area, places = marked.sum((1, 2)), torch.linspace(0, 1, clip.shape[1])
    x, y = ((marked.sum(axis) * places).sum(1) / area for axis in (1, 2))
    x, y = x - x[0], y - y[0]
    if area.min() < 0.8 * area[0]:  # it left the view, or fell apart
        return False
    if motion == "growing":
        return bool(area[-1] >= 1.2**2 * area[0] and x[-1].hypot(y[-1]) < FAR)
    right, down = MOTIONS[motion].right, MOTIONS[motion].down
    along, across = right * x + down * y, (down * x + right * y).abs().max()
    arrives = along[-1].abs() < NEAR if motion in ("there-and-back", "bouncing") else along[-1] >= FAR
    return bool(along.max() >= FAR and across < NEAR and arrives)


def main() -> None:
    studio, judge = Studio.load(), load_reranker("google/siglip-base-patch16-224", torch.device("cpu"))
    texts, motions = judge.text_vectors([f"an emoji of {named(thing)}" for thing in THINGS]), list(MOTIONS)[:-1]
    rows: dict[str, list[list[bool]]] = defaultdict(list)
    for seed, thing in enumerate(UNSEEN + SEEN):
        wanted = [motion for motion in motions if thing in UNSEEN or motion not in motions_of(thing, 2)]
        requests = [
            Request(f"{named(thing)} {MOTIONS[each].phrases[0]}", 1, 1, seed, inputs=Inputs(8)) for each in wanted
        ]
        clips = torch.stack([best.pixels for (best,) in studio.generate_many(requests)])
        assert (clips[:, 0] == clips[0, 0]).all()
        frames = torch.cat([clips[:1, :1], clips[:, -1:]])
        first, *lasts = ((judge.picture_vectors(frames) @ texts.T).argmax(1) == THINGS.index(thing)).tolist()
        for motion, clip, last in zip(wanted, clips, lasts, strict=True):
            for group in ("all", "unseen things" if thing in UNSEEN else "unseen pairs", motion):
                rows[group].append([moves_as_asked(clip, motion), first, last])
    for group, verdicts in rows.items():
        moved, first, last = torch.tensor(verdicts).float().mean(0).tolist()
        print(f"{group}: {len(verdicts)} clips, {moved:.1%} move as asked; named {first:.1%} first, {last:.1%} last")


if __name__ == "__main__":
    main()
