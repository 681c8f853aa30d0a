"""Formats that store all steps end to end: finding where the episodes end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset, chunks
from seqrl.data.formats import keys
from seqrl.data.formats.episodes import noted
from seqrl.data.formats.source import Source
from seqrl.data.spaces import Tree, nest, walk
from seqrl.errors import SeqrlError

FLAGS = ("terminations", "truncations", "endings", "beginnings")


def load_fields(source: Source, group: Mapping[str, Any]) -> dict[str, Tree]:
    """The known fields of `group` in memory, with each flag as one boolean a row."""
    fields = {
        field: nest({path: source.load(array, field) for path, array in walk(tree)})
        for field, tree in keys.fields(group).items()
    }
    for field in fields.keys() & FLAGS:
        flags = fields[field].reshape(-1)
        if len(wrong := np.flatnonzero((flags != 0) & (flags != 1))):
            raise SeqrlError(f"{field} is {flags[wrong[0]]} at row {wrong[0]}. Use only 0 and 1.")
        fields[field] = flags.astype(bool, copy=False)
    return fields


def split_rows(source: Source, fields: dict[str, Tree], horizon: int | None = None) -> Dataset:
    """Split at the flags. Where none marks truncations, look for breaks, else count steps."""
    _check_lengths(fields)
    terminations, truncations = fields.get("terminations"), fields.get("truncations")
    after, notes = fields.get("next_observations"), []
    if "endings" in fields and terminations is None:
        terminations = fields["endings"] & (True if truncations is None else ~truncations)
    elif "endings" in fields:
        terminations, truncations = terminations & fields["endings"], fields["endings"]
    if truncations is None and "beginnings" in fields:
        truncations = np.append(fields["beginnings"][1:], True)
    elif truncations is None and after is not None:
        truncations = _breaks(fields["observations"], after, terminations)
        if truncations.any():
            notes.append(
                "Nothing marks time limits, so episodes are also cut where a next observation is "
                f"not the following row's observation ({truncations.sum():,} places)."
            )
    elif truncations is None and horizon and terminations is not None:
        truncations = _time_limits(terminations, horizon)
        notes.append(f"Nothing marks time limits, so episodes are cut after {horizon:,} steps.")
    data = Dataset.from_arrays(
        observations=fields["observations"],
        actions=fields["actions"],
        rewards=fields.get("rewards"),
        terminations=terminations,
        truncations=truncations,
        legal_actions=fields.get("legal_actions"),
        horizon=horizon,
        continuing=source.continuing,
    )
    if after is not None:
        finals = [
            x[data.ends - 1] for x in data.observation_space.split(after, "next_observations")
        ]
        leaves = zip(data.observation_space.leaves, finals, strict=True)
        finals = [x.reshape(data.episodes, *leaf.shape) for leaf, x in leaves]
        data = data.replace(final_observations=data.observation_space.join(finals))
    return noted(data, *notes)


def _check_lengths(fields: dict[str, Tree]) -> None:
    lengths = {".".join(map(str, path)): len(np.atleast_1d(x)) for path, x in walk(fields)}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise SeqrlError(f"The arrays differ in length: {counts}. Give each one row a step.")


def _breaks(observations: Tree, after: Tree, terminations: np.ndarray | None) -> np.ndarray:
    """[N] Rows that are not terminations, yet whose successor is not the following row."""
    following = dict(walk(observations))
    breaks = np.zeros(len(next(iter(following.values()))), bool)
    for path, array in walk(after):
        for (first, ours), (_, theirs) in zip(
            chunks(array[:-1]), chunks(following[path][1:]), strict=True
        ):
            same = np.isclose(ours, theirs, atol=1e-6, equal_nan=True)
            breaks[first : first + len(ours)] |= ~same.all(1)
    if terminations is not None:
        breaks &= ~terminations
    if 2 * breaks.sum() > len(breaks):
        raise SeqrlError(
            "Most rows do not follow from the row before, so these are shuffled transitions. A "
            "sequence model needs whole episodes: save the steps in order, with timeouts."
        )
    return breaks


def _time_limits(terminations: np.ndarray, horizon: int) -> np.ndarray:
    """[N] Every `horizon`-th row since the last termination."""
    rows = np.arange(len(terminations))
    starts = np.maximum.accumulate(np.where(np.roll(terminations, 1), rows, 0))
    return (rows - starts + 1) % horizon == 0
