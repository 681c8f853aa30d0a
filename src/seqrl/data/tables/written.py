"""A dataset as one table: plain columns for any tool and, in Parquet, metadata to restore it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow
import pyarrow.compute

from seqrl.data.chunking import CHUNK_VALUES
from seqrl.data.dataset import Dataset
from seqrl.data.facts import FORMAT_VERSION, Facts
from seqrl.data.leaves import Leaf
from seqrl.data.naming import key_of
from seqrl.data.spaces import Space
from seqrl.data.storage import allocate
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.scan import Block, scan
from seqrl.data.tables.sources import METADATA_KEY
from seqrl.data.tables.table import MAX_COLUMNS, Table
from seqrl.errors import SeqrlError, newer_format

MARKS = ("episode", "step", "terminated", "truncated", "reward")
FINAL = "final_"
SEPARATORS = {".csv": ",", ".tsv": "\t"}


class Schema(Facts):
    columns: dict[str, tuple[str, ...]]
    """The columns of each of MARKS, and of observation, action and final observation."""
    reward_dtype: str | None

    @classmethod
    def shared_by(cls, tables: Sequence[Table]) -> Self | None:
        """The schema of files that `write_table` wrote alike, if they still have its columns."""
        stored = {table.metadata for table in tables}
        if len(stored) > 1 or (metadata := stored.pop()) is None:
            return None
        try:
            found = json.loads(metadata).get("format_version", FORMAT_VERSION)
            schema = cls.model_validate_json(metadata) if found <= FORMAT_VERSION else None
        except (ValueError, AttributeError, TypeError):
            raise SeqrlError(f"{tables[0].name} has damaged metadata. Write it again.") from None
        if schema is None:
            raise newer_format(tables[0].name, found, FORMAT_VERSION)
        names = {name for names in schema.columns.values() for name in names}
        return schema if all(names == set(table.header) for table in tables) else None

    def defaults_for(self, options: TableOptions) -> TableOptions:
        """`options`, with what they leave open taken from the schema."""
        defaults: dict[str, Any] = {f"{mark}_column": self.columns[mark] for mark in MARKS}
        defaults["time_column"] = defaults.pop("step_column")
        if options.cost_column or options.reward_expression:
            del defaults["reward_column"]
        categorical: list[str] = []
        for role, space in (("observation", self.observation_space), ("action", self.action_space)):
            defaults[f"{role}_columns"] = self.columns[role]
            if role == "observation" or options.action_type is None:
                counts = zip(self.columns[role], space.categories, strict=True)
                categorical += [name for name, count in counts if count]
        defaults["categorical_columns"] = categorical
        defaults["action_type"] = None if all(self.action_space.categories) else "continuous"
        defaults["dither_column"] = self.columns.get("dither") or None
        defaults["sentinels"] = ()
        unset = {name: x for name, x in defaults.items() if getattr(options, name) is None}
        return options.replace(**unset, continuing=options.continuing or self.continuing)


def write_table(data: Dataset, path: Path) -> None:
    """Write one row a step, as Parquet or as delimited text."""
    from pyarrow.csv import CSVWriter, WriteOptions
    from pyarrow.parquet import ParquetWriter

    schema = _schema_of(data)
    layout = pyarrow.table(_cells(data, schema, 0, 1)).schema
    with path.open("wb") as file:
        if separator := SEPARATORS.get(path.suffix.lower()):
            leaves = (*data.observation_space.leaves, *data.action_space.leaves)
            _check_inert([*layout.names, *(label for leaf in leaves for label in leaf.labels)])
            writer = CSVWriter(file, layout, write_options=WriteOptions(delimiter=separator))
        else:
            layout = layout.with_metadata({METADATA_KEY: schema.model_dump_json()})
            writer = ParquetWriter(file, layout)
        with writer:
            rows = max(1024, 4 * CHUNK_VALUES // len(layout))
            for first in range(0, data.steps, rows):
                cells = _cells(data, schema, first, min(first + rows, data.steps))
                writer.write_table(pyarrow.table(cells, layout))


def _check_inert(texts: list[Any]) -> None:
    for text in texts:
        if isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@")):
            raise SeqrlError(f"A spreadsheet would take {text!r:.80} for a formula. Write Parquet.")


def read_written(tables: Sequence[Table], schema: Schema, options: TableOptions) -> Dataset | None:
    """The dataset as it was written, or None if options or edits make it a table like any other."""
    if options != TableOptions(continuing=options.continuing):
        return None
    names = {role: list(columns) for role, columns in schema.columns.items()}
    marks = Block([name for mark in MARKS[:4] for name in names[mark]], "number", np.float64)
    rewards = [Block(names["reward"], "number", _reading(schema.reward_dtype))]
    rewards = rewards if schema.reward_dtype else []
    observations = _blocks(schema.observation_space, names["observation"])
    actions = _blocks(schema.action_space, names["action"])
    chances = [Block(x, "number", np.float64) for x in [names.get("probability")] if x]
    dither = [Block(x, "number") for x in [names.get("dither")] if x]
    rows = scan(tables, [marks, *rewards, *chances, *dither, *observations, *actions], ".")
    _, steps, terminated, truncated = marks.values.T
    last = terminated + truncated > 0
    expected = np.append(0, np.where(last, 0, steps + 1))
    if any(x.gappy.any() for x in rows.blocks) or (np.append(steps, 0) != expected).any():
        return None
    if (np.diff(marks.values[:, 0]) != 0)[~last[:-1]].any():
        return None
    finals = None
    if names["final"]:
        ends = [_last_rows(x, [names[mark][0] for mark in MARKS[2:4]]) for x in tables]
        blocks = _blocks(schema.observation_space, names["final"])
        scan(ends, blocks, ".")
        finals = _tree(blocks, schema.observation_space)
    data = Dataset.from_arrays(
        observations=_tree(observations, schema.observation_space),
        actions=_tree(actions, schema.action_space),
        rewards=rewards[0].values.astype(schema.reward_dtype, copy=False) if rewards else None,
        probabilities=chances[0].values if chances else None,
        dither=dither[0].values if dither else None,
        terminations=terminated,
        truncations=truncated,
        final_observations=finals,
        observation_space=schema.observation_space,
        action_space=schema.action_space,
        continuing=schema.continuing or options.continuing,
        sentinels=(),
    )
    return schema.added_to(data)


def _last_rows(table: Table, flags: list[str]) -> Table:
    batches = (pyarrow.record_batch(part({}), list(table.header)) for part in table.parts())
    ends = [x.filter(pyarrow.compute.or_(*x.select(flags).columns)) for x in batches]
    return Table.of(table.name, pyarrow.Table.from_batches(ends), table.place)


def _schema_of(data: Dataset) -> Schema:
    observed = data.observation_space.names("observation")
    wanted = {
        "observation": observed,
        "action": data.action_space.names("action"),
        **{mark: [] if mark == "reward" and data.rewards is None else [mark] for mark in MARKS},
        "probability": [] if data.probabilities is None else ["action_prob"],
        "dither": [
            f"dither_{i}" for i in range(0 if data.dither is None else data.dither.shape[1])
        ],
        "final": [] if data.final_observations is None else [FINAL + name for name in observed],
    }
    for what, present in (
        ("images or text", data.observation_space.media),
        ("legal-action masks", data.legal_actions is not None),
        (f"over {MAX_COLUMNS:,} columns", sum(map(len, wanted.values())) > MAX_COLUMNS),
    ):
        if present:
            raise SeqrlError(f"A table cannot hold {what}, as {data.source} has. Write Minari.")
    columns: dict[str, tuple[str, ...]] = dict.fromkeys(wanted, ())
    taken = set()
    for role, name in [(key, x.strip()) for key, names in wanted.items() for x in names]:
        while key_of(name) in taken:  # an observation may itself be called step or reward
            name += "_2"
        taken.add(key_of(name))
        columns[role] += (name,)
    reward_dtype = None if data.rewards is None else data.rewards.dtype.name
    return Schema.of(data, columns=columns, reward_dtype=reward_dtype)


def _cells(data: Dataset, schema: Schema, first: int, stop: int) -> dict[str, Any]:
    rows = np.arange(first, stop)
    episodes = data.episodes_of(rows)
    last, terminated = rows + 1 == data.ends[episodes], data.terminated[episodes]
    observed, acted = data.observation_space, data.action_space
    columns = {
        "episode": [episodes],
        "step": [rows - data.starts[episodes]],
        "observation": _flat(observed, [x[first:stop] for x in data.observation_arrays]),
        "action": _flat(acted, [x[first:stop] for x in data.action_arrays]),
        "reward": [] if data.rewards is None else [_storable(data.rewards[first:stop])],
        "probability": [] if data.probabilities is None else [data.probabilities[first:stop]],
        "dither": [] if data.dither is None else list(data.dither[first:stop].T),
        "terminated": [last & terminated],
        "truncated": [last & ~terminated],
    }
    if data.final_observations is not None:
        finals = observed.split(data.final_observations, "final_observations")
        columns["final"] = _flat(observed, [x[episodes] for x in finals])
    return {
        name: pyarrow.array(
            values, "string" if values.dtype == object else None, ~last if role == "final" else None
        )
        for role, arrays in columns.items()
        for name, values in zip(schema.columns[role], arrays, strict=True)
    }


def _flat(space: Space, arrays: list[np.ndarray]) -> list[np.ndarray]:
    columns: list[np.ndarray] = []
    for leaf, array in zip(space.leaves, arrays, strict=True):
        if leaf.labels:
            array = np.array(_texts(leaf), object)[array.astype(int)]
        columns += list(_storable(array).reshape(len(array), -1).T)
    return columns


def _storable(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "iu" and max(-int(array.min()), int(array.max())) > 2**53:
        raise SeqrlError("A table cannot hold whole numbers above 2**53 exactly. Write Minari.")
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _texts(leaf: Leaf) -> list[str]:
    return [str(label) for label in leaf.labels]


def _reading(dtype: str | None) -> type:
    return np.float32 if dtype == "float32" else np.float64


def _blocks(space: Space, names: list[str]) -> list[Block]:
    return [
        Block(names[place], "label", codes={text: i for i, text in enumerate(_texts(leaf))})
        if leaf.labels
        else Block(names[place], "number", _reading(leaf.dtype))
        for leaf, place in space.packed
    ]


def _tree(blocks: list[Block], space: Space) -> Any:
    arrays = []
    for leaf, block in zip(space.leaves, blocks, strict=True):
        array = block.values
        if array.dtype != leaf.dtype:
            array = allocate(array.shape, np.dtype(leaf.dtype))
            array[:] = block.values
        arrays.append(array.reshape(-1, *leaf.shape))
    return space.join(arrays)
