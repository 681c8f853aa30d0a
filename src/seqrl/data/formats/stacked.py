"""Arrays with two leading axes: (episodes, steps), or a vector environment's (steps, envs).

A flat log of matrices can have the same shapes, so the values decide.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.boundaries import KINDS
from seqrl.data.fields import plain
from seqrl.data.formats.members import Fields, is_certain
from seqrl.data.formats.source import Source
from seqrl.data.trees import Tree, mapped, nest, walk
from seqrl.errors import SeqrlError

OBSERVED = ("observations", "next_observations")
SAMPLE = 64  # places along each axis that are looked at
ENDING = ("terminations", "truncations", "dones", "endings")
SMOOTHER = 0.7  # how much nearer than other rows its neighbours must be, for an axis to be time
MOST_EPISODES = 10  # for each step of one, where nothing but the shape speaks for episodes


def unstacked(source: Source, fields: Fields, listed: bool = False) -> list[Fields] | None:
    """The fields of each episode or environment, or None for a flat log.

    `listed` says that the arrays are one of several files, and so most likely one episode.
    """
    actions, observations = ([x for _, x in walk(fields[k])] for k in ("actions", "observations"))
    first, second = [*actions[0].shape, 0, 0][:2]
    fitting = {(first, second), (first, second + 1), (first + 1, second)}
    if second < 2 or not first or any(x.shape[:2] not in fitting for x in actions + observations):
        return None
    numbers = {
        path: x
        for path, x in walk(fields)
        if path[0] == "rewards" or (path[0] in KINDS and is_certain(*map(str, path)))
    }
    by_step = any(_has_cells(x, first, second) for x in numbers.values())
    by_row = {k[0] for k, x in numbers.items() if x.shape in ((first,), (first, 1))}
    if not by_step and ("rewards" in by_row or all(len(x.shape) == 2 for x in observations)):
        return None
    fields |= source.load_all(fields)
    flagged = _flagged(fields, first, second)
    axis = _axis(fields, flagged)
    likely = first <= MOST_EPISODES * second
    if not by_step and axis != 1 and (axis == 0 or by_row or listed or not likely):
        return None
    if axis is None and (flagged.any() or not likely):
        raise SeqrlError(
            f"Its arrays have the leading shape ({first}, {second}), and nothing shows which axis "
            "is time. Put time on the second axis, and add episode_lengths with the number of "
            "steps for each place on the first."
        )
    if axis == 0:
        if by_row:
            return None  # several agents in one environment
        fields = mapped(lambda x: x.swapaxes(0, 1) if x.ndim > 1 else x, fields)
        first, second, flagged = second, first, flagged.T
    fields, flagged = _padded_behind(fields, flagged)
    lengths = _lengths(fields, flagged)
    layout = "steps, environments" if axis == 0 else "episodes, steps"
    source.note(f"The arrays are read as ({layout}, ...).")
    if padding := (second - lengths).sum():
        source.note(f"{padding:,} rows after the ends of episodes are no steps.")
    arrays = {k: x for k, x in walk(fields) if x.shape[:1] == (first,) and k[0] != "lengths"}

    def part(array: np.ndarray, row: int) -> np.ndarray:
        if array.ndim < 2 or array.shape[1] not in (second, second + 1):
            return array[row, ...]
        return array[row, : lengths[row] + array.shape[1] - second]

    return [nest({path: part(x, row) for path, x in arrays.items()}) for row in range(first)]


def time_axis(fields: Mapping[str, Tree]) -> int | None:
    """The axis along which observations follow from each other, if they show one."""
    now = _sampled(fields["observations"])
    then = _sampled(fields["next_observations"]) if "next_observations" in fields else None
    if then is not None and then.shape == now.shape:
        pairs = (then[:-1], now[1:]), (then[:, :-1], now[:, 1:])
        shares = [np.isclose(x, y).all(-1).mean() if x.size else 0 for x, y in pairs]
        if abs(shares[0] - shares[1]) > 0.25:
            return int(np.argmax(shares))
    spread = now.std((0, 1))
    now = now / np.where(spread > 0, spread, 1)
    ratios = [_roughness(now), _roughness(now.swapaxes(0, 1))]
    return int(np.argmin(ratios)) if min(ratios) < SMOOTHER * min(1, max(ratios)) else None


def _sampled(tree: Tree) -> np.ndarray:
    """[A, B, S] A corner of the numbers in `tree`."""
    corners = [x[:SAMPLE, :SAMPLE] for _, x in walk(tree) if x.dtype.kind in "biuf"]
    if not corners:
        return np.zeros((1, 1, 1))
    rows = [x.reshape(*x.shape[:2], -1) for x in corners]
    thinned = [x[..., :: 1 + x.shape[2] // SAMPLE].astype(float) for x in rows]
    return np.nan_to_num(np.concatenate(thinned, -1), posinf=0, neginf=0)


def _roughness(values: np.ndarray) -> float:
    """How far neighbours along the first axis are apart, against rows further off.

    That is near 1 where the order means nothing, however alike the episodes are.
    """
    lags = range(2, min(len(values) - 1, 9))
    if not lags or values.size < SAMPLE:
        return 1
    far = np.mean([abs(values[lag:] - values[:-lag]).mean() for lag in lags])
    return float(abs(values[1:] - values[:-1]).mean() / far) if far else 1


def _has_cells(array: np.ndarray, first: int, second: int) -> bool:
    return array.shape in ((first, second), (first, second, 1))


def _flagged(fields: Fields, first: int, second: int) -> np.ndarray:
    """[A, B] The steps that carry an end flag."""
    flagged = np.zeros((first, second), bool)
    for kind in (*ENDING, "continues"):
        for flags in fields.get(kind, {}).values():
            if _has_cells(flags, first, second):
                flagged |= flags.reshape(first, second) == (kind != "continues")
    return flagged


def _axis(fields: Fields, flagged: np.ndarray) -> int | None:
    """Which axis is time."""
    shape = next(walk(fields["observations"]))[1].shape[:2]
    if shape != flagged.shape:
        return int(shape[1] > flagged.shape[1])
    lengths = fields.get("lengths")
    if lengths is not None and lengths.size == shape[0] and lengths.max() <= shape[1]:
        return 1
    if (axis := time_axis(fields)) is not None or not flagged.any():
        return axis
    if flagged[flagged.any(1)].all():  # all environments end at once
        return None if flagged.all() else 0
    return 1 if flagged[:, flagged.any(0)].all() or _ends_once(fields, flagged) else None


def _ends_once(fields: Fields, flagged: np.ndarray) -> bool:
    """Whether nothing but padding follows the first flag of each episode."""

    def padded(row: np.integer, end: np.integer) -> bool:
        if flagged[row, end:].all():
            return True
        # The row after the end may hold the final observation.
        rests = [x[row, end + 2 :] for _, x in walk(fields["observations"])]
        actions = [x[row, end:] for _, x in walk(fields["actions"])]
        return all(_constant(x) for x in rests) and all(
            _constant(x) or _constant(x[1:].reshape(-1)) for x in actions
        )

    return all(padded(row, flagged[row].argmax()) for row in np.flatnonzero(flagged.any(1)))


def _constant(rows: np.ndarray) -> bool:
    return bool(((rows == rows[:1]) | (rows != rows)).all())


def _padded_behind(fields: Fields, flagged: np.ndarray) -> tuple[Fields, np.ndarray]:
    """With a `valid` that is true for steps, and with any padding in front moved to the end."""
    episodes, steps = flagged.shape
    if "valid" in fields and _has_cells(fields["valid"], episodes, steps):
        real = fields["valid"].reshape(episodes, steps) != 0
        full, empty = real.all(1).any(), (~real).all(1).any()
        if not full and (empty or not (real[:, 0].any() or real[:, -1].all())):
            fields = fields | {"valid": ~real}  # it marks the padding
    masks = (x for _, x in walk((fields.get("valid", ()), fields.get("continues", ()))))
    for real in (x.reshape(episodes, steps) != 0 for x in masks if _has_cells(x, episodes, steps)):
        shifts = real.argmax(1)
        if shifts.max() > 1 and (real == (np.arange(steps) >= shifts[:, None])).all():

            def moved(array: np.ndarray, shifts: np.ndarray = shifts) -> np.ndarray:
                if array.shape[:2] not in ((episodes, steps), (episodes, steps + 1)):
                    return array
                return np.stack([np.roll(x, -n, 0) for x, n in zip(array, shifts, strict=True)])

            return mapped(moved, fields), moved(flagged)
    return fields, flagged


def _lengths(fields: Fields, flagged: np.ndarray) -> np.ndarray:
    """[E] The steps before the padding. A mask of those steps is taken out of `fields`."""
    episodes, steps = flagged.shape
    lengths, masks = _unpadded(fields, episodes, steps), fields.get("continues", {})
    others = _flagged({x: fields[x] for x in ENDING if x in fields}, episodes, steps)
    ends = np.where(others.any(1), others.argmax(1) + 1, lengths)
    for name, mask in [*masks.items(), *(("", fields[x]) for x in fields.keys() & {"valid"})]:
        if "discount" not in plain(name) and _has_cells(mask, episodes, steps):
            real = mask.reshape(episodes, steps) != 0
            counts = real.sum(1)
            # A `mask` that is zero on the last step of each episode is an end flag instead.
            flag = name and (counts == ends - 1)[counts < steps].all()
            if not flag and (real == (np.arange(steps) < counts[:, None])).all():
                lengths, flagged = counts, others
                masks.pop(name, None)
    if "lengths" in fields and fields["lengths"].size == episodes:
        lengths = fields["lengths"].reshape(-1).astype(int)
        if not 0 <= lengths.min() <= lengths.max() <= steps:
            raise SeqrlError(
                f"Its lengths must lie between 0 and {steps}, the steps in its arrays."
            )
    elif flagged.any() and _ends_once(fields, flagged):
        lengths = np.where(flagged.any(1), flagged.argmax(1) + 1, lengths)
    return lengths


def _unpadded(fields: Fields, episodes: int, steps: int) -> np.ndarray:
    """[E] The steps before the rows at the end that hold only zeros, NaN or another filler."""
    first = next(walk(fields["observations"]))[1]
    lasts, fillers = first[:, -1].reshape(episodes, -1), [0]
    if first.dtype.kind == "f" and lasts.shape[1] > 1 and (np.nan_to_num(first[:, 0]) % 1).any():
        # Among fractions, a whole observation of -1 or -999 is none.
        even = (lasts == lasts[:, :1]).all(1) & (lasts[:, 0] == np.floor(lasts[:, 0]))
        fillers += np.unique(lasts[even & (lasts[:, 0] < 0), 0])[:1].tolist()

    def filled(array: np.ndarray) -> np.ndarray:
        cells = (~np.isin(x, fillers) & (x == x) for x in array)
        used: Any = np.array([x.reshape(len(x), -1).any(1) for x in cells])
        return np.where(used.any(1), steps - used[:, ::-1].argmax(1), 0)

    arrays = [x for _, x in walk(fields["observations"]) if x.dtype.kind in "biuf"]
    states = all(x.ndim == 2 and x.dtype.kind != "f" for x in arrays)
    for _, array in walk((fields["actions"], fields.get("rewards", ()))):
        # Categories may be padded with −1.
        if array.shape[:2] == (episodes, steps) and (states or array.dtype.kind == "f"):
            arrays.append(array)
    lengths = np.max([filled(x) for x in arrays], axis=0)
    # Zero is also a state like any other, so only many of them are padding.
    padded = 2 * (lengths < steps - 1).sum() > episodes if states else lengths.any()
    return lengths if padded else np.full(episodes, steps)
