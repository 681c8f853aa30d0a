"""Reading a later log as a policy's own was read, and checking that it then means the same."""

import math
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.joining import JITTER
from seqrl.data.loading import read_like
from seqrl.data.naming import key_of, unit_key
from seqrl.data.reading import Reading
from seqrl.data.tables.options import REWARD_FIELDS
from seqrl.data.task import Task
from seqrl.errors import SeqrlError

DEFAULT_REWARD = "reward_column", "reward"


@dataclass(frozen=True, eq=False)
class Log:
    """Data that may not have been read yet, since how to read it depends on the policy's task."""

    source: Any
    """A dataset, or anything that `load_dataset` opens."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that the user gave, which come before the remembered ones."""
    _read: dict[str, Dataset] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any) -> "Log":
        return data if isinstance(data, Log) else cls(data)

    def like(self, task: Task | None) -> Dataset:
        """As the task's own data was read. With no task, by the given options alone."""
        if isinstance(self.source, Dataset):
            if task and task.has_rewards and self.source.rewards is not None:
                _check_reward(self.source, task)
            return self.source
        reading = task.reading if task else Reading()
        if task and task.continuing:  # which a dataset made from arrays does not record
            reading = reading.replace(options=reading.options | {"continuing": True})
        if (key := reading.model_dump_json()) not in self._read:
            self._read[key] = read_like(self.source, reading, **self.options)
        return self._read[key]


def check_reading(data: Dataset, task: Task) -> None:
    old, new = task.reading, data.reading
    # Plain numbers in different columns, such as a counter and a clock, cannot be compared.
    clocks = {(x.dated, "" if x.dated else _named(x, "time_column")) for x in (old, new)}
    known = len(clocks) == 1
    if known and old.step and new.step and not math.isclose(old.step, new.step, rel_tol=JITTER):
        interval = f"{old.step:g}{'s' * old.dated}"
        remedy = (
            f"Read it with --resample {interval}"
            if task.continuing and new.step < old.step
            else "Give a log with steps of that length"
        )
        raise SeqrlError(
            f"A step of this data lasts {_step(new)}, and the policy learned steps of "
            f"{_step(old)}. {remedy}, or train anew."
        )
    used = {*map(key_of, task.observation_space.names("") + task.action_space.names(""))}
    reward, units = " ".join(_reward(old).values()), {key_of(k): x for k, x in new.units.items()}
    for name, unit in old.units.items():
        key = key_of(name)
        if not (unit and (other := units.get(key))) or unit_key(unit) == unit_key(other):
            continue
        if key in used or re.search(rf"(?<!\w){re.escape(key)}(?!\w)", reward):
            raise SeqrlError(
                f"{name} is in {other} in this data, and the policy learned it in {unit}. Convert "
                "the column, or correct the row of units if only its spelling differs."
            )


def same_rewards(old: Reading, new: Reading) -> bool:
    """As far as is known. Only a table records how its rewards were defined."""
    ours, theirs = _reward(old), _reward(new)
    return not (ours and theirs) or ours == theirs


def _check_reward(data: Dataset, task: Task) -> None:
    """A table that the user loaded with the default reward has not asked for another one."""
    ours, theirs = _reward(task.reading), _reward(data.reading)
    asked = theirs.items() - ours.items() - {DEFAULT_REWARD}
    if not (asked or same_rewards(task.reading, data.reading)):
        options = task.reading.options
        given = ", ".join(f"{name}={options[name]!r}" for name in ours if name in options)
        raise SeqrlError(
            f"The policy's rewards were read with {given}, and those of this data were not. Load "
            "it with the same options, or give the path or the data frame itself, which is then "
            "read as in training."
        )


def _reward(reading: Reading) -> dict[str, str]:
    """The options that define the reward, in one spelling, without those that change nothing."""
    found = {name: x for name in REWARD_FIELDS if (x := _named(reading, name))}
    if not found and reading.options.keys() & {"observation_columns", "action_columns"}:
        found = dict([DEFAULT_REWARD])
    if "reward_expression" in found:
        found["reward_expression"] = re.sub(r"_?(\W)_?", r"\1", found["reward_expression"])
    if found and reading.options.get("reward_next_row"):
        found["reward_next_row"] = "true"
    if found and reading.options.get("resample_reward") == "mean":
        found["resample_reward"] = "mean"
    return found


def _named(reading: Reading, option: str) -> str:
    names = reading.options.get(option) or ()
    return key_of(names if isinstance(names, str) else ",".join(names))


def _step(reading: Reading) -> str:
    step = reading.step or 0
    if reading.dated and step >= 60:
        return str(timedelta(seconds=round(step)))
    return f"{step:g}{' s' * reading.dated}"
