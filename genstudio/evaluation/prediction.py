"""How well a generator of clips goes on from real frames, against repeating the last one that it was given."""

import numpy as np
import torch

from genstudio.data.dataset import Dataset
from genstudio.quality import psnr
from genstudio.settings import Inputs, Request, Settings
from genstudio.studio import Studio

LIKELIEST = Settings(guidance=1, temperature=0, min_p=0)


def prediction_psnr(studio: Studio, dataset: Dataset, rows: np.ndarray, given: float = 0.5) -> dict[str, float]:
    """Mean PSNR of the rest of each clip against the real frames, from the caption and the `given` share of it.

    "repeated_codes" repeats the last given frame as the tokenizer gives it back, which is all that the model sees.
    """
    scores, stride = [], studio.tokenizer.config.time_stride
    for row in rows.tolist():
        clip = dataset.pixels[np.array([row])][0, : dataset.pixels.lengths[row]]
        keep = 1 + max(0, int(given * len(clip)) - 1) // stride * stride
        inputs = Inputs(len(clip), video=clip, keep=keep)
        ((made,),) = studio.generate_many(
            [Request(dataset.item(row).captions[0][:2000], 1, 1, 0, LIKELIEST, inputs=inputs)]
        )
        future, seen = clip[keep:], studio.tokenizer.round_trip(clip[None, :keep])[0]
        guesses = made.pixels[keep:], clip[keep - 1].expand_as(future), seen[-1].expand_as(future)
        scores.append(psnr(torch.stack(guesses), future[None]))
    means = torch.stack(scores).mean(0).tolist()
    return dict(zip(("predicted", "repeated", "repeated_codes"), means, strict=True))
