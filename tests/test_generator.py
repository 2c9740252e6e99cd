"""The network and the sampler, against their slow and obvious twins."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_generator
from torch.utils._python_dispatch import TorchDispatchMode

from genstudio.attention.patterns import PatternName
from genstudio.models import stream
from genstudio.models.conditions import FREE, Given
from genstudio.sampling import picking, sampler
from genstudio.sampling.choice import Noise, choose, guide
from genstudio.sampling.packing import pack, sampling_dtype
from genstudio.settings import Settings

IDS = torch.tensor([[1, 5, 6, 7, 0, 0, 0, 0, 0, 0], [1, 9, 3, 4, 4, 8, 2, 6, 5, 7]])
EMPTY = torch.tensor([[1] + [0] * 9] * 2)
ORDERS = {
    "raster": {"order": "raster"},
    "lag 1": {"row_lag": 1},
    "lag 2": {"row_lag": 2},
    "clip, raster": {"order": "raster", "frames": 2},
    "clip, frame by frame": {"row_lag": 1, "frames": 2},
    "clip, frame lag 3": {"row_lag": 1, "frame_lag": 3, "frames": 3},
    "clip, frame lag 1": {"row_lag": 2, "frame_lag": 1, "frames": 2},
}
SCHEDULES = [*((name,) for name in PatternName.__args__), "dalle", "godiva"]
every_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=str)


def random_codes(generator, batch):
    return torch.stack([torch.randint(part.size, (batch, generator.layout().size)) for part in generator.parts], -1)


def logits_of(generator, ids, slots):
    return generator(ids, slots, generator.plan())[0]


def recorded_draw(monkeypatch, generator, *arguments):
    """The slots that the sampler drew, and for each part the logits that it chose them from."""
    seen, parts = [], len(generator.parts)
    monkeypatch.setattr(sampler, "GUESSED_ROWS", 0)
    monkeypatch.setattr(sampler, "choose", lambda logits, *rest: seen.append(logits.clone()) or choose(logits, *rest))
    codes = sampler.finish(sampler.draw(generator, *arguments))
    return generator.layout(codes.shape[1]).to_slots(codes), [torch.cat(seen[part::parts], 1) for part in range(parts)]


@every_order
@every_schedule
def test_a_code_changes_no_logit_of_its_own_step_or_an_earlier_one(schedule, order):
    generator = random_generator(3, 4, schedule=schedule, **order)
    layout = generator.layout()
    count, steps = layout.size, layout.order.step(layout.positions)
    codes = random_codes(generator, 1).repeat(count, 1, 1)
    changed = codes.clone()
    changed[range(count), range(count)] = (codes[0] + 1) % 7  # in row i, slot i
    before, after = (logits_of(generator, IDS[:1].expand(count, -1), each) for each in (codes, changed))
    shape, colour = ((old - new).abs().amax(-1) > 0 for old, new in zip(before, after, strict=True))
    not_later = steps[None] <= steps[:, None]
    assert not shape[not_later].any()
    assert torch.equal(colour & not_later, torch.eye(count, dtype=torch.bool))  # colour is given its own shape
    assert not shape[layout.positions[None, :, 0] < layout.positions[:, None, 0]].any()  # nor an earlier frame
    assert shape[0].any()


@pytest.mark.parametrize("cost", [0, torch.inf], ids=["picked", "dense"])
@every_order
@every_schedule
def test_cached_logits_equal_full_logits(monkeypatch, schedule, order, cost):
    monkeypatch.setattr(picking, "PICKING", cost)
    monkeypatch.setattr(picking, "_kept_picks", picking._picks)
    generator = random_generator(schedule=schedule, **order)
    slots, cached = recorded_draw(monkeypatch, generator, IDS, EMPTY, [1, 2], Settings(guidance=1, min_p=0))
    torch.testing.assert_close(cached, logits_of(generator, IDS, slots), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("order", [each for each in ORDERS.values() if "frames" in each], ids=str)
@every_schedule
def test_a_rolling_cache_gives_the_logits_of_the_whole_long_clip(monkeypatch, schedule, order):
    generator = random_generator(3, 3, schedule=schedule, clock=True, **order)
    layout = generator.layout(16)
    assert max(map(layout.capacity, generator.patterns)) < 0.6 * layout.size
    slots, cached = recorded_draw(monkeypatch, generator, IDS, EMPTY, [1, 2], Settings(guidance=1, min_p=0), 16)
    torch.testing.assert_close(cached, generator(IDS, slots, generator.plan(16))[0], atol=1e-4, rtol=1e-4)


def test_kept_codes_stay_and_are_seen_ahead_as_in_training(monkeypatch):
    generator = random_generator(frames=2, frame_lag=4, edits=True, sketch="lines")
    kept = torch.randint(7, (2, 2, 4, 5, 2)).masked_fill(torch.rand(2, 2, 4, 5, 2) < 0.5, FREE)
    given = Given(kept, torch.randint(256, (2, 2, 8, 10, 1)).byte(), torch.tensor([[True, False], [False, False]]))
    slots, cached = recorded_draw(monkeypatch, generator, IDS, EMPTY, [1, 2], Settings(guidance=1, min_p=0), 2, given)
    assert torch.equal(generator.layout().to_grid(slots)[kept != FREE], kept[kept != FREE])
    torch.testing.assert_close(cached, generator(IDS, slots, generator.plan(), given=given)[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(cached[0][:, 0], logits_of(generator, IDS, slots)[0][:, 0], atol=1e-3)
    nothing = Given(torch.full_like(kept, FREE), given.sketch, given.sketched & False)
    assert torch.equal(
        generator(IDS, slots, generator.plan(), given=nothing)[0][0], logits_of(generator, IDS, slots)[0]
    )


@pytest.mark.parametrize("frames", [1, 7])
@every_schedule
def test_guessing_ahead_takes_fewer_passes_and_changes_nothing(monkeypatch, schedule, frames):
    generator = random_generator(5, 6, schedule=schedule, order="raster", frames=min(frames, 2), edits=True)
    pack(generator, torch.device("cpu"), sampling_dtype("auto", torch.device("cpu")))
    kept = torch.randint(7, (1, frames, 5, 6, 2)).masked_fill(torch.rand(1, frames, 5, 6, 1) < 0.9, FREE)
    arguments, seen, last = (IDS[:1], EMPTY[:1], [1], Settings(min_p=0, temperature=9), frames, Given(kept)), [], []
    monkeypatch.setattr(sampler, "choose", lambda logits, *rest: last.append(logits) or choose(logits, *rest))
    for passes, drawing in enumerate(sampler.draw(generator, *arguments), 1):  # noqa: B007
        seen += last[-2].unbind(1)[: drawing.done - len(seen)]
    slots, (one_by_one, _) = recorded_draw(monkeypatch, generator, *arguments)
    assert torch.equal(drawing.slots[:, :-1], slots) and passes < 0.9 * slots.shape[1]
    torch.testing.assert_close(torch.stack(seen, 1), one_by_one, atol=1e-5, rtol=1e-5)


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if torch.is_tensor(result):
            self.size = max(self.size, (result if result.layout == torch.strided else result.values()).numel())
        return result


@pytest.mark.parametrize("schedule", ["nearby", "godiva"])
def test_sparse_patterns_make_no_array_of_tokens_by_tokens(schedule):
    generator = random_generator(16, 16, frames=10, frame_lag=3, row_lag=1, schedule=schedule, layers=3, code_width=4)
    with Largest() as largest:
        logits_of(generator.requires_grad_(), IDS[:1], random_codes(generator, 1))[0].sum().backward()
        sampler.finish(sampler.draw(generator, IDS[:1], EMPTY[:1], [1], Settings(guidance=1)))
    assert largest.size < 2560**2 / 10


@pytest.mark.parametrize("worth_tiling", [0, torch.inf], ids=["windows", "tiles"])
@every_schedule
def test_sparse_attention_equals_one_dense_mask(monkeypatch, schedule, worth_tiling):
    monkeypatch.setattr(stream, "CHUNK", 7)
    monkeypatch.setattr(stream, "WORTH_TILING", worth_tiling)
    generator = random_generator(schedule=schedule, frames=3, row_lag=1, frame_lag=3)
    layout, length = generator.layout(), IDS.shape[1]
    q, k, v = torch.randn(3, 2, 2, length + layout.size, 16, requires_grad=True)
    attend = generator.plan().attend(generator.read_text(IDS).bias)
    for layer, pattern in enumerate(generator.patterns):
        mask = torch.ones(2, 1, length + layout.size, length + layout.size, dtype=torch.bool).tril()
        mask[..., length:, length:] = layout.allows(pattern, layout.positions, layout.positions)
        mask[..., length:, :length] = (IDS != 0)[:, None, None]
        expected = (q @ k.mT / 4).masked_fill(~mask, -torch.inf).softmax(-1) @ v
        read = torch.cat([IDS != 0, torch.ones(2, layout.size)], 1)[:, None, :, None]  # nothing reads the padding
        results = [each * read for each in (attend(layer, q, k, v), expected)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), (q, k, v)) for each in results))


@pytest.mark.parametrize("padding", ["masked", "learned"])
@pytest.mark.parametrize("packed", [False, True])
def test_guidance_follows_the_formula_on_two_plain_passes(monkeypatch, padding, packed):
    plain, generator = (random_generator(padding=padding) for _ in range(2))
    if packed:
        pack(generator, torch.device("cpu"), torch.float32)
    ids, negative = IDS.clone(), IDS.flip(0)
    slots, guided = recorded_draw(monkeypatch, generator, ids, negative, [1, 2], Settings(guidance=2.5, min_p=0))
    passes = zip(logits_of(plain, IDS, slots), logits_of(plain, IDS.flip(0), slots), strict=True)
    torch.testing.assert_close(guided, [off + 2.5 * (on - off) for on, off in passes], atol=2e-4, rtol=1e-4)
    assert torch.equal(ids, IDS) and torch.equal(negative, IDS.flip(0))


def test_guidance_one_is_no_guidance():
    generator = random_generator()
    one, nearly, strong = (
        sampler.finish(sampler.draw(generator, IDS, EMPTY, [1, 2], Settings(guidance))) for guidance in (1, 1 + 1e-7, 8)
    )
    assert torch.equal(one, nearly) and not torch.equal(one, strong)


def test_guidance_does_not_promote_a_code_that_the_prompt_all_but_rules_out():
    wanted, unwanted = torch.tensor([0.6, 0.4, 1e-6]).log(), torch.tensor([0.9, 0.1, 1e-20]).log()
    assert guide(wanted, unwanted, Settings(min_p=0)).argmax() == 2
    assert guide(wanted, unwanted, Settings()).argmax() == 1


def test_padding_and_batch_neighbours_change_nothing():
    generator = random_generator()
    codes = random_codes(generator, 2)
    alone = logits_of(generator, IDS[:1, :4], codes[:1])
    torch.testing.assert_close(alone, [part[:1] for part in logits_of(generator, IDS, codes)])


def test_text_logits_see_only_earlier_text():
    generator = random_generator(predict_text=True, padding="learned")
    changed = IDS.clone()
    changed[:, 3] = 11
    before, after = (generator(ids, random_codes(generator, 2), generator.plan())[1] for ids in (IDS, changed))
    assert torch.equal(before[:, :3], after[:, :3]) and not torch.allclose(before[:, 3], after[:, 3])


@given(st.integers(0, 2**53 - 1))
def test_noise_belongs_to_a_seed_and_a_position_whatever_the_batch_or_order(seed):
    def on_grid(generator, seeds):
        layout = generator.layout()
        return layout.to_grid(Noise(seeds, layout, 2).at(0, layout.size, 1, 7))

    alone = on_grid(random_generator(order="raster", layers=1), [seed])
    among = on_grid(random_generator(row_lag=1, frames=2, frame_lag=3, layers=1), [5, seed, 6])
    assert torch.equal(alone[0], among[1, :1])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Settings(), [0.5, 0.05, 0.3, 0.15]),
        (Settings(temperature=0.5), [0.685, 0.007, 0.247, 0.062]),
        (Settings(temperature=0), [1, 0, 0, 0]),
        (Settings(top_k=2), [0.625, 0, 0.375, 0]),
        (Settings(top_k=99), [0.5, 0.05, 0.3, 0.15]),
        (Settings(top_p=0.9), [0.526, 0, 0.316, 0.158]),
        (Settings(top_p=1e-6), [1, 0, 0, 0]),
    ],
)
def test_codes_are_chosen_as_often_as_the_settings_say(settings, expected):
    layout = random_generator(16, 16, layers=1).layout()
    noise = Noise(range(200), layout, 1).at(0, layout.size, 0, 4)
    chosen = choose(torch.tensor([0.5, 0.05, 0.3, 0.15]).log().expand_as(noise), noise, settings)
    shares = (chosen.flatten().bincount(minlength=4) / chosen.numel()).tolist()
    assert shares == pytest.approx(expected, abs=0.01)
    assert [share == 0 for share in shares] == [share == 0 for share in expected]
