"""Whether a difference is real (Agarwal et al., 2021).

Scores come as strata: for each dataset, one array with a score for each run. The bootstrap redraws
runs within each dataset, and never the datasets.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

DRAWS = 2000

Strata = Sequence[Any]


class Interval(NamedTuple):
    """A figure with its confidence bounds, which are None where one run gives no spread."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def text(self, digits: str = ".1f") -> str:
        bounds = "" if self.low is None else f" [{self.low:{digits}}, {self.high:{digits}}]"
        return f"{self.value:{digits}}{bounds}"


def standard_error(values: Any) -> float | None:
    return float(stats.sem(values)) if len(values) > 1 else None


def mean_interval(values: Any, level: float = 0.95) -> Interval:
    """Student's."""
    mean, error = float(np.mean(values)), standard_error(values)
    if error is None:
        return Interval(mean)
    margin = float(error * stats.t.ppf((1 + level) / 2, len(values) - 1))
    return Interval(mean, mean - margin, mean + margin)


def interquartile_mean(strata: Strata, level: float = 0.95) -> Interval:
    """The mean of the middle half of all runs."""
    return _bootstrap(lambda *x: stats.trim_mean(np.hstack(x), 0.25, axis=1), strata, level)


def probability_of_beating(ours: Strata, theirs: Strata, level: float = 0.95) -> Interval:
    """That one run of ours scores above one of theirs on a random dataset. A tie counts half."""

    def chance(*both: np.ndarray) -> np.ndarray:
        pairs = zip(both[: len(ours)], both[len(ours) :], strict=True)
        signs = [np.sign(a[:, :, None] - b[:, None]).mean((1, 2)) for a, b in pairs]
        return (np.mean(signs, 0) + 1) / 2

    return _bootstrap(chance, [*ours, *theirs], level)


def mean_difference(ours: Strata, theirs: Strata, level: float = 0.95) -> Interval:
    """Of the means over datasets. The interval is Welch's: few runs make a bootstrap's narrow."""
    value = float(np.mean([np.mean(x) for x in ours]) - np.mean([np.mean(x) for x in theirs]))
    parts = [(np.asarray(x), len(side)) for side in (ours, theirs) for x in side]
    if min(len(x) for x, _ in parts) < 2:
        return Interval(value)
    variances = np.array([x.var(ddof=1) / len(x) / count**2 for x, count in parts])
    if not variances.any():
        return Interval(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x, _ in parts]).sum()
    margin = float(stats.t.ppf((1 + level) / 2, freedom) * variances.sum() ** 0.5)
    return Interval(value, value - margin, value + margin)


def _bootstrap(statistic: Callable[..., np.ndarray], strata: Strata, level: float) -> Interval:
    """`statistic` maps an array [draws, runs] for each stratum to [draws]."""
    arrays, rng = [np.asarray(x, float) for x in strata], np.random.default_rng(0)
    value = float(statistic(*(x[None] for x in arrays))[0])
    if min(map(len, arrays)) < 2:
        return Interval(value)
    draws = statistic(*(rng.choice(x, (DRAWS, len(x))) for x in arrays))
    return Interval(value, *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist())
