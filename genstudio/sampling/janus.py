"""Janus-Pro (DeepSeek, 2025): a Llama that draws 24×24 codes of LlamaGen's tokenizer."""

from typing import Any

from torch import Tensor

from genstudio.models.imported import ImportedTokenizer, Vqgan
from genstudio.models.tokenizer_config import Foreign, TokenizerConfig, TokenizerSpec
from genstudio.sampling.published import Published


class Janus(Published):
    architecture, guidance = "JanusForConditionalGeneration", 5.0

    def take(self, model: Any) -> None:
        inner, sizes = model.model, model.config.vq_config
        self.language, self.head = inner.language_model, inner.generation_head
        self.code_vectors, self.aligner = inner.generation_embeddings, inner.generation_aligner
        self.side, stride = sizes.num_patches, 2 ** (len(sizes.channel_multiplier) - 1)
        foreign = Foreign("Janus", "vqgan", {}, (0.5,) * 3, (0.5,) * 3, "cosine")
        spec = TokenizerSpec(TokenizerConfig(stride=stride, parts=1), (self.side * stride,) * 2, foreign)
        self.tokenizer = ImportedTokenizer(spec, Vqgan(inner.vqmodel, foreign.choice))

    def template(self, prompt: str) -> list[int]:
        chat = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        return self.processor(text=text, generation_mode="image")["input_ids"][0].tolist()

    def unprompted(self, ids: list[int]) -> list[int]:
        """It was trained with padding in place of all but the start of the text and the start of the picture."""
        words = self.processor.tokenizer
        return [each if each in (words.bos_token_id, words.boi_token_id) else words.pad_token_id for each in ids]

    def embed(self, codes: Tensor) -> Tensor:
        return self.aligner(self.code_vectors(codes))


FAMILY = Janus
