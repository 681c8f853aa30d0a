"""How the small networks beside a policy are trained: critics, world models and the pull."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from seqrl.methods.contract import Phase, Tensors
from seqrl.nn.mlp import hidden_matrices
from seqrl.nn.optimizers import annealed, optimizers
from seqrl.nn.precision import full_precision

ROUNDS = 3  # of Muon's orthogonalisation. At these sizes, more would take half of an update.


def helper_phase(
    loss: Callable[[Any], tuple[Tensor, Tensors]],
    rates: Mapping[nn.Module, float],
    decay: float,
    after_step: Callable[[], None] = lambda: None,
) -> Phase:
    """They run in float32: a set point less a reading has few digits left in bfloat16."""
    chosen = [
        optimizer
        for part, rate in rates.items()
        for optimizer in optimizers(part.parameters(), hidden_matrices(part), rate, decay, ROUNDS)
    ]

    def precise(batch: Any) -> tuple[Tensor, Tensors]:
        with full_precision(chosen[0].param_groups[0]["params"][0]):
            return loss(batch)

    return Phase(precise, chosen, annealed, after_step=after_step)
