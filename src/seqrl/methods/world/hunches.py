"""What operators knew beyond the observation, which deliberate dither lets a log reveal.

    action = rule(state) + hunch + dither

A model that is shown the hunch sees the action vary only by its dither, so it learns what the
action causes and not what it goes along with. In imagined episodes hunches follow the log, as the
weather does, and no policy sees them.
"""

from typing import Self

import numpy as np

from seqrl.data import regression
from seqrl.data.dataset import Dataset
from seqrl.data.returns import blocks
from seqrl.data.sizes import thinned

CLEAR = 4.0  # standard errors, by which a dither must show in an action
FOLLOWING = 0.05  # the share of a dither's variance that the observation may explain, beyond chance
LASTING = 0.25  # the correlation with the step before that a dither may have
LAGS = 8  # earlier dithers, which moved the state and no hidden cause
MOST_COLUMNS = 300


class Dither:
    def __init__(self, data: Dataset) -> None:
        assert data.dither is not None
        self.data, self.continuous = data, np.equal(data.action_space.categories, 0)
        self.rows = rows = thinned(data.some_rows(), data.observation_space.size + LAGS)
        seen = data.packed_observations(rows)[:, :MOST_COLUMNS]
        self.centre, self.scale = seen.mean(0), np.where(seen.std(0) > 0, seen.std(0), np.inf)
        known, self.amounts = self.known(rows), data.dither[:, np.ptp(data.dither, axis=0) > 0]
        self.amounts = self.amounts - self.amounts.mean(0)
        actions, dither = self.actions(rows), self.amounts[rows].astype(float)
        varied, random = (regression.residuals(x, known) for x in (actions, dither))
        self.followed = 1 - random.var(0) / (dither.var(0) + 1e-30) - known.shape[1] / len(rows)
        self.effects = regression.fitted(varied, random)  # [K, C]
        added = (random @ self.effects).var(0)
        chance = (CLEAR**2 + dither.shape[1]) * (varied.var(0) - added) / len(rows)
        self.dithered = added > chance + 1e-12 * actions.var(0)
        """[C] The continuous actions in which it shows."""

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """None if it has no dither, or that was switched off throughout."""
        return cls(data) if data.dither is not None and np.ptp(data.dither, axis=0).any() else None

    @property
    def problem(self) -> str | None:
        if not self.dithered.any():
            return "The dither shows in no action. Log each action with its dither added."
        if (share := self.followed.max()) > FOLLOWING:
            return (
                f"The observation predicts {share:.0%} of the dither, so it was not drawn afresh "
                "at random for each step. Name another column, or none."
            )
        rows = self.data.some_transitions()
        now, later = self.amounts[rows], self.amounts[rows + 1]
        if len(rows) and ((now * later).mean(0) > LASTING * (now * now).mean(0) + 1e-30).any():
            return (
                "The dither lasts from one step to the next, so it may itself answer to a hidden "
                "cause. Draw it afresh for each step, or name no column."
            )
        return None

    def states(self, rows: np.ndarray) -> np.ndarray:
        return (self.data.packed_observations(rows)[:, :MOST_COLUMNS] - self.centre) / self.scale

    def known(self, rows: np.ndarray) -> np.ndarray:
        return regression.expanded(self.states(rows))

    def actions(self, rows: np.ndarray) -> np.ndarray:
        return self.data.packed_actions(rows)[:, self.continuous]

    def hunches(self) -> np.ndarray:
        """[N, H] For each dithered action, in deviations of that action."""
        data, rows = self.data, self.rows

        def intended(rows: np.ndarray) -> np.ndarray:
            return (self.actions(rows) - self.amounts[rows] @ self.effects)[:, self.dithered]

        # A lasting cause shows in the state too, and a plain fit would take that for the rule. So
        # the rule is that of two-stage least squares, wherever earlier dithers move the state.
        steps, states = rows - data.starts[data.episodes_of(rows)], self.states(rows)
        earlier = np.hstack(
            [self.amounts[rows - i] * (steps >= i)[:, None] for i in range(1, LAGS + 1)]
        )
        moved = states - regression.residuals(states, earlier.astype(float))
        chance = CLEAR * earlier.shape[1] / len(rows)
        plain = regression.fitted(own := intended(rows), known := self.known(rows))
        plain[1 : 1 + states.shape[1]] += regression.fitted(own - known @ plain, moved, chance)
        parts = [intended(x) - self.known(x) @ plain for x, _ in blocks(data, known.shape[1])]
        return (np.concatenate(parts) / self.actions(rows)[:, self.dithered].std(0)).astype("f4")
