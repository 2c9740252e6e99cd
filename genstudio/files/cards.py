"""A model's card: a `README.md` in the form that the Hugging Face hub shows."""

import hashlib
import math
import re
from pathlib import Path

import safetensors

from genstudio.files import store
from genstudio.files.disk import write_whole
from genstudio.files.runs import RUN, read_metrics

CARD = "README.md"
USES = {
    "generator": 'genstudio ui --model MODEL\ngenstudio sample "PROMPT" --model MODEL --out out',
    "tokenizer": "genstudio train generator DATA --tokenizer MODEL --out my-model",
    "scorer": 'genstudio sample "PROMPT" --reranker MODEL --out out',
    "critic": 'genstudio caption DATA --model MODEL\ngenstudio search DATA "TEXT" --model MODEL',
}


def write_card(folder: Path) -> None:
    """A card that someone has edited stays as it is."""
    path = folder / CARD
    if not path.exists() or (old := path.read_text("utf-8", "replace")) == _signed(old.rpartition("\n<!-- ")[0]):
        write_whole(path, card_of(folder).encode())


def _signed(text: str) -> str:
    mark = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{text}\n<!-- Training rewrites this card until it is edited. {mark} -->\n"


def card_of(folder: Path) -> str:
    config = store.read_json(folder / store.CONFIG)
    kind, model = config["kind"], config["model"]
    with safetensors.safe_open(folder / store.WEIGHTS, "np") as file:
        weights = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    facts, header = {"Weights": f"{weights / 1e6:.1f}M"}, ["library_name: genstudio", f"tags: [genstudio, {kind}]"]
    if kind == "generator":
        header.append(f"pipeline_tag: text-to-{'video' if model['frames'] > 1 else 'image'}")
        facts["Size"] = f"{config['columns'] * config['stride']}×{config['rows'] * config['stride']} px"
        facts["Transformer"] = f"{model['layers']} layers of width {model['width']}"
    elif kind == "tokenizer":
        facts["Size"] = f"{config['size'][1]}×{config['size'][0]} px, with a stride of {model['stride']}"
    if (folder / RUN).is_file() and (rows := read_metrics(folder)):
        count, last = store.read_json(folder / RUN)["data"]["count"], rows[-1]
        facts["Training"] = f"{last['step']:,} steps in {last['seconds'] / 60:.1f} minutes, on {count:,} items"
        facts |= {f"Held-out {key[4:].replace('_', ' ')}": f"{last[key]:.4g}" for key in last if key.startswith("val_")}
    lines = ["---", *header, "---", "", f"# A genstudio {kind}", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {value} |" for name, value in facts.items()]
    lines += ["", "MODEL is this folder, or its id on the hub.", "", "```sh", USES[kind], "```"]
    if (folder / store.WORDS).is_file() and (examples := store.read_json(folder / store.WORDS).get("examples")):
        lines += ["", "Some of its captions:", "", *("    " + re.sub(r"\s+", " ", each) for each in examples)]
    origin = config.get("imported") or {}
    terms = "It was imported, and keeps its makers' licence." if origin else "A model can replay its training data."
    return _signed("\n".join([*lines, "", f"{terms} Before sharing it, add here the data's source and licence.", ""]))
