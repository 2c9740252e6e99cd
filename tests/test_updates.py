"""The shortcuts in a training step, against their slow and obvious twins."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_generator

from genstudio.hardware import exact_int8
from genstudio.training.generator_task import NextCode
from genstudio.training.muon import QUINTIC, orthogonalise
from genstudio.training.products import Int8Product
from genstudio.training.tuning import tune

needs_int8 = pytest.mark.skipif(not exact_int8(), reason="int8 products saturate here, and are not used")


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


@given(st.integers(1, 40), st.integers(1, 40))
def test_orthogonalising_is_five_quintic_steps_on_each_singular_value(rows, columns):
    x = torch.randn(2, rows, columns, dtype=torch.float64, generator=torch.Generator().manual_seed(rows))
    x /= torch.linalg.matrix_norm(x, keepdim=True)
    left, values, right = torch.linalg.svd(x, full_matrices=False)
    for _ in range(5):
        values = sum(factor * values**power for factor, power in zip(QUINTIC, (1, 3, 5), strict=True))
    torch.testing.assert_close(orthogonalise(x), left * values[:, None] @ right)


@pytest.mark.parametrize("decay", [0, 1, 4, 99])
def test_orthogonalising_in_bf16_stays_bounded_down_to_rank_one(decay):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(side, 64))[0] for side in (64, 256))
    x = left * torch.arange(1.0, 65) ** -decay @ right.T
    assert 0.6 < torch.linalg.svdvals(orthogonalise((x / x.norm())[None].bfloat16()).float()).max() < 1.5


@needs_int8
@pytest.mark.parametrize(("inputs", "outputs"), [(32, 96), (96, 32)])
def test_int8_products_and_their_gradients_are_close_whatever_the_scale_of_a_row(inputs, outputs):
    torch.manual_seed(0)
    scales = torch.logspace(-3, 3, 64)[:, None]
    x, weight = (scales * torch.randn(64, inputs)).requires_grad_(), torch.randn(outputs, inputs, requires_grad=True)
    gradient = torch.randn(64, outputs) / scales * (torch.arange(64) > 0)[:, None]  # padding has none
    found, wanted = (
        [y / scales, *torch.autograd.grad(y, (x, weight), gradient)]
        for y in (Int8Product.apply(x, weight), x @ weight.T)
    )
    assert all(0 < error(*pair) < 0.02 for pair in zip(found, wanted, strict=True))


@pytest.mark.parametrize(("compiled", "tolerance"), [(False, 1e-4), pytest.param(True, 0.1, marks=needs_int8)])
def test_a_tuned_generator_has_the_plain_ones_gradients(monkeypatch, compiled, tolerance):
    compile_with, gradients = torch.compile, []  # the graphs are traced, but no C++ is built
    monkeypatch.setattr(torch, "compile", lambda *given, **more: compile_with(*given, backend="aot_eager", **more))
    batch = {"ids": torch.tensor([[1, 5, 0], [1, 9, 3]]), "codes": torch.randint(7, (2, 1, 4, 5, 2))}
    batch |= {"since": torch.zeros(2).long(), "lengths": torch.ones(2)}
    for tuned in (False, True):
        objective = NextCode(random_generator(width=256, layers=2).requires_grad_(), 0)
        if tuned:
            tune(objective, compiled, int8=True)
        with torch.autocast("cpu", torch.bfloat16, compiled):
            objective(batch)["loss"].backward()
        gradients.append(torch.cat([each.grad.flatten() for each in objective.model.transformer.parameters()]))
    assert error(*gradients) < tolerance
