"""Rows of several machines or sites in one table, which must not become one stream."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from seqrl.data import fields
from seqrl.data.naming import listed
from seqrl.data.tables.scan import Block, Rows
from seqrl.data.tables.table import Table
from seqrl.errors import SeqrlError

MACHINES = (
    "machine|site|device|asset|plant|building|equipment|turbine|inverter|thermostat|patient|"
    "subject|vehicle|robot|store|env|agent|worker|logger|serial"
)
# By themselves, these are as often a state or a reading.
PLACES = (
    "unit|line|station|zone|room|house|home|location|reactor|tank|pump|boiler|furnace|well|meter|"
    "sensor"
)
NUMBER = "_?(ids?|no|nr|num|number|name|key|index|idx|code)"
SURELY = re.compile(rf"({MACHINES})({NUMBER})?|({PLACES}){NUMBER}")
PERHAPS = re.compile(rf"{PLACES}|(.*_)?id|source(_key)?")
CALENDAR = re.compile(
    r"(.*_)?(week)?(day|hour|hr|minute|min|second|sec|week|month|shift|period|slot|dow)s?(_.*)?"
)
READING = re.compile(r"(?i)[-+]?\d*[.,]\d*[1-9].*|on|off|true|false")  # which is no name
MOST_CANDIDATES, COMPARED = 8, 20_000


def may_name_machines(name: str) -> bool:
    return any(x.fullmatch(fields.plain(name)) for x in (SURELY, PERHAPS))


def stream_columns(table: Table, names: Sequence[str], observed: Collection[str]) -> list[str]:
    """Those that may name a machine: by their own name, or since they take turns."""
    named, unnamed = [], []
    for name in names:
        known = may_name_machines(name)
        if not known and (name in observed or CALENDAR.fullmatch(fields.plain(name))):
            continue
        cells = table.sample(name)
        if any(map(READING.fullmatch, cells[:20])):
            continue
        changes = sum(x != y for x, y in pairwise(cells))
        if known:
            named.append(name)
        elif 2 * len(set(cells)) <= len(cells) and changes >= 0.7 * len(cells) > 0:
            unnamed.append(name)
    return [*named, *unnamed][:MOST_CANDIDATES]


def split_streams(
    rows: Rows,
    candidates: Sequence[Block],
    groups: np.ndarray,
    times: np.ndarray | None,
    observations: Sequence[Block],
    has_episodes: bool,
) -> tuple[np.ndarray, list[Block]]:
    """[N] `groups` split by each column that tells machines apart, and those columns."""
    observed, used = {name for block in observations for name in block.names}, list[Block]()
    for block in candidates:
        (name,), finer = block.names, refined(groups, block)
        count, key = int(finer.max()) + 1, fields.plain(name)
        if count == len(np.unique(groups)) or 2 * count > len(groups):
            continue
        sure = SURELY.fullmatch(key) is not None
        # Rows that share a time, and differ in this column, cannot be of one machine.
        proved = (
            times is not None and _repeats(finer, times) < _repeats(groups, times) - len(times) / 20
        )
        if (proved and may_name_machines(name)) or (sure and not has_episodes):
            groups, used = finer, [*used, block]
        elif proved or (
            name not in observed and (sure or _take_turns(groups, finer, times, observations))
        ):
            raise SeqrlError(
                f"The column {name!r} of {rows.tables[0].name} seems to tell several machines "
                f"apart ({listed(list(block.codes), 5)}), whose rows must not be joined. If so, "
                "add it to --episode-column. If not, name it in --ignore-columns."
            )
    return groups, used


def refined(groups: np.ndarray, block: Block) -> np.ndarray:
    """[N] A number for each pair of a group and a code, from 0."""
    pairs = groups.astype(np.int64) * (len(block.codes) + 1) + block.ranks()
    return np.unique(pairs, return_inverse=True)[1]


def _repeats(groups: np.ndarray, times: np.ndarray) -> int:
    order = np.lexsort((times, groups))
    return int(((np.diff(times[order]) == 0) & (np.diff(groups[order]) == 0)).sum())


def _take_turns(
    groups: np.ndarray, finer: np.ndarray, times: np.ndarray | None, observations: Sequence[Block]
) -> bool:
    """Whether the column changes with most rows, and some reading is far smoother within it."""
    order = np.lexsort([x[:COMPARED] for x in (times, groups) if x is not None])
    if (np.diff(finer[order]) != 0).mean() < 0.7:
        return False

    def roughness(block: Block, order: np.ndarray, within: np.ndarray) -> np.ndarray:
        steps = np.diff(block.values[order, :50], axis=0)[np.diff(within[order]) == 0]
        return np.nan_to_num(np.abs(steps)).mean(0)

    apart = order[np.argsort(finer[order], kind="stable")]
    readings = (x for x in observations if not x.coded)
    pairs = ((roughness(x, apart, finer), roughness(x, order, groups)) for x in readings)
    return any(((own > 0) & (3 * own < joint)).any() for own, joint in pairs)
