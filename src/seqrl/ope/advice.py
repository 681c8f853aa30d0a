"""What to do about a verdict: the trial that would confirm it, or the log that would settle it."""

import math

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import piece_outcomes, pieces
from seqrl.methods.world.logbook import FEWEST_STEPS

POWER = 1.645 + 0.842  # standard errors, for a test at 5% that finds a true gain four times in five
FEWEST_TRIALS = 5
LEAST_DITHER, MOST_DITHER = 0.2, 1.0  # in deviations of the logged action
MOST_LOGS = 100  # times the log's length; an estimate beyond that would be no more than a guess


def trial(data: Dataset, horizon: int, gain: float) -> tuple[int, str]:
    """The steps that a policy must run for its gain to stand out from the luck in the log."""
    starts, ends = pieces(data)
    count = max(FEWEST_TRIALS, (POWER * piece_outcomes(data, horizon).std() / gain) ** 2)
    lengths = ends - starts if data.continuing else np.minimum(data.lengths, horizon)
    steps = math.ceil(math.ceil(count) * lengths.mean())
    return steps, f"A trial of about {_in_words(data, steps, horizon)} would confirm it."


def _in_words(data: Dataset, steps: float, horizon: int) -> str:
    words = f"{_rounded(steps):,.0f} steps"
    if not data.continuing:
        episodes = steps / np.minimum(data.lengths, horizon).mean()
        return f"{_rounded(max(1, episodes)):,.0f} episodes ({words})"
    if not (data.reading.dated and data.reading.step):
        return words
    hours = steps * data.reading.step / 3600
    span, unit = (hours / 24, "days") if hours > 48 else (hours, "hours")
    return f"{words} ({_rounded(span):,g} {unit})"


def more_variety(
    data: Dataset,
    horizon: int,
    action: int,
    departure: float,
    variety: float = 0.0,
    shortfall: float = 1.0,
) -> str:
    """The policy's `departure` from the controller, and the controller's own `variety`, are in
    deviations of that `action`. The interval is `shortfall` times too wide."""
    space = data.action_space
    name, amount = space.names("action")[action], np.clip(departure, LEAST_DITHER, MOST_DITHER)
    # What a log tells of an action's effect grows with its steps, and with that action's variance.
    more = data.steps * (shortfall**2 - 1) * variety**2 / (variety**2 + amount**2)
    steps = np.clip(more, max(4 * FEWEST_STEPS, data.steps / 10), MOST_LOGS * data.steps)
    length = _in_words(data, float(steps), horizon)
    if space.categories[action]:
        share = round(float(amount) / 2, 1)
        return (
            f"Choose {name} at random on about {share:.0%} of the steps, for about {length}, and "
            "log the chance of each choice (--probability-column)."
        )
    size = amount * data.packed_actions(data.some_rows())[:, action].std()
    return (
        f"Add a random amount of about ±{_rounded(size):,g} to {name} at each step, if that is "
        f"safe, for about {length}, and log it too (--dither-column)."
    )


def _rounded(x: float) -> float:
    return float(f"{x:.2g}")
