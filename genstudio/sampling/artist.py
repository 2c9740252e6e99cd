"""A generator that is ready to draw, with the vocabulary and the tokenizer that belong to it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.models import text_encoder
from genstudio.models.generator import Generator
from genstudio.models.published_text import PublishedVocabulary
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import Vocabulary
from genstudio.sampling.packing import pack
from genstudio.sampling.published import Published, family_of


@dataclass(frozen=True, eq=False)
class Artist:
    generator: Generator | Published
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    hash: str

    @classmethod
    def load(cls, folder: Path, device: torch.device, dtype: torch.dtype, shared: Tokenizer | None = None) -> "Artist":
        """`shared` serves a folder that has no tokenizer of its own."""
        if family := family_of(folder):
            published = family(folder, device, dtype)
            return cls(published, published.vocabulary, published.tokenizer, published.hash)
        generator = pack(Generator.load(folder), device, dtype)
        vocabulary = (
            _encoders_vocabulary(generator, folder, device) if generator.spec.encoder else Vocabulary.load(folder)
        )
        own, spec = folder / "tokenizer", generator.spec
        tokenizer = shared if shared and not own.is_dir() else Tokenizer.load(own, str(device))
        if tokenizer.hash != spec.tokenizer_hash:
            found = f"{own if own.is_dir() else 'the one beside it'} is {tokenizer.hash}"
            raise StudioError(f"the generator in {folder} needs tokenizer {spec.tokenizer_hash}, but {found}")
        if len(vocabulary) != spec.vocabulary_size:
            raise StudioError(f"{folder / store.VOCABULARY} belongs to another model")
        return cls(generator, vocabulary, tokenizer, store.model_hash(folder))

    @property
    def size(self) -> tuple[int, int]:
        """Height and width in pixels."""
        return self.generator.spec.rows * self.tokenizer.stride, self.generator.spec.columns * self.tokenizer.stride

    @property
    def frames(self) -> int:
        """Of the clips that it was trained on."""
        return self.tokenizer.pixel_frames(self.generator.config.frames)

    @property
    def fps(self) -> float:
        return self.generator.spec.fps


def _encoders_vocabulary(generator: Generator, folder: Path, device: torch.device) -> Vocabulary:
    """It also gives the generator its text encoder."""
    generator.text_encoder = encoder = text_encoder.TextEncoder(folder / text_encoder.FOLDER, device)
    if (encoder.hash(), encoder.width) != generator.spec.encoder:
        raise StudioError(f"{folder / text_encoder.FOLDER} is not the text encoder that this generator learned with")
    return PublishedVocabulary(encoder.tokenizer, tuple(store.read_json(folder / store.WORDS).get("examples", ())))
