"""Each injector against its equation in the SlimDT paper, on numbers worked by hand."""

import math

import pytest
import torch
from torch import nn

from seqrl.nn.injectors import AdaptiveNorm, Concatenation, CrossAttention, Hybrid, Product

LN2, LN3 = math.log(2), math.log(3)


def fix(layer, weight, bias=0.0):
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(weight))
        layer.bias.copy_(torch.tensor(bias))


def run(injector, states, conditions, mask=None):
    """One window, given step by step."""
    states, conditions = (torch.tensor([x], dtype=torch.float32) for x in (states, conditions))
    mask = torch.tensor([mask or [True] * states.shape[1]])
    return injector.eval()(states, conditions, mask)[0].flatten().tolist()


def test_concatenation_is_equation_10():
    injector = Concatenation(state_size=1, condition_size=1, width=1, projection=2)
    fix(injector.project, [[2.0], [-1.0]], [0.0, 1.0])  # E_R(3) = (6, −2)
    fix(injector.merge, [[1.0, 10.0, 100.0]], 0.5)
    assert run(injector, [[4]], [[3]]) == [6 - 20 + 400 + 0.5]


def adaptive_norm():
    injector = AdaptiveNorm(nn.Identity(), condition_size=1, width=2)
    fix(injector.gain, [[1.0], [2.0]], 1.0)  # γ(2) = (3, 5)
    fix(injector.shift, [[10.0], [20.0]])  # β(2) = (20, 40)
    return injector


def test_adaptive_norm_is_equation_11():
    # Any two different numbers normalise to −1 and 1.
    assert run(adaptive_norm(), [[3, 9], [8, 2]], [[2], [0]]) == pytest.approx(
        [17, 45, 1, -1], 1e-5
    )


def test_the_product_gates_the_state_by_the_condition():
    injector = Product(nn.Identity(), condition_size=1, width=2)
    fix(injector.embed_condition, [[1.0], [-1.0]])  # σ(ln 3) = 3/4
    assert run(injector, [[0, LN3]], [[LN3]]) == pytest.approx([1 / 2 * 3 / 4, 3 / 4 * 1 / 4])


def attention(roles, width=1, **options):
    """Every map is the identity, but the values' doubles."""
    options = {"heads": 1, "causal": False, "residual": False, "dropout": 0.5} | options
    injector = CrossAttention(nn.Identity(), width, width, from_condition=roles, **options)
    for role, layer in {"e": injector.embed_condition, **injector.roles}.items():
        fix(layer, (torch.eye(width) * (2 if role == "v" else 1)).tolist())
    return injector


STATES, RETURNS = [[1], [2]], [[LN2], [LN3]]


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        # Equation 12: step i weighs step j by exp(R_i s_j), so 2:4 and then 3:9.
        ("q", [2 * (2 + 4 * 2) / 6, 2 * (3 + 9 * 2) / 12]),
        # Equation 13: by exp(s_i R_j), so 2:3 and then 4:9.
        ("k", [2 * (2 + 3 * 2) / 5, 2 * (4 + 9 * 2) / 13]),
        # The same weights, over the returns.
        ("qv", [2 * (2 * LN2 + 4 * LN3) / 6, 2 * (3 * LN2 + 9 * LN3) / 12]),
        ("kv", [2 * (2 * LN2 + 3 * LN3) / 5, 2 * (4 * LN2 + 9 * LN3) / 13]),
    ],
)
def test_cross_attention_is_equations_12_and_13(roles, expected):
    assert run(attention(roles), STATES, RETURNS) == pytest.approx(expected)
    alone = 2 * (LN2 if "v" in roles else 1)
    assert run(attention(roles, causal=True), STATES, RETURNS) == pytest.approx(
        [alone, expected[1]]
    )
    with_state = run(attention(roles, residual=True), STATES, RETURNS)
    assert with_state == pytest.approx([1 + expected[0], 2 + expected[1]])
    padded = run(attention(roles), [[7], *STATES], [[7], *RETURNS], [False, True, True])
    assert padded[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("heads", "share"), [(1, 9 / 10), (4, 3 / 4)])
def test_scores_are_divided_by_the_root_of_a_heads_width(heads, share):
    # One head scores the second step 4 ln 3 / √4, and each of four heads ln 3 / √1.
    found = run(attention("q", 4, heads=heads), [[0] * 4, [1] * 4], [[LN3] * 4] * 2)
    assert found == pytest.approx([2 * share] * 8)


def test_keys_that_are_linear_in_the_return_ignore_the_target():
    raised = [[x + 5] for (x,) in RETURNS]
    assert run(attention("k"), STATES, raised) == pytest.approx(
        run(attention("k"), STATES, RETURNS), 1e-5
    )


@pytest.mark.parametrize(("jump", "gate"), [(0.199, 1 / 2), (0.599, 9 / 10), (0.099, 1 / 5)])
def test_the_hybrid_blends_by_the_size_of_the_rewards_jumps(jump, gate):
    # The gate starts as x² / (x² + 0.2²), where x is the jump plus 0.001.
    abrupt = Product(nn.Identity(), condition_size=1, width=2)
    fix(abrupt.embed_condition, [[0.0], [0.0]])
    found = run(Hybrid(adaptive_norm(), abrupt), [[-LN3, LN3]], [[2, jump]])
    expected = [(1 - gate) * x + gate * y for x, y in ((17, 1 / 8), (45, 3 / 8))]
    assert found == pytest.approx(expected, 1e-4)
