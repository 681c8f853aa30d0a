"""Quick regressions on a sample of a log, for questions that are asked before any training."""

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import step_numbers
from seqrl.data.spaces import Space

FEATURES = 128  # random ones, by which a rule may curve
MOST_NUMBERS = 300  # in a step; past this, a sample cannot tell a rule from chance


def is_narrow(data: Dataset) -> bool:
    """Whether these regressions can explain the actions of `data`."""
    seen = data.observation_space
    return not seen.media and step_numbers(seen, data.action_space) <= MOST_NUMBERS


def encoded(space: Space, packed: np.ndarray) -> list[np.ndarray]:
    """For each element [n, ·]: its standardised value, or a flag for each of its categories."""
    return [
        (x[:, None] == low + np.arange(count)) * 1.0 if count else standardised(x[:, None])
        for x, low, count in zip(packed.T, space.low, space.categories, strict=True)
    ]


def states_at(data: Dataset, rows: np.ndarray) -> np.ndarray:
    columns = encoded(data.observation_space, data.packed_observations(rows))
    return np.hstack([np.zeros((len(rows), 0)), *columns])


def standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / np.where(np.ptp(x, axis=0) > 0, x.std(0), np.inf)


def expanded(x: np.ndarray) -> np.ndarray:
    """A constant, the columns of `x`, and fixed random ReLU features of them."""
    rng, size = np.random.default_rng(0), x.shape[1]
    curves = x @ rng.normal(0, max(size, 1) ** -0.5, (size, FEATURES)) + rng.normal(size=FEATURES)
    return np.hstack([np.ones((len(x), 1)), x, curves.clip(min=0)])


def fitted(y: np.ndarray, x: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """The weights of least squares. `ridge` is the penalty for each row."""
    gram = x.T @ x + ridge * len(x) * np.eye(x.shape[1])
    return np.linalg.pinv(gram, rtol=1e-9, hermitian=True) @ (x.T @ y)


def residuals(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return y - x @ fitted(y, x)


def held_out_errors(y: np.ndarray, x: np.ndarray, folds: np.ndarray, ridge: float) -> np.ndarray:
    """The residuals of each fold's rows, under a fit to all of the others."""
    errors = y.copy()
    for held in (folds == i for i in np.unique(folds)):
        errors[held] -= x[held] @ fitted(y[~held], x[~held], ridge)
    return errors
