"""What seqrl stores beside the arrays, in the Minari folders and Parquet files that it writes."""

from typing import Any, Self

from seqrl.data.dataset import Dataset
from seqrl.data.reading import Reading
from seqrl.data.spaces import Space
from seqrl.records import Record

FORMAT_VERSION = 3


class Facts(Record):
    """But for the version, these are fields of `Dataset`. Each format adds some of its own."""

    format_version: int = FORMAT_VERSION
    observation_space: Space
    action_space: Space
    horizon: int | None
    continuing: bool
    d4rl_rewards: bool
    env_id: str | None
    reading: Reading = Reading()

    @classmethod
    def of(cls, data: Dataset, **own: Any) -> Self:
        names = Facts.model_fields.keys() - {"format_version"}
        return cls(**{name: getattr(data, name) for name in names}, **own)

    def added_to(self, data: Dataset) -> Dataset:
        """With those that have no bearing on how its arrays were read."""
        names = ("horizon", "env_id", "d4rl_rewards", "reading")
        return data.replace(**{name: getattr(self, name) for name in names})
