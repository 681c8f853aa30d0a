"""Whether the logged actions are a fixed function of the observation.

If they are, the data never shows what another action would have earned. A few cheap predictors
are fitted on some stretches of the log and tried on the others. They can miss an intricate
function, such as a neural network of many inputs.
"""

from collections.abc import Iterator

import numpy as np

from seqrl.data.dataset import Dataset

FEWEST_ROWS = 200
MOST_ROWS = 4000
MOST_COLUMNS = 256
STRETCHES = 10
# The largest error that counts as none, as a share of the error of guessing.
SQUARED_ERROR = 0.002
MISTAKES = 0.04


def fixed_actions(data: Dataset) -> list[str]:
    """The names of the action elements that vary, but only as the observation dictates."""
    if data.steps < FEWEST_ROWS:
        return []
    rows = np.sort(np.random.default_rng(0).choice(data.steps, min(data.steps, MOST_ROWS), False))
    seen = data.packed_observations(rows)
    seen = seen[:, np.ptp(seen, axis=0) > 0][:, :MOST_COLUMNS]
    if not seen.size:
        return []
    seen = (seen - seen.mean(0)) / seen.std(0)
    # Whole stretches are held out, or a slowly changing action would be copied from the row before.
    held_out = rows * STRETCHES // data.steps % 2 == 1
    known, asked = seen[~held_out], seen[held_out]
    neighbours = np.stack(list(_neighbours(known, asked)))
    actions = data.packed_actions(rows)
    space, fixed = data.action_space, []
    columns = zip(space.names("action"), space.categories, actions.T, strict=True)
    for name, choices, action in columns:
        taken, truth = action[~held_out], action[held_out]
        if np.ptp(taken) == 0 or np.ptp(truth) == 0:
            continue
        guesses = np.vstack([taken[neighbours], _linear_rule(known, taken, asked)])
        shares = np.unique(truth, return_counts=True)[1] / len(truth)
        if choices or len(shares) == 2:
            found = (guesses != truth).mean(1).min() < MISTAKES * (1 - shares @ shares)
        else:
            found = ((guesses - truth) ** 2).mean(1).min() < SQUARED_ERROR * truth.var()
        if found:
            fixed.append(name)
    return fixed


def _neighbours(known: np.ndarray, asked: np.ndarray) -> Iterator[np.ndarray]:
    """A known row close to each asked one: in all columns, then in each column alone."""
    yield ((known**2).sum(1) - 2 * asked @ known.T).argmin(1)
    for column, values in zip(known.T, asked.T, strict=True):
        order = column.argsort()
        yield order[np.searchsorted(column[order], values).clip(max=len(order) - 1)]


def _linear_rule(known: np.ndarray, taken: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """A linear controller that saturates, or for two values, one that switches."""
    known, asked = (np.column_stack([x, np.ones(len(x))]) for x in (known, asked))
    low, high = taken.min(), taken.max()
    free = (low < taken) & (taken < high)
    if free.any():
        return (asked @ np.linalg.lstsq(known[free], taken[free])[0]).clip(low, high)
    # Least squares on the rows near the boundary, repeated, converges on the widest margin.
    signs, near = np.where(taken == high, 1.0, -1.0), np.ones(len(taken), bool)
    for _ in range(15):
        weights = np.linalg.lstsq(known[near], signs[near])[0]
        near = signs * (known @ weights) < 1
        if not near.any():
            break
    return np.where(asked @ weights > 0, high, low)
