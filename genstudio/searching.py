"""`genstudio search`: a dataset's pictures and clips, by how well they match a text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genstudio.critic import Critic
from genstudio.data.dataset import Dataset, load_dataset
from genstudio.data.items import Scan
from genstudio.data.prepare import Preparation
from genstudio.data.regions import regions_in
from genstudio.data.scan import scan
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.hardware import has_fast_bf16, keep_freed_memory, pick_device
from genstudio.models.rerankers import Reranker, load_reranker
from genstudio.progress import say, tracked
from genstudio.settings import checked_text

AT_ONCE, CLIP_SIZE = 128, 224

Judge = tuple[Dataset, Callable[[np.ndarray], Tensor]]  # and the scores of some of its rows


def search(
    data: str | Path, text: str, model: str | Path | None = None, *, device: str | None = None
) -> list[dict[str, Any]]:
    """The `file` and `score` of every item, best first. A clip scores as its best part.

    `model` is a critic, a scorer, or a CLIP or SigLIP. By default it is the starter's critic.
    """
    if not (text := checked_text("text", text)):
        raise StudioError("the text is empty; say what to look for, such as 'a blue fox'")
    found, folder, place = scan(Path(data).expanduser()), store.find_part(model, "critic"), pick_device(device)
    keep_freed_memory()
    if store.kind_of(folder) == "critic":
        dataset, judge = _by_critic(found, text, Critic(folder, place))
    else:
        dataset, judge = _by_clip(found, text, load_reranker(model or folder, place))
    if dataset.skipped:
        say(f"{len(dataset.skipped):,} files were skipped; `genstudio data inspect` says why.")
    best, size = np.full(len(dataset.items), -np.inf), max(1, AT_ONCE // dataset.pixels.frames)
    groups = (np.flatnonzero((dataset.pixels.lengths > 1) == moving) for moving in (False, True))
    for rows in tracked([group[at : at + size] for group in groups for at in range(0, len(group), size)], "Searching"):
        np.maximum.at(best, dataset.owners[rows], judge(rows).numpy())
    return [
        {"file": dataset.items[at].source, "score": float(f"{best[at]:.5g}")} for at in np.argsort(-best, stable=True)
    ]


def _by_critic(found: Scan, text: str, critic: Critic) -> Judge:
    ids, spec, channels = critic.ids(text), critic.spec, critic.tokenizer.config.channels if critic.tokenizer else 3
    for note in critic.notes(text):
        say(note)
    dataset = load_dataset(found, Preparation(*spec.size, channels, spec.fit, fps=spec.fps), spec.frames)
    regions = regions_in(dataset, spec.model.detector, critic.device)

    def judge(rows: np.ndarray) -> Tensor:
        items = dataset.owners[rows].tolist()
        others = [regions[item] for item in items], [dataset.extents[item] for item in items]
        view = critic.view(dataset.pixels[rows], *others)
        with torch.autocast(critic.device.type, torch.bfloat16, has_fast_bf16(critic.device)):
            return critic.scores(view, ids)

    return dataset, judge


def _by_clip(found: Scan, text: str, reranker: Reranker) -> Judge:
    dataset, wanted = (
        load_dataset(found, Preparation(CLIP_SIZE, CLIP_SIZE, fit="pad")),
        reranker.text_vectors([text])[0],
    )
    return dataset, lambda rows: reranker.picture_vectors(dataset.pixels[rows]) @ wanted
