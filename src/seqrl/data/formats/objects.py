"""Python's lists, tuples and dicts, from a pickle or an archive, as episodes of arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from seqrl.data.boundaries import KINDS
from seqrl.data.dataset import Dataset
from seqrl.data.fields import flags_among, name_of
from seqrl.data.formats.evidence import gather_flags
from seqrl.data.formats.flat import length, split_rows, without_batch_axis
from seqrl.data.formats.groups import read_episodes, read_fields, read_group
from seqrl.data.formats.members import Fields, find_fields, has_actions
from seqrl.data.formats.source import Source
from seqrl.data.formats.stacked import OBSERVED, SAMPLE, time_axis
from seqrl.data.formats.tuples import fields_of_tuples
from seqrl.data.formats.unpickling import real
from seqrl.data.trees import mapped, walk
from seqrl.errors import SeqrlError

ITEM_COST = 256  # the work of converting a Python object, as bytes for `Source.spend`
LONGEST_TUPLE = 7  # (s, a, r, s', terminated, truncated, info)


def read_object(source: Source, content: Any) -> Dataset:
    if isinstance(content, dict):
        if (listed := _listed_within(source, content)) is None:
            return read_group(source, Members(source, content))
        content = listed
    items = _items(source, content)
    if _are_lists([items]):
        items = list(zip(*items, strict=False))
    if _are_columns(items):
        return read_fields(source, fields_of_tuples(tuple(items)))
    if not items or not all(isinstance(x, dict | list | tuple) for x in items):
        raise SeqrlError(
            "It is not a list of episodes or of steps. Pickle one dict of arrays for each episode."
        )
    if all(isinstance(x, dict) for x in items):
        return _dicts(source, items)
    if _are_columns(_items(source, items[0])):
        return _tuples_of_arrays(source, [_items(source, x) for x in items])
    if all(isinstance(x, dict | list | tuple) for x in _items(source, items[0])):
        episodes = [_items(source, x) for x in items if x]
        if _are_lists(episodes):
            episodes = [list(zip(*x, strict=False)) for x in episodes]
        if isinstance(episodes[0][0], dict):
            return read_episodes(source, [_records(source, x) for x in episodes])
        # One episode may be too short to show which item of its tuples is which.
        fields = _records(source, [step for x in episodes for step in x])
        return _split(source, fields, list(map(len, episodes)))
    return read_fields(source, _records(source, items))


def _are_columns(items: list[Any]) -> bool:
    """Whether they are (observations, actions, rewards, ...), each with a row for every step."""
    arrays = all(isinstance(x, np.ndarray) and x.ndim for x in items)
    if not (arrays and 3 <= len(items) <= LONGEST_TUPLE):
        return False
    steps = len(items[1])
    fitting = {len(x) for x in items[1:]} == {steps} and len(items[0]) - steps in (0, 1)
    return fitting and steps > 1 and any(x.size == steps for x in items[2:])


def _are_lists(episodes: list[list[Any]]) -> bool:
    """Whether each is ([observations], [actions], [rewards], ...), as opposed to a few steps."""

    def fits(lists: list[Any]) -> bool:
        filled = all(isinstance(x, list) and x for x in lists)
        if not (filled and 3 <= len(lists) <= LONGEST_TUPLE):
            return False
        steps, firsts = len(lists[1]), (real(x[0]) for x in lists[2:])
        single = (isinstance(x, int | float) or getattr(x, "size", 0) == 1 for x in firsts)
        return all(len(x) - steps in (0, 1) for x in lists) and any(single)

    return all(map(fits, episodes)) and max(len(x[1]) for x in episodes) > LONGEST_TUPLE


def _split(source: Source, fields: Fields, lengths: list[int]) -> Dataset:
    evidence = gather_flags(source, fields, sum(lengths))
    evidence.ids = np.repeat(np.arange(len(lengths)), lengths)
    return split_rows(source, fields, evidence)


def _tuples_of_arrays(source: Source, items: list[list[Any]]) -> Dataset:
    """One for each episode, or for each step of several environments."""
    source.spend(sum(getattr(x, "nbytes", 0) for item in items for x in item))
    fields = fields_of_tuples(tuple(map(np.concatenate, zip(*items, strict=True))))
    if len(set(lengths := [len(x[1]) for x in items])) > 1:
        return _split(source, fields, lengths)
    return read_fields(source, mapped(lambda x: x.reshape(len(items), -1, *x.shape[1:]), fields))


def _listed_within(source: Source, content: dict[Any, Any]) -> list[Any] | None:
    """The episodes or steps of a dict that only wraps their list, or has ragged lists by field."""
    key = name_of("actions", map(str, content))
    if key is None:
        lists = [x for x in map(_opened, content.values()) if isinstance(x, list) and x]
        lists = [x for x in lists if isinstance(x[0], list | tuple) or _is_record(source, x[0])]
        return lists[0] if len(lists) == 1 else None
    actions = _opened(content[key])
    items = _items(source, actions) if isinstance(actions, list) else []
    if len({len(x) for x in items if _has_items(x)}) < 2:
        return None
    columns = {}
    for name, value in content.items():
        if hasattr(value := _opened(value), "read_into") and value.shape[:1] == (len(items),):
            value = source.load(value, name)
        if _has_items(value) and len(value) == len(items):
            columns[name] = value
    return [{name: x[i] for name, x in columns.items()} for i in range(len(items))]


def _has_items(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_record(source: Source, value: Any) -> bool:
    return isinstance(value, dict) and has_actions(Members(source, value))


def _dicts(source: Source, items: list[Any]) -> Dataset:
    """One for each episode, or one for each step."""
    if len({_is_record(source, x) for x in items[:SAMPLE]}) > 1:
        return read_fields(source, _records(source, items))  # a record with only an observation
    sample = [find_fields(source, Members(source, x)) for x in items[:SAMPLE]]
    if len({length(x["actions"]) for x in sample}) == 1:
        if _is_step(sample[0]):
            return split_rows(source, _records(source, items))
        if _are_batches(sample):
            return read_fields(source, find_fields(source, _stacked(source, items)))
    rest = [find_fields(source, Members(source, x)) for x in items[SAMPLE:]]
    return read_episodes(source, sample + rest)


def _is_step(fields: Fields) -> bool:
    """As opposed to an episode, all of whose arrays have an axis of steps."""
    steps, action = length(fields["actions"]), next(walk(fields["actions"]))[1]
    numbers = [x for path, x in walk(fields) if path[0] in ("rewards", *KINDS)]
    if steps <= 1 or any(length(x) > 1 for x in numbers):
        return steps <= 1
    observations = [x for _, x in walk(fields["observations"])]
    if any(length(x) not in (steps, steps + 1) for x in observations):
        return action.ndim == 1 or bool(numbers)
    vectors = all(x.ndim == 1 for x in observations)
    return action.ndim == 1 and sum((vectors, action.dtype.kind == "f", bool(numbers))) > 1


def _are_batches(sample: list[Fields]) -> bool:
    """Whether each record is one step of several environments."""
    arrays = {x: [next(walk(y[x]))[1][:SAMPLE] for y in sample if x in y] for x in OBSERVED}
    alike = len({x.shape for column in arrays.values() for x in column}) == 1
    return alike and time_axis({x: np.stack(y) for x, y in arrays.items() if y}) == 0


def _records(source: Source, steps: list[Any]) -> Fields:
    """The fields of a list with a dict or a tuple for each step."""
    if isinstance(steps[0], dict):
        fields = find_fields(source, _stacked(source, steps))
    else:
        fields = fields_of_tuples(_stacked(source, [tuple(x) for x in steps]))

    def single(array: np.ndarray) -> np.ndarray:
        return array if array.ndim == 4 else without_batch_axis(array)  # an image's one channel

    return fields | {x: mapped(single, fields[x]) for x in OBSERVED if x in fields}


class Deferred:
    """Objects that are unpickled only if they are asked for."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load

    @cached_property
    def value(self) -> Any:
        return self.load()


