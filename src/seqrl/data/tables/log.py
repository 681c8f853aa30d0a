"""The columns of a log, read into blocks according to their roles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from seqrl.data import sentinels
from seqrl.data.boundaries import Evidence
from seqrl.data.naming import listed, spelling_of
from seqrl.data.tables.cells import NO_VALUE, looks_numeric, to_floats
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.order_columns import holds_dates
from seqrl.data.tables.roles import Roles
from seqrl.data.tables.scan import Block, NumberAmongWords, Rows, scan
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import BadTime, offsets_of, read_times, zone_of
from seqrl.errors import SeqrlError

EXPECTED = {"number": "a finite number", "flag": "true, false, 1 or 0", "date": "a known date"}
UNPLACED = "Without it the row has no place in the log: correct it, or remove the row."


@dataclass
class Log:
    rows: Rows
    roles: Roles
    streams: list[Block]
    observations: list[Block]
    actions: list[Block]
    rewards: list[Block]
    """One for each column that the reward is made from."""
    episode: Block | None = None
    time: Block | None = None
    """With a zone, a date's second number is what to add on the second pass through its hour."""
    counter: Block | None = None
    flags: Block | None = None
    following: Block | None = None
    probabilities: Block | None = None
    dither: Block | None = None
    date_order: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def times(self) -> np.ndarray | None:
        return None if self.time is None else self.time.values[:, 0]

    @property
    def dated(self) -> bool:
        return self.time is not None and self.time.kind == "date"

    def evidence(self, rows: np.ndarray | slice = slice(None)) -> Evidence:
        """With the end flags of those rows."""
        evidence = Evidence(len(self.rows.origins[rows]), self.rows.locate)
        flags = self.flags.values[rows].T if self.flags else ()
        for (name, kind), values in zip(self.roles.flags.items(), flags, strict=True):
            evidence.add(kind, name, values != 0 if kind == "continues" else values == 1)
        return evidence

    def forget_time(self) -> None:
        """The column that looked like the time cannot order the rows."""
        assert self.time is not None
        self.notes.append(f"{listed(self.time.names)} cannot order the rows, so it is not used.")
        self.rows.exchange([self.time], [])
        self.time, self.counter = self.counter, None
        self.roles.order.guessed, self.roles.order.counted = False, True

    def unreadable(self, block: Block, column: int, row: int, remedy: str) -> SeqrlError:
        """The refusal of a cell that is NaN."""
        names = [block.names[column]] if block.kind in ("number", "flag") else block.names
        cell = self.rows.cell(names, row)
        problem = f"is missing ({cell})" if cell else "is empty"
        if cell.lower() not in NO_VALUE and block.kind in EXPECTED:
            problem = f"holds {cell!r}, which is not {EXPECTED[block.kind]}"
        if cell.lower() not in NO_VALUE and block.kind == "number":
            if to_floats([cell])[0].astype(block.dtype) in block.sentinels:
                problem = f"holds {cell}, which looks like a code for no reading"
                remedy += f" {sentinels.REMEDY}"
            elif ("," in cell or "." in cell) and looks_numeric(cell):
                remedy += " If the decimal mark is the cause, give --decimal."
            elif block in (*self.observations, *self.actions):
                remedy += " If its values are categories, name it in --categorical-columns."
        return SeqrlError(f"{self.rows.locate(row)}: column {listed(names)!r} {problem}. {remedy}")


def read_log(
    tables: Sequence[Table], roles: Roles, options: TableOptions, more: Sequence[Block] = ()
) -> Log:
    """`more` are further blocks to fill."""
    numeric: set[str] = set()
    while True:
        try:
            log = _read(tables, roles, options, numeric, more)
            break
        except NumberAmongWords as found:
            numeric.add(found.args[0])
    try:
        _settle_times(log, options)
    except SeqrlError:
        if not (roles.order.guessed and log.counter):
            raise
        log.forget_time()
    for block in (log.episode, log.time):
        if block and (lost := np.isnan(block.values[:, 0])).any():
            raise log.unreadable(block, 0, int(lost.argmax()), UNPLACED)
    for block in (*log.observations, *log.actions):
        if block.kind == "words":
            _merge_spellings(log, block)
    _hide_sentinels(log, options)
    return log


