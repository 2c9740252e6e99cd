"""Text through a published model's own tokenizer, behind the methods of `Vocabulary`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from genstudio.files import store
from genstudio.models.vocabulary import MAX_CHARACTERS, START, Learned, Vocabulary

OFFSET = START + 1  # added to its ids, which keeps padding and the start where they always are


class PublishedVocabulary(Vocabulary):
    """It knows every word. `template` turns a prompt into the model's ids; by default that is the tokenizer alone."""

    def __init__(
        self, tokenizer: Any, examples: tuple[str, ...] = (), template: Callable[[str], list[int]] | None = None
    ) -> None:
        self.tokenizer, self.examples, self.glossary, self.looks = tokenizer, examples, None, 0
        self._template = template or (lambda text: tokenizer(text, verbose=False)["input_ids"] if text else [])
        self._reserved = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()} - {"", " "}
        self._frame = len(self._template("a")) - len(self._pieces_of("a"))  # ids that the template adds

    def __len__(self) -> int:
        return OFFSET + len(self.tokenizer)

    def _pieces_of(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _cut(self, text: str, limit: int | None) -> str:
        """What fits, with no control tokens in it. The template's end has to stay, so the text is cut before that."""
        text = text[:MAX_CHARACTERS]
        while found := [token for token in self._reserved if token in text]:
            text = text.replace(max(found, key=len), " ")
        pieces = self._pieces_of(text)
        if limit is None or len(self._template(text)) <= limit:
            return text.strip()
        shorter = (self.tokenizer.decode(pieces[:count]) for count in range(limit - self._frame, 0, -1))
        return next((each for each in shorter if len(self._template(each)) <= limit), "")

    def ids(self, texts: Sequence[str], seed: int = 0, limit: int | None = None) -> Iterable[list[int]]:
        return ([OFFSET + each for each in self._template(self._cut(text, limit))] for text in texts)

    def kept_of(self, text: str, limit: int) -> str | None:
        kept = self._cut(text, limit)
        return None if kept == self._cut(text, None) and len(text) <= MAX_CHARACTERS else " ".join(kept.split()[-4:])

    def save(self, folder: Path) -> None:
        """The tokenizer itself is saved with its model."""
        store.write_json(folder / store.WORDS, Learned((), (), self.examples).as_dict())

    def without_known(self, text: str) -> str:
        return ""

    def unknown_words(self, text: str) -> list[str]:
        return []

    def guessed(self, text: str) -> dict[str, str]:
        return {}
