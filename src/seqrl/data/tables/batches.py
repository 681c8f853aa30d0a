"""Tables with an episode on each line, whose cells are lists with an item for each step."""

import base64
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrl.data import fields
from seqrl.data.tables.cells import is_list, is_text, to_numpy
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.table import Table, refusing_damage
from seqrl.errors import SeqrlError

PACKED = "BCJNG"  # how LZ4's signature starts in base64
ID = "episode"


def by_step(table: Table, options: TableOptions) -> Table:
    """The table with a row for each step, which it may have already."""
    head = _unnested(table, table.head)
    if (pace := _pace(head, options)) is None:
        return table
    with refusing_damage(table.name):
        parts = zip(*(part({}) for part in table.parts()), strict=True)
        columns = _unnested(table, [*map(pa.concat_arrays, parts)])
        columns = {name: _unpacked(x) for name, x in columns.items()}
    lengths = {x: to_numpy(y.value_lengths(), 0) for x, y in columns.items() if is_list(y.type)}
    stepwise = {x: y for x, y in lengths.items() if np.isin(y - lengths[pace], (0, 1)).all()}
    for name in filter(None, (fields.name_of(x, lengths) for x in ("observations", "actions"))):
        if name not in stepwise:
            line = int(np.isin(lengths[name] - lengths[pace], (0, 1)).argmin())
            raise SeqrlError(
                f"{table.locate(line)}: {name} has {lengths[name][line]} items, but {pace} has "
                f"{lengths[pace][line]}. Give each list one item a step."
            )
    counts = np.max([*stepwise.values()], axis=0)  # a final observation gets a row of its own
    lines = np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(len(lines)) - (np.cumsum(counts) - counts)[lines]
    # An episode's one flag or reward belongs to its last step.
    once, rows = {*fields.flags_among(columns), *_rewards(columns, options)}, {}
    for name, cells in columns.items():
        if name in stepwise:
            index = (np.cumsum(lengths[name]) - lengths[name])[lines] + steps
            rows[name] = cells.flatten().take(pa.array(index, mask=steps >= lengths[name][lines]))
        elif name in once:
            last = steps == lengths[pace][lines] - 1
            rows[name] = pc.if_else(last, cells.cast(pa.string()).take(lines), "0")
        elif not any(word in fields.plain(name) for word in ("time", "date", "step")):
            rows[name] = cells.take(lines)
    if not options.episode_column and not fields.name_of("ids", rows):
        rows[ID] = pa.array(lines)
    return Table.of(
        table.name, pa.table(rows), lambda x: f"{table.place(lines[x])}, step {steps[x]}"
    )


def _unnested(table: Table, arrays: list[pa.Array]) -> dict[str, pa.Array]:
    """RLDS keeps a list of records under `steps`. Each of their fields becomes a list."""
    found = {}
    for i, name in enumerate(table.header):
        cells = table.as_lists(i, arrays[i])
        if is_list(cells.type) and pa.types.is_struct(cells.type.value_type):
            keys = [x.name for x in cells.type.value_type]
            if fields.name_of("actions", keys):
                offsets = np.append(0, to_numpy(cells.value_lengths(), 0).cumsum())
                for key, values in zip(keys, cells.flatten().flatten(), strict=True):
                    found[key] = pa.LargeListArray.from_arrays(offsets, values)
                continue
        members = list(cells.type) if pa.types.is_struct(cells.type) else []
        if members and all(is_list(x.type) for x in members):
            found |= {f"{name}.{x.name}": y for x, y in zip(members, cells.flatten(), strict=True)}
        else:
            found.setdefault(name, cells)
    return found


def _rewards(names: Collection[str], options: TableOptions) -> list[str]:
    given = (options.reward_column, options.cost_column, fields.name_of("rewards", names))
    return _among(names, given)


def _among(names: Collection[str], given: Iterable[object]) -> list[str]:
    return [x for x in given if isinstance(x, str) and x in names]


def _values(head: dict[str, pa.Array], name: str | None) -> list[str]:
    return head[name].cast(pa.string()).to_pylist() if name else []


def _pace(head: dict[str, pa.Array], options: TableOptions) -> str | None:
    """The column that shows how many steps each line has, if lines are episodes."""
    sizes = {x: y.value_lengths().to_pylist() for x, y in head.items() if is_list(y.type)}
    single = head.keys() - sizes.keys()
    ids, counter = (_values(head, fields.name_of(x, single)) for x in ("ids", "counters"))
    stepping = len(set(ids)) < len(ids) or len(set(counter)) > 1  # lines of one episode follow
    flags = [*fields.flags_among(sizes, loosely=False), options.terminated_column]
    for name in (*_rewards(sizes, options), *_among(sizes, flags)):
        lengths = set(filter(None, sizes[name]))
        if len(lengths) > 1 or (max(lengths, default=0) > 1 and not stepping):
            return name
    # A vector for each step is a list too.
    given = _among(sizes, [options.action_columns])
    actions = given[0] if given else fields.name_of("actions", sizes)
    seen = fields.name_of("observations", sizes)
    if actions is None or seen is None or stepping:
        return None
    if max(filter(None, sizes[actions]), default=0) < 2:
        return None
    pairs = zip(sizes[seen], sizes[actions], strict=True)
    fit = all((x or 0) - (y or 0) in (0, 1) for x, y in pairs)
    marked = _rewards(single, options) or fields.flags_among(single)
    nested = is_list(head[seen].type.value_type) and not marked
    return actions if fit and (nested or len(ids) > 1 or len(set(sizes[actions])) > 1) else None


def _unpacked(cells: pa.Array) -> pa.Array:
    """RLlib stores observations as compressed pickles, of which no code is run."""
    if not (is_text(cells.type) and (cells[0].as_py() or "").startswith(PACKED)):
        return cells
    from seqrl.data.formats.unpickling import unpickled

    streams = (pa.input_stream(pa.py_buffer(base64.b64decode(x)), "lz4") for x in cells.to_pylist())
    return pa.array([unpickled(x.read(2**28)).tolist() for x in streams])