def with_rows(tables: Sequence[Table]) -> Table:
    return next((table for table in tables if len(table.head[0])), tables[0])


def _settle_times(log: Log, options: TableOptions) -> None:
    if (block := log.time) is None or not log.dated:
        return
    zone = zone_of(options.time_zone) if options.time_zone else None
    if block.texts:
        rows = np.concatenate([np.arange(place.start, place.stop) for place, _ in block.texts])
        cells, block.texts = pa.chunked_array([x for _, x in block.texts]), []
        try:
            times, log.date_order = read_times(
                cells, options.date_order, options.hints.get("date_order"), zone
            )
        except BadTime as bad:
            row, cause = int(rows[bad.args[0]]), bad.args[1]
            if cause is None:
                raise log.unreadable(block, 0, row, UNPLACED) from None
            cell = log.rows.cell(block.names, row)
            raise SeqrlError(f"{log.rows.locate(row)}: {cell!r} {cause}.") from None
        block.values[rows, 0], block.values[rows, 1] = times.seconds, times.local
    local = np.flatnonzero((block.values[:, 1] == 1) & ~np.isnan(block.values[:, 0]) & bool(zone))
    block.values[:, 1] = 0
    if zone and len(local):
        first, second = offsets_of(block.values[local, 0], zone).T
        block.values[local, 0] -= first
        block.values[local, 1] = np.maximum(first - second, 0)


def _hide_sentinels(log: Log, options: TableOptions) -> None:
    blocks = [*log.observations, *log.actions, *log.rewards, *filter(None, [log.following])]
    columns = [(x, i) for x in blocks if x.kind == "number" for i in range(x.width)]
    reward = [] if log.roles.expression else log.rewards
    suspects = [
        sentinels.Suspect(x.values[:, i], x.extremes[0, i], x.extremes[1, i], x in reward)
        for x, i in columns
    ]
    each = sentinels.find_sentinels(suspects, options.sentinels)
    for (block, i), found in zip(columns, each, strict=True):
        if found:
            codes: np.ndarray = np.array(found, block.dtype)
            block.sentinels.update(codes)
            block.values[np.isin(block.values[:, i], codes), i] = np.nan
            block.gappy[i] = True


def _merge_spellings(log: Log, block: Block) -> None:
    """Heat, heat and heat. are one category, under the most common of those spellings."""
    keys = {x: spelling_of(x) for x in block.codes}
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


def _read(
    tables: Sequence[Table],
    roles: Roles,
    options: TableOptions,
    numeric: set[str],
    more: Sequence[Block],
) -> Log:
    first, order = with_rows(tables), roles.order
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
    numbers = {name for block in observations if not block.coded for name in block.names}
    pairs = zip(roles.observations, roles.following, strict=False)
    dated = order.time and holds_dates(first, order.time)
    single = {
        "episode": Block(order.episode, "id", np.float64),
        "time": Block(order.time, "date" if dated else "number", np.float64),
        "counter": Block(order.counter, "number", np.float64),
        "flags": Block(list(roles.flags), "flag"),
        "following": Block([later for name, later in pairs if name in numbers], "number"),
        "probabilities": Block(roles.probabilities, "number", np.float64),
        "dither": Block(roles.dither, "number"),
    }
    streams = [Block([name], "id", np.float64) for name in roles.streams]
    blocks = (*single.values(), *streams, *observations, *actions, *rewards, *more)
    wanted = [block for block in blocks if block.names]
    rows = scan(tables, wanted, options.decimal, options.hints.get("decimal"))
    present: dict[str, Any] = {name: x for name, x in single.items() if x.names}
    return Log(rows, roles, streams, observations, actions, rewards, **present)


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
    cells = table.sample(name)
    if column.name != column.parent and cells[:1] == ["..."]:
        raise SeqrlError(
            f"The arrays in column {column.parent!r} were printed with their middle left out, as "
            "'...'. Save them again in full, with .tolist()."
        )
    return not any(map(looks_numeric, cells))


def _quantity(table: Table, name: str) -> Literal["flag", "number"]:
    words = {cell.lower() for cell in table.sample(name)}
    return "flag" if words & {"true", "false"} else "number"
