"""Metrics of each episode, from the `info` that an environment returns at every step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqrl.errors import SeqrlError
from seqrl.records import Record


class InfoMetric(Record):
    """Each list has one entry for each episode, over the steps whose `info` had the key."""

    sum: list[float]
    mean: list[float | None]
    """It is None for an episode that never reported the key."""
    last: list[float | None]
    """It is None for an episode that never reported the key."""


class InfoLog:
    """It keeps one episode's values of some keys. A dot in a key leads into a nested dict."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.values: dict[str, list[float]] = {key: [] for key in keys}
        self.reported: set[str] = set()

    def add(self, info: Mapping[Any, Any], prefix: str = "") -> None:
        for name, value in info.items():
            key = f"{prefix}{name}"
            if isinstance(value, Mapping):
                self.add(value, f"{key}.")
                continue
            self.reported.add(key)
            if key in self.values and value is not None:
                self.values[key].append(_number(key, value))


def info_metrics(logs: Sequence[InfoLog]) -> dict[str, InfoMetric]:
    metrics, reported = {}, sorted(set().union(*(log.reported for log in logs)))
    for key in logs[0].values:
        if key not in reported:
            raise SeqrlError(
                f"No step's info had '{key}'. "
                + (f"Choose from {', '.join(reported)}." if reported else "It was always empty.")
            )
        episodes = [log.values[key] for log in logs]
        metrics[key] = InfoMetric(
            sum=[sum(x) for x in episodes],
            mean=[sum(x) / len(x) if x else None for x in episodes],
            last=[x[-1] if x else None for x in episodes],
        )
    return metrics


def _number(key: str, value: Any) -> float:
    try:
        return float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        raise SeqrlError(
            f"info['{key}'] is {value!r:.80}. Name keys that hold one number or one flag."
        ) from None
