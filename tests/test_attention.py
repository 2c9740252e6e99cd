import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genstudio.attention.layout import Layout
from genstudio.attention.order import Grid, Order
from genstudio.attention.patterns import Pattern, PatternName, layer_patterns
from genstudio.attention.spread import Spread
from genstudio.attention.tiles import tiles_of

CPU = torch.device("cpu")
grids = st.builds(Grid, st.integers(1, 3), st.integers(1, 5), st.integers(1, 5))
orders = st.builds(Order, st.integers(1, 6), st.integers(1, 30))
patterns = st.builds(Pattern, st.sampled_from(PatternName.__args__), st.sampled_from([1, 3, 5]), span=st.integers(1, 4))


def seen(pattern, grid, order, query):
    """Rows with spaces between, frames with bars between: # is seen, and Q is the query."""
    allowed = Layout(grid, order, CPU).allows(pattern, torch.tensor([query]), grid.positions()).view(grid)
    assert allowed[query]
    marks = [[["#" if cell else "." for cell in row] for row in frame] for frame in allowed.tolist()]
    marks[query[0]][query[1]][query[2]] = "Q"
    return " | ".join(" ".join("".join(row) for row in frame) for frame in marks)


@pytest.mark.parametrize(
    ("name", "raster", "lag_one", "lag_two"),
    [
        ("full", "##### ##### ##Q.. .....", "##### ####. ##Q.. ##...", "##### ##### ##Q.. #...."),
        ("row", "..... ..### ##Q.. .....", "..... ..##. ##Q.. .....", "..... ..### ##Q.. ....."),
        ("column", "..#.. ..#.. ..Q.. .....", "..#.. ..#.. ..Q.. .....", "..#.. ..#.. ..Q.. ....."),
        ("conv", "..... .###. .#Q.. .....", "..... .###. .#Q.. .#...", "..... .###. .#Q.. ....."),
        ("same-row", "..... ..... ##Q.. .....", "..... ..... ##Q.. .....", "..... ..... ##Q.. ....."),
    ],
)
def test_picture_masks(name, raster, lag_one, lag_two):
    grid, pattern = Grid(1, 4, 5), Pattern(name, conv_size=3)
    assert seen(pattern, grid, Order.raster(grid), (0, 2, 2)) == raster
    assert seen(pattern, grid, Order.wavefront(grid, 1), (0, 2, 2)) == lag_one
    assert seen(pattern, grid, Order.wavefront(grid, 2), (0, 2, 2)) == lag_two


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("time", ".... .#.. .... | .... .#.. .... | .... .Q.. ...."),
        ("same-row", ".... .... .... | .... .... .... | .... #Q.. ...."),
        ("column", ".... .... .... | .... .... .... | .#.. .Q.. ...."),
        ("nearby", ".... .... .... | ###. ###. ###. | ###. #Q.. ...."),
    ],
)
def test_clip_masks(name, expected):
    grid = Grid(3, 3, 4)
    assert seen(Pattern(name), grid, Order.raster(grid), (2, 1, 1)) == expected


def test_a_later_frame_stays_hidden_even_when_it_is_drawn_first():
    assert seen(Pattern("full"), Grid(2, 3, 3), Order(1, 3), (0, 2, 2)) == "### ### ##Q | ... ... ..."


def test_nearby_centres_on_the_scaled_position_of_another_grid():
    small, large = Grid(1, 4, 4), Grid(1, 8, 8)
    allowed = Pattern("nearby").allows(torch.tensor([0, 7, 2]), small.positions(), large, small)
    assert allowed.view(4, 4).int().tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0], [1, 1, 1, 0]]


def test_schedules():
    assert layer_patterns("dalle", 8) == ["row", "column", "row", "row", "row", "column", "row", "conv"]
    assert layer_patterns("godiva", 4) == ["time", "same-row", "column", "time"]
    assert layer_patterns(("full", "row"), 3) == ["full", "row", "full"]


def test_step_counts():
    picture, clip = Grid(1, 16, 16), Grid(10, 16, 16)
    cases = [(picture, Order.raster(picture)), *((picture, Order.wavefront(picture, lag)) for lag in (1, 2))]
    cases += [(clip, Order.wavefront(clip, 1, 3)), (clip, Order.wavefront(clip, 1))]
    assert [len(Layout(*case, CPU).steps) for case in cases] == [256, 31, 46, 58, 310]


@given(grids, orders)
def test_slots_hold_every_position_once_in_step_order(grid, order):
    layout = Layout(grid, order, CPU)
    codes = torch.arange(layout.size).view(1, *grid, 1)
    assert torch.equal(layout.to_grid(layout.to_slots(codes)), codes)
    steps = [order.step(layout.positions[start:stop]).unique().tolist() for start, stop in layout.steps]
    assert steps == [[step] for step in order.step(grid.positions()).unique().tolist()]


@given(grids, orders, patterns, st.integers(1, 20))
def test_windows_add_up_to_the_whole_mask(grid, order, pattern, size):
    layout = Layout(grid, order, CPU)
    rebuilt = torch.zeros(layout.size, layout.size, dtype=torch.bool)
    for start, stop in layout.chunks(size):
        window = layout.window(pattern, start, stop, layout.size)
        rebuilt[start:stop, torch.arange(stop) if window.picked is None else window.picked] = window.bias == 0
    assert torch.equal(rebuilt, layout.allows(pattern, layout.positions, layout.positions))


@given(st.builds(Grid, st.integers(1, 4), st.integers(2, 8), st.integers(2, 8)), orders, patterns, st.integers(1, 70))
def test_tiles_add_up_to_the_whole_mask(grid, order, pattern, length):
    layout = Layout(grid, order, CPU)
    if tiles := tiles_of(layout, pattern, length, 1, torch.inf):
        (count, side, _), size = tiles.bias.shape, length + layout.size
        keys = tiles.keys.taken.view(count, -1)[tiles.back.taken // side]
        rebuilt = torch.zeros(size, size).scatter_add(1, keys, tiles.bias.flatten(0, 1)[tiles.back.taken].exp())
        whole = torch.ones(size, size).tril()
        whole[length:, length:] = layout.allows(pattern, layout.positions, layout.positions)
        assert torch.equal(rebuilt, whole) and tiles.queries.taken[tiles.back.taken].tolist() == list(range(size))


@given(st.lists(st.integers(0, 5), min_size=1).filter(lambda taken: min(taken) < 5))
def test_a_spread_has_the_gradient_of_indexing(taken):
    values, taken = torch.randn(2, 5, 3, requires_grad=True), torch.tensor(taken)
    weights = torch.randn(2, len(taken), 3) * (taken < 5)[:, None]
    fast, plain = (each * weights for each in (Spread.of(taken, 5, CPU)(values), values[:, taken.clamp(max=4)]))
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), values) for each in (fast, plain)))


@given(orders, patterns)
def test_a_cache_stops_growing_with_the_clip(order, pattern):
    long, longer = (Layout(Grid(frames, 3, 4), order, CPU).capacity(pattern) for frames in (60, 120))
    assert long == longer


def test_a_frame_lag_two_above_the_row_lag_gives_the_whole_patch():
    for frame_lag, known in ((3, 9), (2, 8)):
        layout = Layout(Grid(2, 3, 3), Order(1, frame_lag), CPU)
        assert (layout.neighbours[layout.slot_index[1, 1, 1], 4:] < layout.size).sum() == known