class Members(Mapping[str, Any]):
    """A dict whose values become arrays when they are asked for, as the others may be anything."""

    def __init__(self, source: Source, content: Mapping[Any, Any]) -> None:
        source.spend(8 * len(content))
        self.source = source
        self.content = {str(key): x for key, x in content.items() if x is not None}
        tuples = {key: x for key, x in self.content.items() if isinstance(x, tuple)}
        if tuples and (rewards := name_of("rewards", tuples)):  # as zip(*steps) gives them
            steps = len(tuples[rewards])
            self.content |= {k: list(x) for k, x in tuples.items() if len(x) - steps in (0, 1)}

    def __getitem__(self, name: str) -> Any:
        return _converted(self.source, self.content[name], name)

    def __contains__(self, name: object) -> bool:
        return name in self.content

    def __iter__(self) -> Iterator[str]:
        return iter(self.content)

    def __len__(self) -> int:
        return len(self.content)


def _opened(value: Any) -> Any:
    return value.value if isinstance(value, Deferred) else real(value)


def _items(source: Source, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        return []
    source.spend(ITEM_COST * len(value))
    return [real(x) for x in value]


def _converted(source: Source, value: Any, name: str) -> Any:
    """`value` with real arrays. A list has an item for each step, and these are stacked."""
    source.spend(ITEM_COST)
    if isinstance(value := _opened(value), dict):
        return Members(source, value)
    if isinstance(value, tuple):
        return tuple(_converted(source, x, name) for x in value)
    if isinstance(value, list):
        return _stacked(source, value, name)
    if isinstance(value, int | float | str | np.generic):
        return np.asarray(value)
    if not hasattr(value, "shape"):
        raise SeqrlError(
            f"{name} holds values of type {type(value).__name__}. Store arrays of plain numbers."
        )
    return value


def _stacked(source: Source, steps: Sequence[Any], name: str = "its list") -> Any:
    """A step may lack a key, or hold None: that is a flag not set, or a missing value."""
    steps = _items(source, steps)
    if all(isinstance(x, int | float) for x in steps):
        return np.array(steps)
    known = [x for x in steps if x is not None]
    if known and all(isinstance(x, list) and x and isinstance(x[0], dict) for x in known):
        return _of_episodes(source, known)
    if known and all(isinstance(x, dict) for x in known):
        keys = dict.fromkeys(key for x in known for key in x)
        source.spend(8 * len(keys) * len(steps))
        return Members(source, {key: [(x or {}).get(key) for x in steps] for key in keys})
    if known and all(isinstance(x, tuple) and len(x) == len(known[0]) for x in known):
        columns = ([x and x[i] for x in steps] for i in range(len(known[0])))
        return tuple(_stacked(source, x, name) for x in columns)
    arrays = [x if isinstance(x, np.ndarray) else _converted(source, x, name) for x in known]
    if not all(isinstance(x, np.ndarray) and x.shape == arrays[0].shape for x in arrays):
        raise SeqrlError(f"The steps of {name} differ in shape. Give every step the same shapes.")
    source.spend(len(steps) * max((x.nbytes for x in arrays), default=0))
    if len(known) < len(steps):
        unset = flags_among([name]).get(name, "continues") != "continues"
        gap = np.full(arrays[0].shape if arrays else (), False if unset else np.float32("nan"))
        given = iter(arrays)
        arrays = [gap if x is None else next(given) for x in steps]
    return np.array(arrays)


def _of_episodes(source: Source, episodes: list[Any]) -> Members:
    """From a list of dicts for each episode, a dict of lists for each."""
    source.spend(ITEM_COST * sum(map(len, episodes)))
    keys = dict.fromkeys(key for episode in episodes for step in episode for key in step or ())
    source.spend(8 * len(keys) * sum(map(len, episodes)))
    columns = {k: [[(x or {}).get(k) for x in steps] for steps in episodes] for k in keys}
    return Members(source, columns)
