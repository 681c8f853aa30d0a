"""From rows that lie end to end to a dataset. Every format comes through here."""

from typing import Any

import numpy as np

from seqrl.data.boundaries import (
    Episodes,
    Evidence,
    ends_of,
    find_breaks,
    find_episodes,
    find_terminated,
)
from seqrl.data.chunking import flags_at
from seqrl.data.dataset import Dataset
from seqrl.data.formats.evidence import (
    combined_ids,
    gather_flags,
    interleaved_order,
    jumps_after,
    resetting_rows,
    settle_late_flags,
)
from seqrl.data.formats.members import OPTIONAL, Fields, gives_away
from seqrl.data.formats.source import Source
from seqrl.data.probabilities import logged_probabilities
from seqrl.data.spaces import Space
from seqrl.data.storage import gather
from seqrl.data.trees import Tree, dotted, mapped, nest, walk
from seqrl.errors import SeqrlError

SEEN = ("observations", "legal_actions")  # these may have a row for each episode's end too
CHANCES = ("probabilities", "log_probabilities")
CHOSEN = ("actions", *CHANCES, "dither")
BY_ROW = (*SEEN, *CHOSEN, "next_observations", "rewards", "ids", "streams", "counters")


def length(tree: Tree) -> int:
    """The number of rows in the first array of `tree`."""
    return int((*next(walk(tree))[1].shape, 0)[0])


def row_fields(fields: Fields, rows: int) -> Fields:
    """Those with a row for each step. An optional key of another shape means something else."""

    def fits(field: str) -> bool:
        shape = fields[field].shape
        return shape[:1] == (rows,) and (field in CHOSEN or np.prod(shape) == rows)

    return {x: fields[x] for x in BY_ROW if x in fields and (x not in OPTIONAL or fits(x))}


def split_rows(
    source: Source, fields: Fields, evidence: Evidence | None = None, **declared: Any
) -> Dataset:
    """`declared` holds the spaces and the horizon, for `Dataset.from_arrays`."""
    rows, options = length(fields["actions"]), source.options
    if not rows:
        raise SeqrlError("It holds no steps. Give a dataset with at least one episode.")
    arrays = source.load_all(row_fields(fields, rows))
    evidence = evidence or gather_flags(source, fields, rows)
    arrays["final_observations"] = fields.get("final_observations")
    if "action_space" not in declared:
        arrays = _tidied(source, arrays)
    finals, listed = arrays.pop("final_observations"), evidence.ids is not None
    _check_lengths({x: arrays[x] for x in arrays if x not in SEEN}, rows)
    rewards = arrays.get("rewards")
    if rewards is not None and (not isinstance(rewards, np.ndarray) or rewards.size != rows):
        raise SeqrlError(f"rewards has shape {np.shape(rewards)}. Give one number a step.")
    evidence.actions = [x for _, x in walk(arrays["actions"]) if x.dtype.kind in "biuf"]
    if not evidence.only_ids:
        arrays = _complete(source, arrays, evidence)
    evidence.rewards = rewards = arrays.get("rewards")
    episodes = find_episodes(evidence, options)
    if episodes is None:
        raise SeqrlError(
            "Nothing marks where episodes end. Store terminations and truncations, or "
            "episode_lengths, or say that the task never ends with --continuing (continuing=True)."
        )
    starts, ends = ends_of(episodes.last)
    unfinished = np.zeros(len(ends), bool) if listed else None
    terminated, notes = find_terminated(evidence, episodes, rewards, unfinished, options)
    source.note(*episodes.notes, *notes)
    lengths = ends - starts - episodes.final[ends - 1]
    steps, found = _steps(arrays, episodes)
    if found is not None or finals is None or length(finals) != len(ends):
        finals = found
    unbroken = evidence.breaks is not None and not evidence.breaks[ends - 1].any()
    if unbroken and jumps_after(_pairs(arrays)[0], ends - 1):
        finals = None  # the environment had reset itself, so these are first observations
    if not lengths.all():
        source.note(f"Episodes with no steps are left out: {(lengths == 0).sum():,}.")
    kept = lengths > 0
    lasts, terminated = np.cumsum(lengths[kept]) - 1, terminated[kept]
    truncations = flags_at(lasts[~terminated], lengths.sum())
    if evidence.ids is None and evidence.flags.keys() - {"beginnings"}:
        truncations[-1:] &= evidence.flagged()[-1]  # so that an unflagged rest is noted
    return Dataset.from_arrays(
        observations=steps["observations"],
        actions=steps["actions"],
        rewards=steps.get("rewards"),
        terminations=flags_at(lasts[terminated], lengths.sum()),
        truncations=truncations,
        final_observations=mapped(lambda x: x[kept], finals),
        legal_actions=_side_by_side(steps.get("legal_actions")),
        probabilities=_probabilities(source, steps, declared.get("action_space")),
        dither=steps.get("dither"),
        continuing=options.continuing,
        missing=options.missing,
        sentinels=options.sentinels,
        **declared,
    )


