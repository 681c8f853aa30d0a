"""Whether a difference is real (Agarwal et al., 2021).

Scores come as strata: for each dataset, one array with a score for each run. The bootstrap redraws
runs within each dataset, and never the datasets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit  # scipy.stats takes a second to import

TAIL, DRAWS = 0.975, 2000  # intervals are 95%

Strata = Sequence[Any]


class Interval(NamedTuple):
    """A figure has confidence bounds, unless it comes from one run and so has no spread."""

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
    return float(np.std(values, ddof=1)) / len(values) ** 0.5 if len(values) > 1 else None


def mean_interval(values: Any) -> Interval:
    """Return the mean with Student's t interval."""
    mean, error = float(np.mean(values)), standard_error(values)
    if error is None:
        return Interval(mean)
    margin = float(error * stdtrit(len(values) - 1, TAIL))
    return Interval(mean, mean - margin, mean + margin)


def interquartile_mean(strata: Strata) -> Interval:
    """Return the mean of the middle half of all runs."""
    from scipy.stats import trim_mean

    arrays, rng = [np.asarray(x, float) for x in strata], np.random.default_rng(0)
    value, fewest = float(trim_mean(np.hstack(arrays), 0.25)), min(map(len, arrays))
    if fewest < 2:
        return Interval(value)
    draws = np.hstack([rng.choice(x, (DRAWS, len(x))) for x in arrays])
    bounds = np.quantile(trim_mean(draws, 0.25, axis=1), [1 - TAIL, TAIL])
    # A bootstrap of few runs is too narrow, by about the factor that Student found for a mean.
    freedom = sum(len(x) - 1 for x in arrays)
    widening = stdtrit(freedom, TAIL) / ndtri(TAIL) * (fewest / (fewest - 1)) ** 0.5
    return Interval(value, *(value + widening * (bounds - value)).tolist())


def probability_of_beating(ours: Strata, theirs: Strata) -> Interval:
    """Return the chance that a run of ours beats one of theirs on a random dataset. Ties are half.

    The interval is Wilson's, with Mann and Whitney's variance. A bootstrap's would have no width
    whenever a few runs happen not to overlap.
    """
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(ours, theirs, strict=True)]
    value = float(np.mean([np.sign(a[:, None] - b).mean() for a, b in pairs]) + 1) / 2
    variances = [(len(a) + len(b) + 1) / (12 * len(a) * len(b)) for a, b in pairs]
    pull = 4 * ndtri(TAIL) ** 2 * np.mean(variances) / len(pairs)
    centre, margin = value + pull / 2, (pull * value * (1 - value) + pull**2 / 4) ** 0.5
    return Interval(
        value, *(float(np.clip((centre + x) / (1 + pull), 0, 1)) for x in (-margin, margin))
    )


def mean_difference(ours: Strata, theirs: Strata) -> Interval:
    """Compare the means over datasets by Welch's interval: few runs make a bootstrap's narrow."""
    value = float(np.mean([np.mean(x) for x in ours]) - np.mean([np.mean(x) for x in theirs]))
    parts = [(np.asarray(x), len(side)) for side in (ours, theirs) for x in side]
    if min(len(x) for x, _ in parts) < 2:
        return Interval(value)
    variances = np.array([x.var(ddof=1) / len(x) / count**2 for x, count in parts])
    if not variances.any():
        return Interval(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x, _ in parts]).sum()
    margin = float(stdtrit(freedom, TAIL) * variances.sum() ** 0.5)
    return Interval(value, value - margin, value + margin)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation."""
    return float(np.corrcoef([np.sign(x[:, None] - x).sum(1) for x in (first, second)])[0, 1])
