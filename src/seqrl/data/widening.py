"""What a policy knows of its task after more data: all that it knew before, and the new."""

import numpy as np

from seqrl.data.reading import Reading
from seqrl.data.rereading import same_rewards
from seqrl.data.task import Task


def widened(old: Task, new: Task) -> Task:
    """`new`, whose ranges, horizon and returns now cover those of `old`."""
    low = np.minimum(old.observations.min, new.observations.min)
    high = np.maximum(old.observations.max, new.observations.max)
    longer = new if new.horizon > old.horizon else old
    task = new.replace(
        observations=new.observations.replace(min=low.tolist(), max=high.tolist()),
        horizon=longer.horizon,
        time_limited=old.time_limited or longer.time_limited,
        reading=later_reading(old.reading, new.reading),
    )
    if not (old.outcomes and same_rewards(old.reading, new.reading)):
        return task  # returns of another reward say nothing of these
    if not new.outcomes:
        kept = ("has_rewards", "best_returns", "outcomes", "mean_outcome")
        return task.replace(**{name: getattr(old, name) for name in kept})
    before, outcomes = (_stretch(x, task.horizon) * np.array(x.outcomes) for x in (old, new))
    # The percentiles between describe the new data, and the ends bound the targets.
    outcomes[:2] = np.minimum(before, outcomes)[:2]
    outcomes[-2:] = np.maximum(before, outcomes)[-2:]
    return task.replace(
        best_returns=_best_returns(old, new),
        outcomes=outcomes.tolist(),
        mean_outcome=new.mean_outcome and _stretch(new, task.horizon) * new.mean_outcome,
    )


def later_reading(old: Reading, new: Reading) -> Reading:
    """The latest table's, with whatever only the earlier one stated."""
    clock = new if new.step else old
    return Reading(
        options=new.options if new.options.keys() - {"continuing"} else old.options or new.options,
        step=clock.step,
        dated=clock.dated,
        units=old.units | new.units,
    )


def _stretch(task: Task, horizon: int) -> float:
    """From a task's returns to those of episodes that may last `horizon`."""
    return horizon / task.horizon if task.time_limited and not task.continuing else 1.0


def _best_returns(old: Task, new: Task) -> dict[int, float]:
    if not (old.best_returns and new.best_returns):
        return old.best_returns or new.best_returns
    # Episodes that the clock cut shorter than before are no evidence of a longer one's return.
    cut = new.time_limited and new.horizon < old.horizon
    return {
        x: old.best_return(x)
        if cut and x > new.horizon
        else max(old.best_return(x), new.best_return(x))
        for x in sorted({*old.best_returns, *new.best_returns})
    }