def without_batch_axis(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array


def _tidied(source: Source, arrays: Fields) -> Fields:
    """Without the axis of a batch of one, and without parts that give the step away."""
    if all(without_batch_axis(x) is not x for _, x in walk(arrays["actions"])):
        arrays = {k: mapped(without_batch_axis, x) for k, x in arrays.items()}
    parts = dict(walk(arrays["observations"]))
    copies = {x: what for x in parts if len(parts) > 1 and (what := gives_away(x, parts, arrays))}
    for path, what in copies.items():
        source.note(f"observations.{dotted(*path)} is left out, as it is {what}.")
    for field in ("observations", "next_observations", "final_observations") if copies else ():
        if arrays.get(field) is not None:
            arrays[field] = nest({k: x for k, x in walk(arrays[field]) if k not in copies})
    return arrays


def _check_lengths(arrays: Fields, rows: int) -> None:
    for path, array in walk(arrays):
        if length(array) != rows:
            raise SeqrlError(
                f"The arrays differ in length: {dotted(*path)} has {length(array)} "
                f"rows, and there are {rows} actions. Give each one row a step."
            )


def _complete(source: Source, arrays: Fields, evidence: Evidence) -> Fields:
    """Add ids, counters and breaks to `evidence`. Returns the arrays with their rows in order."""
    listed = [] if evidence.ids is None else [evidence.ids]
    if keys := [arrays.pop(x) for x in ("streams", "ids") if x in arrays]:
        evidence.ids = combined_ids([*listed, *keys])
    if "counters" in arrays and arrays["counters"].dtype.kind in "iuf":
        evidence.counter = arrays.pop("counters").reshape(-1)

    def follows(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        now, then = (x[0] for x in _pairs(arrays))
        return np.isclose(then[before], now[after]).reshape(len(before), -1).all(1)

    def keep(rows: np.ndarray) -> Fields:
        _check_lengths(arrays, evidence.rows)
        evidence.ids = None if evidence.ids is None else evidence.ids[rows]
        evidence.flags = {kind: x[rows] for kind, x in evidence.flags.items()}
        evidence.counter = None if evidence.counter is None else evidence.counter[rows]
        evidence.rows, locate = len(rows), evidence.locate
        evidence.locate = lambda row: locate(rows[row])
        kept = _taken(arrays, rows)
        evidence.actions = [x for _, x in walk(kept["actions"]) if x.dtype.kind in "biuf"]
        return kept

    def seen() -> list[np.ndarray]:
        return [x for _, x in walk(arrays["observations"])]

    known, episodic = follows if _pairs(arrays)[0] else None, not source.options.continuing
    if (order := interleaved_order(evidence, known)) is not None:
        arrays = keep(order)
        source.note("The rows of several episodes take turns, and are put together by their id.")
    resets = resetting_rows(evidence, seen(), arrays.get("rewards"), known) if episodic else None
    if resets is not None and not source.options.reward_next_row:
        arrays = keep(np.delete(np.arange(evidence.rows), resets))
        source.note(f"{len(resets):,} rows only reset the environment, and are no steps.")
    if (pairs := _pairs(arrays))[0]:
        evidence.breaks = find_breaks(*pairs)
        if not evidence.flags and (vanished := _vanished(*pairs)).any():
            evidence.add("terminations", "next_observations", vanished)
        if evidence.ids is not None:
            # A shuffle would also scatter the flags among the rows of one id.
            same = evidence.ids[1:] == evidence.ids[:-1]
            evidence.ordered = bool(listed) and not (evidence.flagged()[:-1] & same).any()
        elif not evidence.flags and not evidence.breaks.any():
            evidence.ids = np.zeros(evidence.rows, bool)  # one unbroken episode
    if episodic:
        settle_late_flags(source, evidence, seen())
    return arrays


def _vanished(now: list[np.ndarray], then: list[np.ndarray]) -> np.ndarray:
    """[N] The steps with no next observation, as some loops mark a termination by None."""
    blank = [np.isnan(x.reshape(len(x), -1)[:, 0]) for x in (now[0], then[0])]
    rows = np.flatnonzero(blank[1] & ~np.append(blank[0][1:], False))
    return flags_at(rows[np.isnan(then[0][rows]).all(tuple(range(1, then[0].ndim)))], len(now[0]))


def _pairs(arrays: Fields) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The numeric parts of the observations whose next value is logged, and those values."""
    now, then = (dict(walk(arrays.get(x, ()))) for x in ("observations", "next_observations"))
    paths = [x for x in now if x in then and now[x].shape == then[x].shape]
    paths = [x for x in paths if now[x].dtype.kind in "biuf"]
    return [now[x] for x in paths], [then[x] for x in paths]


def _steps(arrays: Fields, episodes: Episodes) -> tuple[Fields, Tree | None]:
    """The arrays with one row a step, and [E] the final observations if all are known."""
    last, final, observations = episodes.last, episodes.final, arrays["observations"]
    rows, lasts, finals = len(last), np.flatnonzero(last), None
    seen = {x: arrays[x] for x in SEEN if x in arrays}
    after = dict(walk(arrays.get("next_observations", ())))
    if length(observations) in (rows + len(lasts), rows + 1):
        each = length(observations) == rows + len(lasts)
        _check_lengths({"observations": observations}, length(observations))
        places = np.arange(rows) + (np.cumsum(last) - last) * each
        finals = _taken(observations, places[lasts] + 1) if each else None
        seen = {k: x if length(x) == rows else _taken(x, places) for k, x in seen.items()}
    elif all(path in after for path, _ in walk(observations)):
        finals = nest({path: after[path][lasts] for path, _ in walk(observations)})
    _check_lengths(seen, rows)
    if not final.any():
        return arrays | seen, finals
    own = _taken(seen["observations"], lasts)
    if finals is not None:
        for (_, ours), (_, theirs) in zip(walk(own), walk(finals), strict=True):
            ours[~final[lasts]] = theirs[~final[lasts]]
    places = np.flatnonzero(~final)
    steps = _taken(seen, places)
    for field in arrays.keys() & {*CHOSEN, "rewards"}:
        late = episodes.late_rewards if field == "rewards" else episodes.late_actions
        steps[field] = _taken(arrays[field], places + late)
    logged, actions = arrays["actions"], steps["actions"]
    # An array that holds NaN is of floats, even if its other values are categories.
    single = isinstance(logged, np.ndarray) and logged.size == rows
    if single and np.isnan(logged).any() and (actions == np.floor(actions)).all():
        steps["actions"] = actions.astype(np.int64)
    return steps, own if finals is not None or final[lasts].all() else None


def _taken(tree: Tree, rows: np.ndarray) -> Tree:
    return mapped(lambda x: gather(x, rows), tree)


def _side_by_side(masks: Tree | None) -> np.ndarray | None:
    if masks is None or isinstance(masks, np.ndarray):
        return masks
    return np.hstack([x.reshape(len(x), -1) for _, x in walk(masks)])


def _probabilities(source: Source, steps: Fields, space: Space | None) -> np.ndarray | None:
    actions, chosen = steps["actions"], None
    single = isinstance(actions, np.ndarray) and actions.size == len(actions)
    if single and (space.leaves[0].categorical if space else actions.dtype.kind in "biu"):
        chosen = actions.reshape(-1).astype(np.int64) - int(space.low[0] if space else 0)
    logged = [x for x in ("log_probabilities", "probabilities") if x in steps]
    for field in logged:
        found = logged_probabilities(steps[field], field == "log_probabilities", chosen)
        if found is not None:
            return found
    if logged:
        source.note("The logged probabilities are left out: they are not those of the actions.")
    return None
