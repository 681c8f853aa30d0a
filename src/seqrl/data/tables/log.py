"""The columns of a log, read into blocks according to their roles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal
from unicodedata import normalize

import numpy as np

from seqrl.data.naming import listed
from seqrl.data.tables.cells import NO_VALUE, looks_numeric
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.roles import Roles
from seqrl.data.tables.scan import Block, NumberAmongWords, Rows, scan
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import choose_reading, holds_dates
from seqrl.errors import SeqrlError

EXPECTED = {"number": "a finite number", "flag": "true, false, 1 or 0", "date": "a known date"}


@dataclass
class Log:
    rows: Rows
    episode: Block | None
    time: Block | None
    terminated: Block | None
    truncated: Block | None
    observations: list[Block]
    actions: list[Block]
    rewards: list[Block]
    """One for each column that the reward is made from."""
    notes: list[str]

    @property
    def times(self) -> np.ndarray | None:
        return None if self.time is None else self.time.values[:, 0]

    @property
    def dated(self) -> bool:
        return self.time is not None and self.time.kind == "date"

    @property
    def flags(self) -> list[Block]:
        return [block for block in (self.terminated, self.truncated) if block]

    def flagged(self) -> np.ndarray:
        """[N] Which rows carry an end flag."""
        flagged = np.zeros(len(self.rows), bool)
        for block in self.flags:
            flagged |= block.values[:, 0] == 1
        return flagged

    def unreadable(self, block: Block, row: int, remedy: str) -> SeqrlError:
        """The refusal of the first cell of `block` that is NaN in `row`."""
        names = block.names
        if block.kind in ("number", "flag"):
            names = [names[int(np.isnan(block.values[row]).argmax())]]
        cell = " ".join(self.rows.cell(name, row) for name in names).strip()
        problem = f"is missing ({cell})" if cell else "is empty"
        if cell.lower() not in NO_VALUE and block.kind in EXPECTED:
            problem = f"holds {cell!r}, which is not {EXPECTED[block.kind]}"
            if block.kind == "number" and ("," in cell or "." in cell) and looks_numeric(cell):
                remedy += " If the decimal mark is the cause, give --decimal."
            elif block.kind == "number" and block in (*self.observations, *self.actions):
                remedy += " If its values are categories, name it in --categorical-columns."
        return SeqrlError(f"{self.rows.locate(row)}: column {listed(names)!r} {problem}. {remedy}")


def read_log(tables: Sequence[Table], roles: Roles, options: TableOptions) -> Log:
    numeric: set[str] = set()
    while True:
        try:
            log = _read(tables, roles, options, numeric)
            break
        except NumberAmongWords as found:
            numeric.add(found.args[0])
    if log.time is not None and log.dated:
        times, doubt = choose_reading(log.time.values, options.date_order)
        if doubt is not None:
            raise SeqrlError(
                f"{log.rows.locate(doubt)}: {log.rows.cell(roles.time[0], doubt)!r} may have the "
                "day or the month first, and no date in the column decides. Give --date-order "
                "day-first or --date-order month-first."
            )
        log.time.values = times[:, None]
    for block in (log.episode, log.time):
        if block and not block.complete and (lost := np.isnan(block.values[:, 0])).any():
            remedy = "Without it the row has no place in the log: correct it, or remove the row."
            raise log.unreadable(block, int(lost.argmax()), remedy)
    # A lost flag could join two episodes, unless ids keep them apart or the user vouches for 0.
    lenient = options.missing == 0 or (options.missing != "refuse" and log.episode is not None)
    for block in (block for block in log.flags if not block.complete):
        lost = np.isnan(block.values[:, 0])
        if not lenient:
            remedy = "Correct it, or give --missing 0 if it means false."
            raise log.unreadable(block, int(lost.argmax()), remedy)
        block.values[lost] = 0
        log.notes.append(f"{lost.sum():,} missing flags in {block.names[0]!r} count as false.")
    for block in (*log.observations, *log.actions):
        if block.kind == "words":
            _merge_spellings(log, block)
    return log


def _merge_spellings(log: Log, block: Block) -> None:
    """Heat, heat and heat. are one category, under the most common of those spellings."""
    keys = {x: normalize("NFKC", x).casefold().rstrip(".\0") for x in block.codes}
    if len(set(keys.values())) == len(keys):
        return
    known = ~np.isnan(block.values)
    codes, chosen = block.values[known].astype(int), {}
    counts = np.bincount(codes)
    for text in sorted(keys, key=lambda x: (counts[block.codes[x]], x)):
        chosen[keys[text]] = text
    block.values[known] = np.array([block.codes[chosen[key]] for key in keys.values()])[codes]
    merged = [f"{x!r} as {chosen[key]!r}" for x, key in keys.items() if x != chosen[key]]
    log.notes.append(
        f"In {block.names[0]!r}, read {listed(merged)}. --categorical-columns keeps them apart."
    )


def _read(tables: Sequence[Table], roles: Roles, options: TableOptions, numeric: set[str]) -> Log:
    first = next((table for table in tables if table.query("1", "LIMIT 1")), tables[0])
    dated = roles.time and holds_dates(first, [first.column(name) for name in roles.time])
    marks = [
        Block(roles.episode, "id", np.float64),
        Block(roles.time, "date" if dated else "number", np.float64),
        Block(roles.terminated, "flag"),
        Block(roles.truncated, "flag"),
    ]
    observations = _blocks(first, roles.observations, roles.categorical, numeric)
    actions = _blocks(first, roles.actions, roles.categorical, numeric)
    rewards = [Block([name], "number") for name in roles.reward]
    if roles.expression:
        # In full precision, since a reward may be a small difference of large readings.
        compared = roles.expression.columns.values()
        rewards = [
            Block([name], "category" if text else _quantity(first, name), np.float64)
            for name, text in zip(roles.reward, compared, strict=True)
        ]
    blocks = [block for block in (*marks, *observations, *actions, *rewards) if block.names]
    episode, time, terminated, truncated = (block if block.names else None for block in marks)
    rows = scan(tables, blocks, options.decimal)
    return Log(rows, episode, time, terminated, truncated, observations, actions, rewards, [])


def _blocks(
    table: Table, names: list[str], categorical: Collection[str], numeric: Collection[str]
) -> list[Block]:
    """One block for each column of categories, then one for all numbers."""
    blocks, numbers = [], []
    for name in names:
        if name in categorical:
            blocks.append(Block([name], "category"))
        elif name not in numeric and _holds_words(table, name):
            blocks.append(Block([name], "words"))
        else:
            numbers.append(name)
    return [*blocks, Block(numbers, "number")] if numbers else blocks


def _holds_words(table: Table, name: str) -> bool:
    column = table.column(name)
    if column.type != "text":
        return column.type == "boolean"
    return not any(map(looks_numeric, table.sample(column)))


def _quantity(table: Table, name: str) -> Literal["flag", "number"]:
    column = table.column(name)
    words = {cell.lower() for cell in table.sample(column)} if column.type == "text" else set()
    return "flag" if words & {"true", "false"} else "number"
