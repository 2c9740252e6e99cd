"""The generator: a decoder-only transformer over one stream of text and codes.

A slot's input is built from its neighbours that earlier steps drew, and it predicts its own code, one part after
another. `forward` does so for a whole stream; the sampler calls the same pieces a step at a time.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.attention.layout import PREVIOUS_FRAME, SAME_FRAME, Layout, layout_of
from genstudio.attention.order import Grid
from genstudio.files import store
from genstudio.files.sketches import CHANNELS
from genstudio.models.conditions import FREE, Given, Survey
from genstudio.models.drafts import Drafter
from genstudio.models.generator_config import GeneratorConfig, GeneratorSpec
from genstudio.models.glossary import LETTERS, MOST_SPELLED
from genstudio.models.stream import Plan
from genstudio.models.transformer import Rotation, Transformer, norm, rotary, squared_relu
from genstudio.models.vocabulary import PAD, START


class Text(NamedTuple):
    inputs: Tensor  # [B, L, D]
    bias: Tensor  # [B, L]: -inf where slots must not look
    pooled: Tensor  # [B, 1, D]: added to every slot


class CodePart(nn.Module):
    """The embedding and the logits of one part of a code.

    Both have a share that comes from the tokenizer's vector for the code, so that what is learned about a code
    carries over to those that look like it.
    """

    codebook: Tensor

    def __init__(self, size: int, dim: int, config: GeneratorConfig, earlier_width: int) -> None:
        super().__init__()
        self.size, self.width = size, config.code_width + dim
        self.register_buffer("codebook", torch.zeros(size + 1, dim))  # the last row stands for "no code here"
        self.embed = nn.Embedding(size + 1, config.code_width)
        self.given = nn.Linear(config.width + earlier_width, config.width) if earlier_width else None
        self.unembed = nn.Linear(config.width, size)
        self.unembed_vector: nn.Linear | None = nn.Linear(config.width, 2 * dim, bias=False)
        self.described: Tensor | None = None
        nn.init.normal_(self.embed.weight, std=0.1)
        nn.init.zeros_(self.unembed.weight)
        nn.init.zeros_(self.unembed_vector.weight)

    def describe(self, codes: Tensor) -> Tensor:
        if self.described is not None:
            return torch.embedding(self.described, codes)
        return torch.cat([self.embed(codes), F.embedding(codes, self.codebook)], -1)

    def forward(self, hidden: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        """Logits [..., K], given the descriptions of the earlier parts at the same position."""
        if self.given is not None:
            hidden = norm(hidden + squared_relu(self.given(torch.cat([hidden, *earlier], -1))))
        if self.unembed_vector is None:
            return self.unembed(hidden)
        return F.linear(hidden, self._both_shares(self.unembed_vector), self.unembed.bias)

    def fold(self) -> None:
        """Put the two shares together once and for all, for sampling."""
        if self.unembed_vector is not None:
            self.unembed.weight.copy_(self._both_shares(self.unembed_vector))
            self.unembed_vector, self.described = None, torch.cat([self.embed.weight, self.codebook], -1)

    def _both_shares(self, by_vector: nn.Linear) -> Tensor:
        """Logits that are quadratic in the codes' vectors make a Gaussian over the codebook."""
        powers = torch.cat([self.codebook[:-1], self.codebook[:-1].square()], -1)
        return self.unembed.weight.addmm(powers, by_vector.weight)


