"""What a log can support: how many controllers made it, how they varied, and how much is luck."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from seqrl.data import regression
from seqrl.data.dataset import Dataset
from seqrl.data.holdout import piece_outcomes, pieces
from seqrl.data.predictability import FEWEST_ROWS, fixed_actions
from seqrl.data.returns import running_total
from seqrl.records import Record

MOST_ROWS, ROWS_A_PIECE = 20_000, 20  # the fewest that a piece keeps, if it has them
FEWEST_PIECES = 8
HABITUAL = 0.02  # the share of the variety that must last through episodes for several controllers
DIRECTIONS = 12  # of the observation, along which controllers may differ
LASTING = 0.5  # the correlation between what the two halves of an episode earn
FOLDS, RIDGES = 5, (0.01, 0.1, 1.0, 10.0)


class Variety(Record):
    action: str
    share: float
    """The observation leaves this share of the action's variance unexplained."""
    spread: float | None
    """For a continuous action, this is the deviation of that part, in the action's own units."""


class Support(Record):
    controllers: Literal["one", "several"] | None
    """With several, the same observation gets other actions in some episodes than in others."""
    variety: tuple[Variety, ...]
    luck: float | None
    """This share of the variance in returns is not explained by how the controller acted."""


class Departures(NamedTuple):
    """How a sample of the logged actions departs from one rule for the whole log."""

    states: np.ndarray  # [n, S]
    actions: list[np.ndarray]  # [n, ·] for each element
    errors: np.ndarray  # [n, A]
    chosen: np.ndarray  # [P], the pieces that were sampled
    owners: np.ndarray  # [n], ascending indices into them
    late: np.ndarray  # [n], true in the second half of a piece

    @classmethod
    def of(cls, data: Dataset) -> Self:
        (starts, ends), rng = pieces(data), np.random.default_rng(0)
        each = min(ROWS_A_PIECE, data.steps / len(starts))
        chosen = np.sort(rng.permutation(len(starts))[: int(MOST_ROWS / each)])
        bounds = np.append(0, (ends - starts)[chosen].cumsum())
        places = np.sort(rng.choice(bounds[-1], min(bounds[-1], MOST_ROWS), replace=False))
        owners = np.searchsorted(bounds, places, side="right") - 1
        steps = places - bounds[owners]
        rows, late = starts[chosen][owners] + steps, 2 * steps >= np.diff(bounds)[owners]
        present, owners = np.unique(owners, return_inverse=True)
        states = regression.states_at(data, rows)
        actions = regression.encoded(data.action_space, data.packed_actions(rows))
        known = regression.expanded(states)[:, : max(1 + states.shape[1], len(rows) // 20)]
        errors = regression.residuals(np.hstack(actions), known)
        return cls(states, actions, errors, chosen[present], owners, late)

    def habits(self, errors: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[P, ·] Each piece's own linear rule for `errors`, along the observation's main axes."""
        centred = self.states - self.states.mean(0)
        variances, axes = (x[..., -DIRECTIONS:] for x in np.linalg.eigh(centred.T @ centred))
        kept = variances > 1e-6 * variances.max(initial=0)
        terms = centred[rows] @ axes[:, kept] / np.sqrt(variances[kept] / len(centred))
        owners, count = self.owners[rows], len(self.chosen)
        sums = [
            np.bincount(owners, error * term, count)
            for term in (1, *terms.T)
            for error in errors[rows].T
        ]
        return np.column_stack(sums) / np.bincount(owners, minlength=count).clip(min=1)[:, None]

    def habitual(self, errors: np.ndarray) -> bool:
        """A habit that shows in both halves of a piece is not noise."""
        shared = (self.habits(errors, self.late) * self.habits(errors, ~self.late)).sum(1)
        shared = shared / (errors.var(0).sum() + 1e-4)
        tamed = shared.clip(-1, 1)  # or a few wild pieces would hide all others
        return bool(tamed.mean() - 2 * tamed.std() / len(tamed) ** 0.5 > HABITUAL)

    def several(self, data: Dataset) -> bool | None:
        if len(self.chosen) < FEWEST_PIECES or not self.late.any():
            return None
        if self.habitual(self.errors):
            return True
        # Controllers that keep to states of their own fit one curved rule, but no straight one.
        linear = np.column_stack([np.ones(len(self.states)), self.states])
        errors = regression.residuals(np.hstack(self.actions), linear)
        return persistence(data) > LASTING and self.habitual(errors)


def persistence(data: Dataset) -> float:
    """The correlation between the mean rewards in the two halves of an episode."""
    if data.rewards is None or data.continuing:
        return 0.0
    totals, middles = running_total(data.rewards), data.starts + data.lengths // 2
    halves = (data.starts, middles), (middles, data.ends)
    first, second = ((totals[b] - totals[a]) / np.maximum(b - a, 1) for a, b in halves)
    return float(np.mean(regression.standardised(first) * regression.standardised(second)))


def support_of(data: Dataset) -> Support | None:
    """None if the log is too short, or its observations too rich, for a quick answer."""
    if data.steps < FEWEST_ROWS or not regression.is_narrow(data):
        return None
    found, fixed = Departures.of(data), fixed_actions(data)
    several = found.several(data)
    return Support(
        controllers=None if several is None else "several" if several and not fixed else "one",
        variety=_variety(data, found, fixed),
        luck=None if data.rewards is None or several is None else _luck(data, found, several),
    )


def _variety(data: Dataset, found: Departures, fixed: Sequence[str]) -> tuple[Variety, ...]:
    space, varieties = data.action_space, []
    errors = np.split(found.errors, np.cumsum([x.shape[1] for x in found.actions])[:-1], axis=1)
    spreads = data.packed_actions(data.some_rows()).std(0)
    for i, name in enumerate(space.names("action")):
        whole = found.actions[i].var(0).sum()
        share = errors[i].var(0).sum() / whole if whole and name not in fixed else 0.0
        spread = None if space.categories[i] else spreads[i] * share**0.5
        varieties.append(Variety(action=name, share=share, spread=spread))
    return tuple(varieties)


def _luck(data: Dataset, found: Departures, several: bool) -> float | None:
    """What a piece's first observation predicts is luck too, since no action chose it."""
    starts, returns = (
        x[found.chosen] for x in (pieces(data)[0], piece_outcomes(data, data.time_limit))
    )
    if not np.ptp(returns) > 1e-6 * np.abs(returns).max():
        return None
    returns, folds = regression.standardised(returns), np.arange(len(returns)) % FOLDS

    def left_of(y: np.ndarray, x: np.ndarray) -> np.ndarray:
        x = regression.standardised(x)
        fits = (regression.held_out_errors(y, x, folds, ridge) for ridge in RIDGES)
        return min((y, *fits), key=lambda errors: np.square(errors).sum())

    unforeseen = left_of(returns, regression.expanded(regression.states_at(data, starts)))
    left = left_of(unforeseen, found.habits(found.errors))
    skill = np.square(unforeseen).mean() - np.square(left).mean()
    return float(1 - max(skill, several * persistence(data)))
