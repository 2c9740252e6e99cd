"""A sparse pattern cut into equal tiles, each with the few keys that its queries see. Training does all at once."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.attention.order import Grid
from genstudio.attention.patterns import Pattern
from genstudio.attention.spread import Spread

FEWEST, MOST = 8, 64  # queries in a tile
COPYING = 24  # picking out a key costs about as much as this many queries attending to it


@dataclass(frozen=True)
class Tiles:
    queries: Spread  # slots to [tiles · Q]
    keys: Spread  # slots to [tiles · K]
    back: Spread  # [tiles · Q] to slots
    bias: Tensor  # [tiles, Q, K]: 0 where allowed, -inf elsewhere


def tiles_of(layout: Layout, pattern: Pattern, dense_keys: float) -> Tiles | None:
    """The cheapest tiling, if it beats attending to `dense_keys` keys with each query."""
    grid = torch.tensor(layout.grid)

    def cost(shape: Grid) -> float:
        middle = grid // torch.tensor(shape) // 2 * torch.tensor(shape)
        queries, _, allowed = _seen(layout, pattern, shape, middle[None])
        return int(allowed.any(1).sum()) * (1 + COPYING / queries.shape[1])

    divisors = ([side for side in range(1, min(extent, MOST) + 1) if extent % side == 0] for extent in layout.grid)
    shapes = [Grid(t, y, x) for t, y, x in product(*divisors) if FEWEST <= t * y * x <= MOST]
    if pattern.name == "full" or not shapes or cost(shape := min(shapes, key=cost)) >= dense_keys:
        return None
    corners = Grid(*(grid // torch.tensor(shape)).tolist()).positions() * torch.tensor(shape)
    queries, keys, allowed = _seen(layout, pattern, shape, corners)
    used = allowed.any(1)
    first = used.byte().argsort(dim=1, descending=True, stable=True)[:, : int(used.sum(1).max())]
    slots = layout.slot_index.cpu()
    key_slots = slots[(keys * used[..., None]).unbind(-1)].where(used, layout.size).gather(1, first)
    query_slots = slots[queries.unbind(-1)].flatten()
    bias = torch.where(allowed.take_along_dim(first[:, None], 2), 0.0, -torch.inf).to(layout.device)
    spread = partial(Spread.of, sources=layout.size, device=layout.device)
    return Tiles(spread(query_slots), spread(key_slots), spread(query_slots.argsort()), bias)


def _seen(layout: Layout, pattern: Pattern, shape: Grid, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the tiles at `corners`: their positions, those of the keys within reach, and who sees whom."""
    grid, reach = torch.tensor(layout.grid), torch.tensor(pattern.reach(layout.grid))
    box = (torch.tensor(shape) + reach * torch.tensor([1, 2, 2])).minimum(grid)
    queries = corners[:, None] + shape.positions()
    keys = (corners - reach).clamp(min=0).minimum(grid - box)[:, None] + Grid(*box.tolist()).positions()
    return queries, keys, layout.allows(pattern, queries, keys)
