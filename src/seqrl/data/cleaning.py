"""Missing values and sentinels in the arrays that a dataset is made from."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from seqrl.data import sentinels as codes
from seqrl.data.chunking import chunks, flags_at
from seqrl.data.leaves import LARGEST_VALUE, Leaf
from seqrl.data.missing import Gaps, Rules, dropping_note, rest_of_episode, settle
from seqrl.data.spaces import Space
from seqrl.data.trees import Key, Tree, dotted, nest, subscripted, walk
from seqrl.errors import SeqrlError

Path = tuple[Key, ...]


def cleaned(
    fields: Mapping[str, Tree],
    spaces: Mapping[str, Space],
    ends: np.ndarray,
    missing: Any,
    sentinels: Any,
    continuing: bool,
) -> tuple[dict[str, Tree], np.ndarray, list[str]]:
    """The observations, actions and rewards with their gaps filled, [N] the steps to drop, and
    notes. An array with gaps is copied. `spaces` are those that were declared."""
    arrays, given = dict(walk(fields)), codes.parse_sentinels(sentinels)
    bounds = {(name, *x.path): x for name, space in spaces.items() for x in space.leaves}
    suspects, gappy = {}, set()
    for path, array in arrays.items():
        for i, low, high in _doubtful_columns(array, given):
            values = array.reshape(len(array), -1)[:, i]
            if not -LARGEST_VALUE < low <= high < LARGEST_VALUE:
                gappy.add((path, i))
                usable = values[np.abs(values) < LARGEST_VALUE]
                low, high = (float(f(usable)) if len(usable) else 0.0 for f in (np.min, np.max))
            if given is not None or not _declared(bounds.get(path), i, low, high):
                suspects[path, i] = codes.Suspect(values, low, high, path == ("rewards",))
    found = dict(zip(suspects, codes.find_sentinels([*suspects.values()], given), strict=True))
    last, rules, columns = flags_at(ends - 1, ends[-1]), Rules(missing), {}
    if given is None and (key := (("rewards",), 0)) in found:
        # What only the last steps of several episodes earn is their outcome.
        places = {x: last[arrays[key[0]] == x] for x in found[key]}
        found[key] = [x for x, own in places.items() if len(own) < 2 or not own.all()]
    for path, i in sorted(gappy | {key for key, x in found.items() if x}, key=str):
        logged = arrays[path].reshape(ends[-1], -1)[:, i]
        values = logged.astype(np.float64)
        values[np.isin(logged, found.get((path, i), ())) | ~(abs(values) < LARGEST_VALUE)] = np.nan
        name = _name(path, i, arrays[path])
        role: Any = "reward" if path == ("rewards",) else "state"
        columns[path, i] = Gaps(name, values, role, partial(_refusal, path, name, logged, ends))
    if rules.named:
        rules.check([_name(path, i, x) for path, x in arrays.items() for i in range(x[0].size)])
    dropped, notes = settle([*columns.values()], last, rules)
    for path in {path for path, _ in columns}:
        arrays[path] = np.array(arrays[path], order="C")
    for (path, i), column in columns.items():
        known = column.values[~np.isnan(column.values)]
        filled = np.nan_to_num(column.values, nan=known[0] if len(known) else 0)  # to be dropped
        arrays[path].reshape(ends[-1], -1)[:, i] = filled
    if dropped.any():
        dropped = dropped if continuing else rest_of_episode(dropped, last)
        if dropped.all():
            raise SeqrlError("No step is left: every episode starts with a missing value.")
        notes.append(dropping_note(dropped.sum(), continuing))
    return nest(arrays), dropped, notes


def has_gaps(space: Space, finals: Tree, observations: Tree, sentinels: Any) -> bool:
    """Whether final observations hold a missing value, or a sentinel among the `observations`."""
    given, suspects = codes.parse_sentinels(sentinels), []
    arrays = (space.split(x, "observations") for x in (finals, observations))
    for leaf, own, others in zip(space.leaves, *arrays, strict=True):
        for i, low, high in _doubtful_columns(own, given):
            if not -LARGEST_VALUE < low <= high < LARGEST_VALUE:
                return True
            if given is not None or not _declared(leaf, i, low, high):
                values = np.concatenate([x.reshape(len(x), -1)[:, i] for x in (own, others)])
                suspects.append(codes.Suspect(values, float(values.min()), float(values.max())))
    return any(codes.find_sentinels(suspects, given))


def _doubtful_columns(array: np.ndarray, given: Any) -> list[tuple[int, float, float]]:
    """Each column that may hold NaN or a sentinel, with its extremes."""
    if array.dtype.kind not in "iuf" or array.itemsize == 1:
        return []
    # NaN spreads to the extremes, and fails every comparison.
    limit = codes.SMALLEST if given is None else min([LARGEST_VALUE, *map(abs, given)])
    if all(-limit < float(x.min()) and float(x.max()) < limit for _, x in chunks(array)):
        return []
    extremes = np.array([(x.min(0), x.max(0)) for _, x in chunks(array)], float)
    lows, highs = extremes[:, 0].min(0), extremes[:, 1].max(0)
    doubtful = ~((-limit < lows) & (highs < limit))
    if array.ndim > 2:  # a pixel at the end of its range is no sentinel
        doubtful &= ~((lows >= 0) & (highs <= 255))
    return [(i, lows[i], highs[i]) for i in np.flatnonzero(doubtful).tolist()]


def _declared(leaf: Leaf | None, column: int, low: float, high: float) -> bool:
    """What a bounded space has room for is no sentinel."""
    if leaf is None or column >= len(leaf.low):
        return False
    return -np.inf < leaf.low[column] <= low <= high <= leaf.high[column] < np.inf


def _name(path: Path, column: int, array: np.ndarray) -> str:
    """As `inspect` lists it."""
    stem = dotted(str(path[0]).removesuffix("s"), *path[1:])
    return f"{stem}_{column}" if array.ndim > 1 else stem


def _refusal(
    path: Path, name: str, logged: np.ndarray, ends: np.ndarray, row: int, remedy: str
) -> SeqrlError:
    episode, value = np.searchsorted(ends, row, side="right"), float(logged[row])
    place = f"episode {episode}, step {row - (ends[episode - 1] if episode else 0)} (row {row})"
    if abs(value) < LARGEST_VALUE:
        cause, remedy = "That looks like a code for no reading", f"{remedy} {codes.REMEDY}"
    else:
        cause = f"Values must be finite and below {LARGEST_VALUE:g}"
    shown = "NaN" if np.isnan(value) else f"{value:g}"
    title = subscripted(str(path[0]), path[1:])
    return SeqrlError(f"{title} holds {shown} at {place}, in the column {name}. {cause}. {remedy}")
