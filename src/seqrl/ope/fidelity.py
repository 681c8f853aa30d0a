"""How a policy's actions compare with logged ones, when it is shown the logged history."""

from functools import partial

import numpy as np

from seqrl.data.chunking import rows_of
from seqrl.data.dataset import Dataset
from seqrl.data.holdout import pieces, provenance_of
from seqrl.data.sizes import MOST_TERMS, step_numbers, thinned, within_a_sample
from seqrl.policy.policy import Policy
from seqrl.policy.replay import distance, hindsight_commands, replay, usual_action
from seqrl.policy.request import Request
from seqrl.records import Record

PIECES, STEPS = 32, 300  # the most that are replayed, of each kind of data


class ActionError(Record):
    """Each error is a mean over the actions. A continuous one counts its root mean square, in
    standard deviations of the data, and a discrete one the share that differ from the log."""

    data: str
    """It is "held out", "trained on", or "unknown" if the policy has no record of its data."""
    episodes: int
    """In a log that never ends, these are blocks of time."""
    policy: float
    """The policy is asked for what each episode achieved or, with no rewards, for its best."""
    usual_action: float
    previous_action: float
    linear_fit: float
    """The fit is by least squares on the observation, over the whole of this file."""


class Fidelity(Record):
    action_errors: list[ActionError]
    deviation: float
    """This is the distance from the logged actions under the target that is being judged."""
    sensitivity: float | None
    """The actions for the data's worst and best return are this far apart, if it takes one."""


def fidelity(policy: Policy, data: Dataset, request: Request) -> Fidelity:
    """`data` is aligned with the policy's task."""
    task, (starts, ends) = policy.task, pieces(data)
    spread = data.packed_actions(thinned(data.some_rows(), data.action_space.size)).std(0)
    between = partial(distance, data.action_space, spread)
    width = step_numbers(data.observation_space, data.action_space, frames=0)
    lengths = np.minimum(ends - starts, within_a_sample(STEPS, PIECES * width))
    errors: list[ActionError] = []
    for kind, sample in reversed(_samples(data, task.sketch).items()):
        rows = rows_of(starts[sample], lengths[sample])
        logged = data.packed_actions(rows)
        hindsight = hindsight_commands(policy, data, starts[sample], ends[sample])
        replayed = replay(policy, data, starts[sample], lengths[sample], hindsight)
        actions = {"policy": replayed, **_baselines(data, rows)}
        distances = {name: between(x, logged) for name, x in actions.items()}
        errors.insert(0, ActionError(data=kind, episodes=len(sample), **distances))

    requests = [request]
    if task.target_name in policy.accepts and task.outcomes:
        requests += [
            request.replace(**{task.target_name: x}) for x in task.outcome_range(task.horizon)
        ]
    # On the first kind of data, all in one batch. With no goal given, each episode keeps its own.
    commands = [own | asked for asked in map(policy.commands, requests) for own in hindsight]
    firsts, counts = (np.tile(x[sample], len(requests)) for x in (starts, lengths))
    judged, *extremes = np.split(replay(policy, data, firsts, counts, commands), len(requests))
    deviation, sensitivity = between(judged, logged), between(*extremes) if extremes else None
    return Fidelity(action_errors=errors, deviation=deviation, sensitivity=sensitivity)


def _samples(data: Dataset, sketch: str) -> dict[str, np.ndarray]:
    """Pick evenly among the pieces of each kind of data that there is."""
    trained_on, held_out = provenance_of(data, sketch)
    kinds = {"held out": held_out, "trained on": trained_on}
    found = {kind: np.flatnonzero(flags) for kind, flags in kinds.items() if flags.any()}
    return {
        kind: x[np.linspace(0, len(x) - 1, min(PIECES, len(x))).round().astype(int)]
        for kind, x in (found or {"unknown": np.arange(len(held_out))}).items()
    }


def _baselines(data: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return [n, A] each simple rule's predictions at `rows`."""
    space = data.action_space
    fitted = thinned(data.some_rows(), data.observation_space.size + space.size)
    known, queried = (data.packed_observations(x)[:, :MOST_TERMS] for x in (fitted, rows))
    centre, scale = known.mean(0), np.where(known.std(0), known.std(0), 1)
    known, queried = (
        np.column_stack([(x - centre) / scale, np.ones(len(x))]) for x in (known, queried)
    )
    solver, linear = np.linalg.pinv(known.T @ known, hermitian=True), []
    usual = usual_action(space, actions := data.packed_actions(fitted))
    for column, choices in zip(actions.T, space.categories, strict=True):
        if choices:
            values, codes = np.unique(column, return_inverse=True)
            sums = np.stack([np.bincount(codes, x) for x in known.T])
            linear.append(values[(queried @ (solver @ sums)).argmax(1)])
        else:
            linear.append(queried @ (solver @ (known.T @ column)))
    first = np.isin(rows, data.starts)[:, None]
    return {
        "usual_action": np.tile(usual, (len(rows), 1)),
        "previous_action": np.where(first, usual, data.packed_actions(np.maximum(rows - 1, 0))),
        "linear_fit": np.column_stack(linear),
    }
