"""The attention masks of a recipe, as a picture."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from genstudio.attention.order import Grid
from genstudio.attention.pictures import draw_masks
from genstudio.errors import StudioError
from genstudio.models.generator_config import MAX_SLOTS, GeneratorConfig
from genstudio.training.recipes import build_recipe, merge, read_assignments, read_recipe


def recipe_masks(recipe: str | Path = "starter", assignments: Sequence[str] = (), side: int = 16) -> Image.Image:
    """On a grid of `side` × `side` codes."""
    settings = merge("generator", read_recipe("generator", recipe), read_assignments(assignments))
    return model_masks(build_recipe("generator", settings).model, side, side)


def model_masks(config: GeneratorConfig, rows: int, columns: int, at: tuple[int, int] | None = None) -> Image.Image:
    """`at` is the row and column whose view is shown."""
    if not (1 <= min(rows, columns) <= max(rows, columns) <= 128 and config.frames * rows * columns <= MAX_SLOTS):
        raise StudioError(f"masks are drawn for 1 to 128 codes a side, and {MAX_SLOTS:,} in all")
    grid = Grid(config.frames, rows, columns)
    query = None if at is None else (grid.frames // 2, min(at[0], rows - 1), min(at[1], columns - 1))
    return draw_masks(config.patterns(), grid, config.order_on(grid), query)
