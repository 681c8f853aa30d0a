"""How a policy's actions compare with logged ones, when it is shown the logged history."""

import numpy as np

from seqrl.data.dataset import Dataset, rows_of
from seqrl.data.holdout import pieces, provenance_of
from seqrl.data.sizes import MOST_TERMS, step_numbers, thinned, within_a_sample
from seqrl.policy.batch import distance, in_hindsight, replay, usual_action
from seqrl.policy.policy import Policy
from seqrl.policy.request import Commands, Request
from seqrl.records import Record

PIECES, STEPS = 32, 1000  # the most that are replayed, of each kind of data


class ActionError(Record):
    """Distances from the logged actions: for a continuous action the root mean square, in standard
    deviations of the data; for a discrete one the share that differ. Means over the actions."""

    data: str
    """"held out", "trained on", or "unknown" where the policy keeps no record of its data."""
    episodes: int
    """Or blocks of time, in a log that never ends."""
    policy: float
    """When asked for what each episode went on to achieve or, with no rewards, for its best."""
    usual_action: float
    previous_action: float
    linear_fit: float
    """Least squares on the observation, fitted to the whole of this file."""


class Fidelity(Record):
    action_errors: list[ActionError]
    deviation: float
    """The distance from the logged actions under the target that is being judged."""
    sensitivity: float | None
    """The distance between the actions for the data's worst and best return, if it takes one."""


def fidelity(policy: Policy, data: Dataset, request: Request) -> Fidelity:
    """`data` is aligned with the policy's task."""
    task, make_runtime = policy.task, policy.runtime_factory()
    accepted, (starts, ends) = make_runtime(1).inputs, pieces(data)
    seen, unseen = provenance_of(data, task.sketch)
    kinds = {"held out": unseen, "trained on": seen, "unknown": np.full(len(seen), not task.sketch)}
    samples = {kind: _some(np.flatnonzero(flags)) for kind, flags in kinds.items() if flags.any()}
    samples = samples or {"unknown": _some(np.arange(len(starts)))}
    spread = data.packed_actions(thinned(data.some_rows(), data.action_space.size)).std(0)

    def apart(a: np.ndarray, b: np.ndarray) -> float:
        return distance(data.action_space, spread, a, b)

    def acted(chosen: np.ndarray, commands: list[Commands]) -> np.ndarray:
        return replay(make_runtime, data, starts[chosen], lengths[chosen], commands)

    width = step_numbers(data.observation_space, data.action_space, frames=0)
    lengths = np.minimum(ends - starts, within_a_sample(STEPS, PIECES * width))
    errors: list[ActionError] = []
    for kind, chosen in reversed(samples.items()):
        rows = rows_of(starts[chosen], lengths[chosen])
        logged, own = (
            data.packed_actions(rows),
            in_hindsight(policy, accepted, data, starts[chosen], ends[chosen]),
        )
        baselines = {name: apart(x, logged) for name, x in _baselines(data, rows).items()}
        error = apart(acted(chosen, own), logged)
        errors.insert(0, ActionError(data=kind, episodes=len(chosen), policy=error, **baselines))

    def asked(wish: Request) -> np.ndarray:
        """On the first kind of data. With no goal given, each episode keeps its own."""
        commands = wish.commands(task, accepted)
        return acted(chosen, [x | commands for x in own])

    sensitivity = None
    if task.target_name in accepted and task.outcomes:
        span = task.outcome_range(task.horizon)
        sensitivity = apart(*(asked(request.replace(**{task.target_name: x})) for x in span))
    deviation = apart(asked(request), logged)
    return Fidelity(action_errors=errors, deviation=deviation, sensitivity=sensitivity)


def _some(indices: np.ndarray) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(PIECES, len(indices))).round().astype(int)]


def _baselines(data: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """[n, A] Each simple rule's guesses at `rows`."""
    space = data.action_space
    fitted = thinned(data.some_rows(), data.observation_space.size + space.size)
    known, asked = (data.packed_observations(x)[:, :MOST_TERMS] for x in (fitted, rows))
    centre, scale = known.mean(0), np.where(known.std(0), known.std(0), 1)
    known, asked = (
        np.column_stack([(x - centre) / scale, np.ones(len(x))]) for x in (known, asked)
    )
    solver, linear = np.linalg.pinv(known.T @ known, hermitian=True), []
    usual = usual_action(space, actions := data.packed_actions(fitted))
    for column, choices in zip(actions.T, space.categories, strict=True):
        if choices:
            values, codes = np.unique(column, return_inverse=True)
            sums = np.stack([np.bincount(codes, x) for x in known.T])
            linear.append(values[(asked @ (solver @ sums)).argmax(1)])
        else:
            linear.append(asked @ (solver @ (known.T @ column)))
    first = np.isin(rows, data.starts)[:, None]
    return {
        "usual_action": np.tile(usual, (len(rows), 1)),
        "previous_action": np.where(first, usual, data.packed_actions(np.maximum(rows - 1, 0))),
        "linear_fit": np.column_stack(linear),
    }
