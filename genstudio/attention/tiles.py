"""A sparse pattern cut into equal tiles, each with the few keys that its queries see. Training does all at once."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.attention.order import Grid
from genstudio.attention.patterns import Pattern
from genstudio.attention.spread import Spread

FEWEST, MOST = 8, 64  # queries in a tile
LANES = 16  # a tile's keys are made up to a multiple of this, which vector kernels do sooner than fewer
COPYING = 24  # picking out a key costs about as much as this many queries attending to it


@dataclass(frozen=True)
class Tiles:
    """For a stream of text and slots. Every tile has all the text as its first keys."""

    queries: Spread  # [S · heads] to [tiles · heads · Q]
    keys: Spread  # [S · heads] to [tiles · heads · K]
    back: Spread  # [tiles · heads · Q] to [S · heads]
    bias: Tensor  # [tiles, Q, K]: 0 where allowed, -inf elsewhere


def tiles_of(layout: Layout, pattern: Pattern, length: int, heads: int, dense_keys: float) -> Tiles | None:
    """The cheapest tiling beside `length` ids of text, if it beats attending to `dense_keys` keys with each query."""
    grid = torch.tensor(layout.grid)

    def cost(shape: Grid) -> float:
        middle = grid // torch.tensor(shape) // 2 * torch.tensor(shape)
        queries, _, allowed = _seen(layout, pattern, shape, middle[None])
        return (length + int(allowed.any(1).sum())) * (1 + COPYING / queries.shape[1])

    divisors = ([side for side in range(1, min(extent, MOST) + 1) if extent % side == 0] for extent in layout.grid)
    shapes = [Grid(t, y, x) for t, y, x in product(*divisors) if FEWEST <= t * y * x <= MOST]
    if pattern.name == "full" or not shapes or cost(shape := min(shapes, key=cost)) >= dense_keys:
        return None
    corners = Grid(*(grid // torch.tensor(shape)).tolist()).positions() * torch.tensor(shape)
    queries, keys, allowed = _seen(layout, pattern, shape, corners)
    used = allowed.any(1)
    first = used.byte().argsort(dim=1, descending=True, stable=True)[:, : int(used.sum(1).max())]
    slots = layout.slot_index.cpu()
    keys = slots[(keys * used[..., None]).unbind(-1)].where(used, layout.size).gather(1, first)
    return _with_text(layout, length, heads, slots[queries.unbind(-1)], keys, allowed.take_along_dim(first[:, None], 2))


def _with_text(layout: Layout, length: int, heads: int, queries: Tensor, keys: Tensor, allowed: Tensor) -> Tiles:
    """From each tile's slots, [tiles, Q] and [tiles, K]. The text's own queries get tiles ahead of these."""
    size, text, side = length + layout.size, torch.arange(length), queries.shape[1]
    own = F.pad(text, (0, -length % side), value=size).view(-1, side)
    queries = torch.cat([own, length + queries])
    spare = -(length + keys.shape[1]) % LANES
    keys = F.pad(length + keys, (0, spare, len(own), 0), value=size)
    allowed = torch.cat([text <= queries[..., None], F.pad(allowed, (0, spare, 0, 0, len(own), 0))], 2)
    queries, keys = (
        (each[:, None] * heads + torch.arange(heads)[:, None]).flatten()
        for each in (queries, torch.cat([text.expand(len(keys), -1), keys], 1))
    )
    spread = partial(Spread.of, device=layout.device)
    back = spread(queries.argsort()[: size * heads], len(queries))
    bias = torch.where(allowed, 0.0, -torch.inf).to(layout.device)
    return Tiles(spread(queries, size * heads), spread(keys, size * heads), back, bias)


def _seen(layout: Layout, pattern: Pattern, shape: Grid, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the tiles at `corners`: their positions, those of the keys within reach, and who sees whom."""
    grid, reach = torch.tensor(layout.grid), torch.tensor(pattern.reach(layout.grid))
    box = (torch.tensor(shape) + reach * torch.tensor([1, 2, 2])).minimum(grid)
    queries = corners[:, None] + shape.positions()
    keys = (corners - reach).clamp(min=0).minimum(grid - box)[:, None] + Grid(*box.tolist()).positions()
    return queries, keys, layout.allows(pattern, queries, keys)
