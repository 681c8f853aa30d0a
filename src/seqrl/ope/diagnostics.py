"""How far a learned model of a task can be believed, judged on what its members have not seen."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from seqrl.data.chunking import rows_of
from seqrl.data.holdout import pieces
from seqrl.data.sizes import MOST_TERMS, thinned, within_a_sample
from seqrl.nn.baseline import unexplained
from seqrl.ope.dynamics import FOLDS, MEMBERS, DynamicsEnsemble

CHECKED_ROWS = 50_000
NEGLIGIBLE = 0.1  # disagreement, in deviations of a step's change
ROUGH = 0.02  # its median, past which predicted failures have proved unreliable
CONFOUNDED = 0.4  # the share of the errors' variance that follows the actions


class ModelDiagnostics(NamedTuple):
    usual_disagreement: float
    """Logged steps seldom exceed this disagreement."""
    rough: bool
    """If so, small errors can add up to a failure that the real task would not have."""
    explained: float
    """The predicted rewards account for this share of the variance in returns."""
    confounded: bool
    """If so, the errors follow the actions within episodes."""

    @classmethod
    @torch.no_grad()
    def of(cls, ensemble: DynamicsEnsemble) -> Self:
        data, (starts, ends) = ensemble.data, pieces(ensemble.data)
        width = MEMBERS * ensemble.step_size
        disagreement = ensemble.disagreement(ensemble.logged(thinned(data.some_rows()[::5], width)))
        checked = within_a_sample(CHECKED_ROWS, 2 * ensemble.step_size)
        held_out = np.flatnonzero(np.arange(len(starts)) % FOLDS < MEMBERS)
        held_out = held_out[:: max(1, data.steps // (2 * checked)) | 1]  # odd, to meet every member
        lengths = np.minimum(ends - starts, checked // MEMBERS)[held_out]
        rows = torch.from_numpy(rows_of(starts[held_out], lengths))
        owners = torch.from_numpy(np.repeat(np.arange(len(held_out)), lengths))
        members = torch.from_numpy(held_out % FOLDS)[owners]
        predictions = ensemble.logged(rows.numpy()).means[members, torch.arange(len(rows))]
        errors = (ensemble.standard_outcomes(rows) - predictions) * (ensemble.spread > 0)
        errors[:, :-1] *= ensemble.goes_on[rows, None]

        def totals(x: Tensor) -> Tensor:
            return x.new_zeros(len(held_out), *x.shape[1:]).index_add(0, owners, x)

        def within(x: Tensor) -> Tensor:
            return x - (totals(x) / torch.from_numpy(lengths)[:, None])[owners]

        unit, returns = float(ensemble.spread[-1]), totals(ensemble.rewards[rows].double())
        missed = float(totals(errors[:, -1]).square().mean()) * unit**2
        variance = max(float(returns.var(correction=0)), (0.05 * unit * lengths.mean()) ** 2)

        actions = within(ensemble.encode_action(ensemble.sampler.actions_at(rows)))
        errors = within(errors).double()
        whole = errors.square().mean(0)
        followed = whole - unexplained(errors, actions.double()).square().mean(0)
        chance = min(actions.shape[1], MOST_TERMS) / max(1, len(rows) - len(held_out))
        suspect = (followed > (CONFOUNDED + 3 * chance) * whole) & (followed > NEGLIGIBLE**2)
        return cls(
            usual_disagreement=max(NEGLIGIBLE, float(disagreement.quantile(0.99))),
            rough=float(disagreement.median()) > ROUGH,
            explained=1 - missed / variance if variance else 1.0,
            confounded=bool(suspect.any()),
        )
