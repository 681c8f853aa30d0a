"""How far a world model can be believed, judged on episodes that it has not seen."""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.chunking import rows_of
from seqrl.data.holdout import FOLDS, pieces
from seqrl.data.sizes import MOST_TERMS, within_a_sample
from seqrl.methods.world.dynamics import NEGLIGIBLE, WorldModel
from seqrl.nn.baseline import unexplained

CHECKED_ROWS = 10_000
ROUGH = 0.05  # the members' median disagreement, in deviations of a step's change
CONFOUNDED = 0.4  # the share of the errors' variance that follows the actions
CONFOUNDING = (
    "The same action has one effect within episodes and another between them, so whoever acted "
    "knew something that is not logged. Add it to the observations."
)


class ModelDiagnostics(NamedTuple):
    roughness: float
    """This is the members' median disagreement."""
    explained: float
    """The predicted rewards account for this share of the variance in returns."""
    confounded: bool
    """If so, the errors follow the actions within episodes."""

    @property
    def rough(self) -> bool:
        """If so, small errors add up to episodes that the real task would not have."""
        return self.roughness > ROUGH

    @classmethod
    @torch.no_grad()
    def of(cls, world: WorldModel) -> Self:
        log, (starts, ends) = world.log, pieces(world.log.data)
        checked = within_a_sample(CHECKED_ROWS, world.count * log.step_size)
        # Few pieces cannot show how returns vary, so then those that one member skipped join in.
        folds = (np.arange(len(starts)) - world.fold) % FOLDS
        chosen = np.flatnonzero(folds <= world.count * ((folds == 0).sum() < FOLDS))
        chosen = chosen[:: max(1, int((ends - starts)[chosen].sum()) // checked)]
        lengths = np.minimum(ends - starts, max(1, checked // 4))[chosen]
        rows = torch.from_numpy(rows_of(starts[chosen], lengths))
        owners = torch.from_numpy(np.repeat(np.arange(len(chosen)), lengths))
        members = torch.from_numpy(np.maximum(folds[chosen] - 1, 0))[owners]

        def check(rows: Tensor, members: Tensor) -> tuple[Tensor, ...]:
            """The errors, those made without the history, and the disagreement."""
            batch, own = world.batch(rows), (members, torch.arange(len(rows)))
            guesses = world.guess(batch), world.guess(batch, torch.zeros(len(rows), 1))
            known = F.pad(
                batch.transitions.observed[:, None] & world.predicted[:-1], (0, 1), value=1
            )
            errors = ((world.outcomes(batch) - x.means[own]) * known for x in guesses)
            return *errors, world.disagreement(guesses[0])

        parts = map(check, rows.split(world.chunk), members.split(world.chunk))
        errors, blind, disagreement = map(torch.cat, zip(*parts, strict=True))

        def totals(x: Tensor) -> Tensor:
            return x.new_zeros(len(chosen), *x.shape[1:]).index_add(0, owners, x)

        def within(x: Tensor) -> Tensor:
            return x - (totals(x) / torch.from_numpy(lengths)[:, None])[owners]

        unit, returns = log.reward_spread, totals(log.transitions.rewards[rows].double())
        missed = float(totals(errors[:, -1]).square().mean()) * unit**2
        variance = max(float(returns.var(correction=0)), (0.05 * unit * lengths.mean()) ** 2)

        actions = within(log.encode_action(log.sampler.actions_at(rows)))
        # From earlier actions, a model would guess the very cause that is looked for.
        errors = within(blind).double()
        whole = errors.square().mean(0)
        followed = whole - unexplained(errors, actions.double()).square().mean(0)
        chance = min(actions.shape[1], MOST_TERMS) / max(1, len(rows) - len(chosen))
        suspect = (followed > (CONFOUNDED + 3 * chance) * whole) & (followed > NEGLIGIBLE**2)
        return cls(float(disagreement.median()), 1 - missed / variance, bool(suspect.any()))
