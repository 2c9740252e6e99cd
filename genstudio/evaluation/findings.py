"""The measurements of a report, for a generator and for a tokenizer."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.data.split import Split
from genstudio.evaluation.copies import find_copies
from genstudio.evaluation.distributions import coverage, frechet_distance
from genstudio.evaluation.prediction import prediction_psnr
from genstudio.files.store import STARTER
from genstudio.models.features import FeatureModel
from genstudio.models.rerankers import Reranker, load_reranker
from genstudio.models.tokenizer import Tokenizer
from genstudio.progress import tracked
from genstudio.quality import measure_tokenizer
from genstudio.results import Result
from genstudio.settings import Inputs, Request, Settings
from genstudio.studio import Studio

Figure = tuple[str, str, float, str]  # key, label, value, format


@dataclass(frozen=True)
class Pair:
    left: Tensor  # bytes, [T, H, W, C]
    right: Tensor
    label: str
    detail: str = ""
    flagged: bool = False


@dataclass
class Findings:
    figures: list[Figure] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)  # how they were measured
    remarks: list[str] = field(default_factory=list)
    galleries: dict[str, list[Pair]] = field(default_factory=dict)


def _some(rows: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:count]


def judge_tokenizer(findings: Findings, tokenizer: Tokenizer, dataset: Dataset, split: Split) -> None:
    which = "held-out" if len(split.held_out) else "training"
    rows = _some(
        dataset.clips_among(split.held_out if len(split.held_out) else np.unique(split.training)),
        max(16, 256 // dataset.pixels.frames),
    )
    which += " clips" if dataset.pixels.lengths[rows].max() > 1 else " pictures"
    labels = {"psnr": ("PSNR", "{:.2f} dB"), "ssim": ("SSIM", "{:.3f}"), "usage": ("Codes in use", "{:.0%}")}
    labels |= {f"{name}_usage": (f"{name.capitalize()} codes in use", "{:.0%}") for name in tokenizer.config.part_names}
    for key, value in measure_tokenizer(tokenizer, (chunk for _, chunk in dataset.pixels.chunks(rows))).items():
        findings.figures.append((key, f"{labels[key][0]}, on {len(rows)} {which}", value, labels[key][1]))
    before = dataset.pixels[rows[:24]]
    after = [tokenizer.round_trip(clip[None])[0] for clip in before]
    findings.galleries[f"The tokenizer: {which}, before and after"] = [
        Pair(left, right, dataset.item(row).source)
        for left, right, row in zip(before, after, rows.tolist(), strict=False)
    ]


def judge_generator(
    findings: Findings,
    studio: Studio,
    dataset: Dataset,
    split: Split,
    count: int,
    features: str | None,
    settings: Settings,
) -> None:
    """Draws one unranked sample for the captions of `count` training pictures, or clips if it draws those."""
    training = np.unique(split.training)
    captioned = np.array([row for row in training.tolist() if dataset.item(row).captions])
    rows = np.resize(_some(dataset.clips_among(captioned), count), count)
    real, continues = dataset.pixels[rows], studio.generator.config.first_frame == "given"
    prompts = [dataset.item(row).captions[0][:2000] for row in rows.tolist()]
    inputs = (Inputs(len(clip), video=clip if continues else None) for clip in real)
    requests = (Request(prompt, 1, 1, seed, settings, inputs=next(inputs)) for seed, prompt in enumerate(prompts))
    results = [best for (best,) in tracked(studio.generate_many(requests), "Drawing samples", count)]
    samples = torch.stack([result.pixels for result in results])
    findings.facts |= {"samples": count, "guidance": settings.guidance}

    if continues:
        findings.galleries["Each sample (left) beside the clip whose first frame it was given (right)"] = list(
            map(Pair, samples, real, prompts)
        )
    else:
        _judge_copies(findings, studio.tokenizer, dataset, split, results)
    if samples.shape[1] > 1:
        _judge_prediction(findings, studio, dataset, split, min(max(count, 32), 128))

    if studio.reranker is None:
        findings.remarks.append("There is no CLIP score, as this model has no scorer; name one with --reranker.")
    else:
        texts = torch.cat([studio.reranker.text_vectors(prompts[start : start + 64]) for start in range(0, count, 64)])
        on_real, on_own = ((_vectors(studio.reranker, each) * texts).sum(1).mean().item() for each in (real, samples))
        findings.facts["clip_model"] = studio.reranker.name
        findings.figures.append(("clip_score", "CLIP score of the samples", on_own, "{:.3f}"))
        findings.figures.append(("clip_score_real", "CLIP score of the real ones", on_real, "{:.3f}"))
        if samples.shape[1] > 1 and on_real > 0:
            matching = on_own / on_real
            findings.figures.append(
                ("relative_matching", "Relative Matching: the one over the other", matching, "{:.1%}")
            )

    model = FeatureModel(features) if features else studio.reranker or load_reranker(STARTER, studio.tokenizer.device)
    findings.facts["feature_model"] = model.name
    made, true = _vectors(model, samples), _vectors(model, dataset.pixels[np.unique(rows)])
    if len(true) > 1:
        findings.figures.append(
            ("frechet_distance", f"Fréchet distance on {model.name}", frechet_distance(true, made), "{:.3f}")
        )
        findings.figures.append(("precision", "Precision: samples among real pictures", coverage(made, true), "{:.0%}"))
        findings.figures.append(("recall", "Recall: real pictures among samples", coverage(true, made), "{:.0%}"))


def _judge_copies(
    findings: Findings, tokenizer: Tokenizer, dataset: Dataset, split: Split, results: list[Result]
) -> None:
    """Clips are compared by their first frames."""
    training, stills = np.unique(split.training), dataset.pixels.stills()
    nearest = find_copies(torch.stack([result.pixels[:1] for result in results]), stills, training, tokenizer)
    share = nearest.is_copy.float().mean().item()
    findings.figures.append(("copies", "Samples that copy a training picture", share, "{:.1%}"))
    if len(split.held_out):
        unseen = torch.cat(
            [tokenizer.round_trip(some) for some in stills[_some(split.held_out, len(results))].split(8)]
        )
        by_chance = find_copies(unseen, stills, training, tokenizer).is_copy.float().mean().item()
        findings.figures.append(("copies_by_chance", "The same test on real held-out pictures", by_chance, "{:.1%}"))
    if share >= 0.2:
        findings.remarks.append(
            "This model has memorised its pictures. More data, or less training, gives more that is new."
        )
    findings.galleries["Each sample (left) beside its nearest training picture (right)"] = [
        Pair(
            result.pixels,
            dataset.pixels[row[None]][0],
            result.prompt,
            f"{dataset.item(int(row)).source}, distance {apart:.3f}",
            copied,
        )
        for result, row, apart, copied in zip(
            results, nearest.rows, nearest.distance.tolist(), nearest.is_copy.tolist(), strict=True
        )
    ]


def _judge_prediction(findings: Findings, studio: Studio, dataset: Dataset, split: Split, count: int) -> None:
    held_out = split.held_out[dataset.pixels.lengths[split.held_out] > 1]
    which, rows = ("held-out", held_out) if len(held_out) else ("training", dataset.clips_among(split.training))
    rows = _some(np.unique(rows), count)
    labels = {
        "predicted": f"PSNR of predicted frames, on {len(rows)} {which} clips",
        "repeated": "PSNR of repeating the last given frame",
        "repeated_codes": "The same, through the tokenizer",
    }
    for key, value in prediction_psnr(studio, dataset, rows).items():
        findings.figures.append((f"{key}_psnr", labels[key], value, "{:.2f} dB"))


def _vectors(model: FeatureModel | Reranker, pixels: Tensor) -> Tensor:
    return torch.cat([model.picture_vectors(some) for some in pixels.split(max(1, 32 // pixels.shape[1]))])
