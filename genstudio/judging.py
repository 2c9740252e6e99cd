"""Which of a request's finished candidates to keep: by a CLIP, and among its best by a critic."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from genstudio.critic import Critic
from genstudio.drawing import Candidate
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.models.eyes import View
from genstudio.models.rerankers import Reranker, load_reranker
from genstudio.models.vocabulary import ids_of
from genstudio.sampling.ranking import best_of, scored_frames

SCORED_AT_ONCE = 64  # frames
HELD_FRAMES = 2048  # longer clips are decoded again, not held
SHORTLIST = 8  # or twice as many as are kept


@dataclass(frozen=True)
class Judges:
    clip: Reranker | None
    critic: Critic | None

    @classmethod
    def load(cls, folder: Path, name: str | Path | None, device: torch.device) -> "Judges":
        """Those that `--reranker NAME` stands for, with the model in `folder`."""
        own = {part: folder / part for part in ("scorer", "critic") if (folder / part / store.CONFIG).is_file()}
        name = Path(name) if name == "critic" and Path(name, store.CONFIG).is_file() else name
        if name == "critic" and "critic" not in own:
            raise StudioError(
                f"{folder} has no critic; train one with `genstudio train critic DATA --out MODEL/critic`"
            )
        if name in ("none", ""):
            own = {}
        elif name is None:
            own.pop("critic", None)
        elif name != "critic":
            named = store.find_part(name, "scorer")
            own = own | {"critic": named} if store.kind_of(named) == "critic" else {"scorer": name}  # type: ignore[dict-item]
        return cls(
            load_reranker(own["scorer"], device) if "scorer" in own else None,
            Critic(own["critic"], device) if "critic" in own else None,
        )

    @property
    def name(self) -> str | None:
        """Tells them from any others. It is `None` where nothing can rank."""
        return " and ".join(each.name for each in (self.clip, self.critic) if each) or None

    def best(self, drawn: list[Candidate], prompt: str, count: int, varied: bool) -> list[Candidate]:
        """Best first, each with its score. With no prompt or no judge, they stay as they are."""
        if not (prompt and self.name):
            return drawn
        held = drawn[0].brief.frames * len(drawn) <= HELD_FRAMES
        size = max(1, SCORED_AT_ONCE // drawn[0].brief.frames)
        text = self.clip.text_vectors([prompt])[0] if self.clip else None
        firsts: dict[int, Tensor] = {}
        for some in (drawn[start : start + size] for start in range(0, len(drawn), size)):
            frames = torch.stack([scored_frames(each.decoded(held)) for each in some])
            firsts |= {each.seed: clip[:1].clone() for each, clip in zip(some, frames, strict=True)}
            if self.clip and text is not None:
                _give(some, self.clip.picture_vectors(frames) @ text)
        if self.critic and (ids := ids_of(self.critic.vocabulary.words(prompt))):
            drawn = sorted(drawn, key=lambda each: -(each.score or 0))[
                : max(SHORTLIST, 2 * count) if self.clip else None
            ]
            for some in (drawn[start : start + size] for start in range(0, len(drawn), size)):
                views = [self.critic.look(each.decoded(held)) for each in some]
                _give(some, self.critic.scores(View(*map(torch.cat, zip(*views, strict=True))), ids))
        scores, pixels = [each.score or 0 for each in drawn], torch.stack([firsts[each.seed] for each in drawn])
        return [drawn[place] for place in best_of(scores, pixels, count, varied)]


def _give(candidates: list[Candidate], scores: Tensor) -> None:
    for each, score in zip(candidates, scores.tolist(), strict=True):
        each.score = round(score, 4)
