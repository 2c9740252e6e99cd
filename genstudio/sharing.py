"""`genstudio share`: a model without the rest of its run, and with a card, ready to upload."""

import shutil
from pathlib import Path

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.cards import CARD, card_of
from genstudio.files.disk import new_folder
from genstudio.models import text_encoder

PARTS = ("tokenizer", "scorer", "critic", "edit", "motion")


def share(model: str | Path | None, out: str | Path) -> Path:
    """Copy a model to a new folder. Checkpoints, previews and reports stay behind, as they show the training data."""
    source, out = store.find_folder(model), Path(out).expanduser()
    if not store.kind_of(source):
        raise StudioError(f"{model} holds no genstudio model")
    with new_folder(out) as folder:
        _copy(source, folder)
        (folder / CARD).write_text(card_of(source), encoding="utf-8")
        for name in (CARD, "LICENSE", "NOTICE"):  # what its owner wrote goes with it
            if (source / name).is_file():
                shutil.copyfile(source / name, folder / name)
    return out


def _copy(source: Path, target: Path) -> None:
    store.read_tensors(source / store.WEIGHTS)  # a damaged model is better refused than passed on
    store.copy_model(source, target)
    if (source / text_encoder.FOLDER).is_dir():
        shutil.copytree(source / text_encoder.FOLDER, target / text_encoder.FOLDER)
    for part in PARTS:
        if (source / part / store.CONFIG).is_file():
            _copy(source / part, target / part)
