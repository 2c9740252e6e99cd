"""Distil a sentence encoder into a glossary: the thing that each English word is nearest to, if it is near any."""

from pathlib import Path

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.hardware import pick_device, pick_dtype
from genstudio.models.glossary import Glossary
from genstudio.models.published_text import PublishedVocabulary
from genstudio.models.text_encoder import TextEncoder
from genstudio.models.vocabulary import PAD
from genstudio.progress import tracked

NEAR = 0.55  # the least cosine for a guess
HINTED = 0.15  # is added for a guess that the glossary already makes
# A word about people or places gets no guess, or "girl" would give a chick and "Romania" a turkey.
NO_THINGS = [
    "person", "people", "woman", "man", "girl", "boy", "child", "family", "gay", "disabled", "fat", "stupid", "ugly",
    "ethnic group", "african", "asian", "european", "american", "arab", "jewish", "muslim", "christian", "indian",
    "country", "bulgaria", "syria", "indonesia", "istanbul", "turks", "armenians", "ottomans", "surname", "mary",
    "john",
]  # fmt: skip
CLEAR = 0.05  # by which a thing must be nearer than any of those
AT_ONCE = 512


def add_guesses(data: Path, encoder_name: str) -> int:
    """Rewrite the guesses of the glossary in `data`, and give their number. The words are the encoder's own."""
    if not (path := data / store.GLOSSARY).is_file():
        raise StudioError(f"{data} has no {store.GLOSSARY}, which lists the things to find other words for")
    glossary, encoder = Glossary.load(path), TextEncoder(encoder_name, pick_device())
    if not glossary.things:
        raise StudioError(f"{path} lists no things")
    names = {other: name for other, name in glossary.synonyms.items() if name in glossary.things}
    names |= {name: name for name in glossary.things}
    own = (word for word in encoder.tokenizer.get_vocab() if word.isascii() and word.isalpha() and word.islower())
    words = sorted({word for word in (*own, *glossary.guesses) if len(word) > 2} - {*names, *glossary.synonyms})
    meanings, guesses = list(names.values()), {}
    vectors = _vectors(encoder, words)
    rivals = (vectors @ _vectors(encoder, NO_THINGS).T).amax(1).tolist()
    for word, cosines, rival in zip(words, vectors @ _vectors(encoder, list(names)).T, rivals, strict=True):
        if (hinted := glossary.guesses.get(word, ("",))[0]) in glossary.things:
            cosines[[name == hinted for name in meanings]] += HINTED
        if (cosine := float(cosines.max())) >= max(NEAR, rival + CLEAR):
            guesses[word] = meanings[int(cosines.argmax())], round(min(1, cosine), 2)
    store.write_json(path, msgspec.structs.replace(glossary, guesses=guesses).as_dict())
    return len(guesses)


def _vectors(encoder: TextEncoder, texts: list[str]) -> Tensor:
    vocabulary, device = PublishedVocabulary(encoder.tokenizer), encoder.model.device
    ids, vectors = vocabulary.encode(texts, 16), torch.empty(len(texts), encoder.width)
    with torch.autocast(device.type, torch.bfloat16, pick_dtype("auto", device) == torch.bfloat16):
        for some in tracked((ids != PAD).sum(1).argsort().split(AT_ONCE), "Reading words"):
            vectors[some] = encoder.read(ids[some][:, (ids[some] != PAD).any(0)]).sum(1).cpu()
    return F.normalize(vectors, dim=-1)
