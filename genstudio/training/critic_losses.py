"""The critic's objectives. Each takes some of a batch's pictures, and all go through the network in one pass."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.models.critic_config import Skill
from genstudio.models.eyes import View
from genstudio.models.fusion import Fusion, Sight
from genstudio.models.vocabulary import PAD
from genstudio.training.recipes import CriticLoss
from genstudio.training.task import Objective, Tensors

NO_TARGET = -100
ALIGNMENT_SCALE = 0.2
SHARPNESS, SINKHORN_STEPS = 10, 8  # of the transport plan


def turns(shares: CriticLoss, learned: tuple[Skill, ...], count: int) -> dict[str, list[int]]:
    """The pictures, of `count`, that get a row of each kind. Matching and alignment share theirs."""
    own = {skill: getattr(shares, skill) for skill in learned}
    judged = max(own.pop("matching", 0), own.pop("alignment", 0))
    return {
        kind: [at for at in range(count) if math.ceil((at + 1) * share) > math.ceil(at * share)]
        for kind, share in ({"true": judged, "false": judged} | own).items()
        if share
    }


def transport_cost(words: Tensor, tokens: Tensor, real: Tensor, present: Tensor) -> Tensor:
    """[B]: the least mean cosine distance at which words can be shared out over a picture's tokens (UNITER)."""
    cost = 1 - (F.normalize(words, dim=-1) @ F.normalize(tokens, dim=-1).mT).float()
    with torch.no_grad():
        plan = (-SHARPNESS * cost).exp() * real[:, :, None] * present[:, None]
        for _ in range(SINKHORN_STEPS):
            plan = plan / (plan.sum(1, keepdim=True) * present.sum(1)[:, None, None]).clamp_min(1e-20)
            plan = plan / (plan.sum(2, keepdim=True) * real.sum(1)[:, None, None]).clamp_min(1e-20)
    return (plan * cost).sum((1, 2))


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    """Over each row's counted values, and then over the rows."""
    return ((values * counted).sum(1) / counted.sum(1).clamp_min(1)).mean()


class Pretraining(Objective):
    model: Fusion

    def __init__(self, model: Fusion, shares: CriticLoss) -> None:
        super().__init__(model)
        self.shares = shares

    def forward(self, batch: Tensors) -> Tensors:
        model, view, learned = self.model, View(batch["cells"], batch["boxes"], batch["tags"]), self.model.spec.learned
        rows, whole = turns(self.shares, learned, len(view.cells)), model.see(view)
        sights = {kind: whole.of(some) for kind, some in rows.items()}
        if "pictures" in rows:
            sights["pictures"] = model.see(view.of(rows["pictures"]), batch["hidden"])
        if "order" in rows:  # without their times, frames have no order to a transformer, so none need shuffling
            sights["order"] = model.see(view.of(rows["order"]), timed=False)
        states = model(Sight(*map(torch.cat, zip(*sights.values(), strict=True))), batch["ids"], batch["prefix"])
        picture, text, ids, targets = (
            dict(zip(rows, each.split([len(some) for some in rows.values()]), strict=True))
            for each in (*states, batch["ids"], batch["targets"])
        )
        losses: Tensors = {
            kind: self._words(text[kind], targets[kind]) for kind in ("words", "captions", "questions") if kind in rows
        }
        if "true" in rows:
            differs = (ids["true"] != ids["false"]).any(1)
        if "matching" in learned:
            true, false = model.match_logits(text["true"]), model.match_logits(text["false"])
            losses["matching"] = (F.softplus(-true) + F.softplus(false) * differs).mean()
        if "alignment" in learned:
            true, false = (
                transport_cost(text[kind], picture[kind], ids[kind] > PAD, sights[kind].present)
                for kind in ("true", "false")
            )
            losses["alignment"] = ALIGNMENT_SCALE * (true - false).mean()
        if "pictures" in rows:
            hidden = batch["hidden"].flatten(1) & sights["pictures"].present
            losses["pictures"] = _mean(self._contents(picture["pictures"], view.of(rows["pictures"])), hidden)
        if "order" in rows:
            losses["order"] = self._order(picture["order"], view.cells.shape[1], batch["lengths"][rows["order"]])
        return {
            "loss": torch.stack([getattr(self.shares, skill) * loss for skill, loss in losses.items()]).sum(),
            **losses,
        }

    def _words(self, text: Tensor, targets: Tensor) -> Tensor:
        logits = self.model.word_logits(text).flatten(0, 1)
        return _mean(
            F.cross_entropy(logits, targets.flatten(), reduction="none").view_as(targets), targets != NO_TARGET
        )

    def _contents(self, picture: Tensor, view: View) -> Tensor:
        """[B, T·n]: how badly each token's codes are predicted, or its pixels and its tag."""
        model = self.model
        made, wanted = model.unembed["pictures"](picture).float(), model.eyes.contents(view)
        if model.config.input == "codes":
            parts = zip(made.split([size for size, _ in model.spec.codebooks], -1), wanted.unbind(-1), strict=True)
            return torch.stack([F.cross_entropy(logits.mT, codes, reduction="none") for logits, codes in parts]).mean(0)
        errors = (made - wanted).square().mean(-1)
        if model.config.input == "regions":
            tags = view.tags[..., 0].repeat(1, view.cells.shape[1])
            errors = errors + F.cross_entropy(model.word_logits(picture).mT, tags, ignore_index=PAD, reduction="none")
        return errors

    def _order(self, picture: Tensor, frames: int, lengths: Tensor) -> Tensor:
        """HERO's frame order: each frame says which it is."""
        logits = self.model.unembed["order"](picture.unflatten(1, (frames, -1)).mean(2)).float()
        times = torch.arange(frames, device=lengths.device).expand(len(lengths), -1)
        return _mean(
            F.cross_entropy(logits.mT, times, reduction="none"), (times < lengths[:, None]) & (lengths[:, None] > 1)
        )