class Generator(nn.Module):
    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, spec.model
        config, width = spec.model, spec.model.width
        self.patterns = config.patterns()
        self.neighbours = len(SAME_FRAME) + (len(PREVIOUS_FRAME) if config.frames > 1 else 0)
        self.parts: list[CodePart] = nn.ModuleList()  # type: ignore[assignment]
        for size, dim in spec.codebooks:
            self.parts.append(CodePart(size, dim, config, sum(part.width for part in self.parts)))
        self.first_look = spec.vocabulary_size - spec.looks  # only their drafts tell looks apart
        if spec.encoder:
            self.first_look, self.project_text = START + 1, nn.Linear(spec.encoder[1], width, bias=False)
        self.text_encoder: Callable[[Tensor], Tensor] | None = None  # set for sampling; it is neither trained nor saved
        self.embed_text = nn.Embedding(self.first_look + bool(spec.looks or spec.encoder), width)
        self.embed_text_place = nn.Parameter(0.1 * torch.randn(1 + config.text_length, width))
        self.embed_place = nn.Parameter(0.3 * torch.randn(spec.rows, spec.columns, width))
        code_width = sum(part.width for part in self.parts)
        self.surroundings = nn.Linear(self.neighbours * code_width, width)
        self.transformer = Transformer(width, config.layers, config.heads, config.mlp_ratio)
        if config.padding == "learned":
            self.embed_padding = nn.Parameter(0.5 * torch.randn(1 + config.text_length, width))
        if config.predict_text:
            self.unembed_text = nn.Linear(width, spec.vocabulary_size)
        if not spec.looks:  # the neighbours say most about a code, so they start out loudest, unless drafts should
            nn.init.normal_(self.surroundings.weight, std=3 * self.surroundings.in_features**-0.5)
        nn.init.normal_(self.embed_text.weight, std=0.5)
        self.surveyor, self.drafter = None, None
        if spec.looks:
            self.drafter = Drafter(spec.looks, spec.rows, spec.columns, config.draft_width, width)
            self.trace = nn.Linear(self.drafter.width, width, bias=False)
            self.embed_spelling = nn.Parameter(0.7 * torch.randn((1 + MOST_SPELLED) ** 2, width))
        if config.conditioned:
            channels = 0 if config.sketch == "none" else CHANNELS[config.sketch]
            self.surveyor = Survey(code_width, spec.stride, channels, config.condition_width)
            self.heed = nn.Linear(config.condition_width, width, bias=False)
            nn.init.zeros_(self.heed.weight)
        if config.clock:
            self.embed_time = nn.Embedding(2 * config.frames, width)
            nn.init.normal_(self.embed_time.weight[: config.frames], std=0.5)
            nn.init.zeros_(self.embed_time.weight[config.frames :])

    @classmethod
    def load(cls, folder: Path) -> "Generator":
        generator = cls(store.read_spec(folder, "generator", GeneratorSpec))
        store.load_weights(generator, folder)
        return generator.eval()

    def adopt(self, codebooks: Sequence[Tensor]) -> None:
        """Take the tokenizer's code vectors, before training."""
        for part, codebook in zip(self.parts, codebooks, strict=True):
            centred = codebook.detach() - codebook.detach().mean(0)
            width = max(1, codebook.shape[1] / 8)  # wide vectors are scaled down, or their logits would start out huge
            part.codebook[:-1] = centred / (centred.square().mean() * width).sqrt()

    def layout(self, frames: int | None = None) -> Layout:
        """Of the training length, unless `frames` says otherwise."""
        grid = Grid(frames or self.config.frames, self.spec.rows, self.spec.columns)
        return layout_of(grid, self.config.order_on(grid), self.embed_place.device)

    def plan(self, frames: int | None = None) -> Plan:
        return Plan(self.layout(frames), self.patterns, self.neighbours, self.config.heads)

    def rotation(self, positions: Tensor, text_length: int = 0) -> Rotation:
        """For so much text, and then slots at `positions`."""
        return rotary(F.pad(positions, (0, 0, text_length, 0)), self.config.width // self.config.heads)

    def read_text(self, ids: Tensor, encoded: Tensor | None = None) -> Text:
        """`ids` [B, L] may stop short of the full length only where padding is masked.

        `encoded` are the text encoder's vectors for them, if they are at hand.
        """
        real = (ids != PAD)[..., None]
        words = self.embed_text(ids.clamp(max=self.first_look)).float()
        if self.spec.encoder:
            encoded = self.text_encoder(ids) if encoded is None else encoded  # type: ignore[misc]
            words = words + self.project_text(encoded) * (ids > START)[..., None]
        if self.spec.looks:  # a letter is told its place and its word's length, which together decide where it stands
            letters = (ids >= self.first_look - len(LETTERS)) & (ids < self.first_look)
            places = letters.cumsum(1) + (1 + MOST_SPELLED) * letters.sum(1, keepdim=True)
            words = words + F.embedding(places, self.embed_spelling) * letters[..., None]
        pooled = (words * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).sqrt()
        if self.config.padding == "learned":
            words, real = words.where(real, self.embed_padding), torch.ones_like(real)
        return Text(words + self.embed_text_place[: ids.shape[1]], torch.where(real[..., 0], 0.0, -torch.inf), pooled)

    def draft(self, ids: Tensor, text: Text) -> Tensor | None:
        """What the text adds to the input at each position of a frame: [B, h, w, D]."""
        if self.drafter is None:
            return None
        return self.trace(self.drafter(text.inputs, text.bias, ids - self.first_look))

    def blank_codes(self, batch: int, slots: int) -> Tensor:
        """[B, slots, P], all standing for "no code here"."""
        return torch.tensor([part.size for part in self.parts], device=self.embed_place.device).repeat(batch, slots, 1)

    def describe(self, codes: Tensor) -> list[Tensor]:
        """The embedding of each part of `codes` [..., P]."""
        return [part.describe(code) for part, code in zip(self.parts, codes.unbind(-1), strict=True)]

    def survey(self, given: Given) -> Tensor | None:
        """What each position learns of the kept codes and the sketch: [B, T, h, w, condition width]."""
        if self.surveyor is None:
            return None
        kept = given.kept.where(
            (given.kept == FREE).flatten(2).any(2)[..., None, None, None], FREE
        )  # else it is the past
        described = torch.cat(self.describe(kept.where(kept != FREE, self.blank_codes(1, 1))), -1)
        return self.surveyor(described, (kept != FREE).flatten(2).any(2), given)

    def slot_inputs(self, near: Tensor, positions: Tensor, since: Tensor | int = 0) -> Tensor:
        """Inputs [B, Q, D] at `positions`, from the descriptions of their neighbours [B, Q · neighbours, E].

        `since` [B, 1] is the time of frame 0, where it is from the middle of a clip.
        """
        t, y, x = positions.unbind(-1)
        inputs = self.surroundings(near.reshape(len(near), len(t), -1)).float() + self.embed_place[y, x]
        if self.config.clock:  # after the first lap, time goes round; what differs in later laps is learned on top
            t, lap = t + since, self.config.frames - 1
            phase = ((t - 1) % lap + 1) * (t > 0)
            inputs = inputs + self.embed_time(phase) + self.embed_time(phase + lap + 1) * (t > lap)[..., None]
        return inputs

    def forward(
        self,
        ids: Tensor,
        codes: Tensor,
        plan: Plan,
        withheld: Tensor | None = None,
        given: Given | None = None,
        since: Tensor | int = 0,
        encoded: Tensor | None = None,
    ) -> tuple[list[Tensor], Tensor | None]:
        """Each part's logits [B, N, K] for `codes` [B, N, P] in slot order, and the text's [B, L, V] if predicted.

        Slots marked in `withheld` [B, N] look blank to their neighbours.
        """
        text, length, layout = self.read_text(ids, encoded), ids.shape[1], plan.layout
        draft = self.draft(ids, text)
        described, blank = self.describe(codes), torch.cat(self.describe(self.blank_codes(1, 1)), -1)
        visible = torch.cat(described, -1)
        if withheld is not None:
            visible = blank.where(withheld[..., None], visible)
        near = blank.where(plan.absent, plan.neighbours(visible))
        slots = self.slot_inputs(near, layout.positions, since)
        if draft is not None:
            slots = slots + plan.places(draft.flatten(1, 2))
        if given is not None and (surveyed := self.survey(given)) is not None:
            slots = slots + self.heed(layout.to_slots(surveyed))
        stream, rotation = torch.cat([text.inputs, slots + text.pooled], 1), self.rotation(layout.positions, length)
        hidden = self.transformer(stream, plan.attend(text.bias), rotation)
        logits = [part(hidden[:, length:], described[:index]) for index, part in enumerate(self.parts)]
        return logits, self.unembed_text(hidden[:, :length]) if self.config.predict_text else None

    def grown_from(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of a generator with no time or no conditions, made up to this one's so that it draws alike."""
        own = self.state_dict()
        added = {name: own[name] for name in own if name.startswith(("surveyor.", "heed.", "embed_time."))}
        old, new = weights["surroundings.weight"], own["surroundings.weight"]
        return added | weights | {"surroundings.weight": F.pad(old, (0, new.shape[1] - old.shape[1]))}
