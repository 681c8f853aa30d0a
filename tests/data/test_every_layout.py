"""One set of episodes gives the same dataset in every layout that a log may have."""

import json

import format_samples as s
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrl import Dataset, load_dataset, save_dataset


class Sample:
    def __init__(self, lengths, seed):
        rng, count = np.random.default_rng(seed), sum(lengths)
        self.lengths, self.ends = np.array(lengths), np.cumsum(lengths)
        self.ids = np.repeat(np.arange(len(lengths)), lengths)
        self.steps = np.arange(count) - (self.ends - lengths)[self.ids]
        self.last = np.isin(np.arange(count), self.ends - 1)
        self.fell = np.append([True, False], rng.random(len(lengths) - 2) < 0.5)
        self.terminated = self.last & self.fell[self.ids]
        # Odd sixteenths survive any printing, and are never whole or zero.
        values = ((2 * rng.integers(-150, 150, (count + len(lengths), 4)) + 1) / 16).astype("f4")
        self.obs, self.finals = values[:count, :2], values[count:, :2]
        self.actions, self.rewards = values[:count, 2:3], values[:count, 3]
        self.following = np.where(
            self.last[:, None], self.finals[self.ids], np.roll(self.obs, -1, 0)
        )
        self.times = pd.Timestamp("2024-10-26 23:00", tz="UTC") + pd.to_timedelta(
            20 * np.arange(count), "min"
        )

    def arrays(self, **marks):
        fields = {"obs": self.obs, "actions": self.actions, "rewards": self.rewards}
        return fields | {"terminals": self.terminated} | marks

    def table(self, **marks):
        cells = {"obs_0": self.obs[:, 0], "obs_1": self.obs[:, 1], "action": self.actions[:, 0]}
        return pd.DataFrame(cells | {"reward": self.rewards, "terminated": self.terminated} | marks)

    def episodes(self):
        own = [
            {name: x[self.ids == i] for name, x in self.arrays().items()}
            for i in range(len(self.fell))
        ]
        return [
            x | {"obs": np.vstack([x["obs"], y])} for x, y in zip(own, self.finals, strict=True)
        ]

    def padded(self, late_actions, late_rewards, filler):
        """With T + 1 rows for T steps."""

        def column(name, late):
            parts = (x[name] for x in self.episodes())
            return np.concatenate([np.insert(x, 0 if late else len(x), filler, 0) for x in parts])

        last = np.isin(np.arange(len(self.ids) + len(self.fell)), (self.lengths + 1).cumsum() - 1)
        return {
            "observation": np.vstack([x["obs"] for x in self.episodes()]),
            "action": column("actions", late_actions),
            "reward": column("rewards", late_rewards),
            "is_first": np.roll(last, 1),
            "is_last": last,
            "is_terminal": last & np.repeat(self.fell, self.lengths + 1),
        }

    def stacked(self):
        def block(name, rows):
            parts = (x[name] for x in self.episodes())
            return np.stack([np.resize(x, (rows, *x.shape[1:])) for x in parts])

        longest = self.lengths.max()
        fields = {
            name: block(name, longest + (name == "obs")) for name in ("obs", "actions", "rewards")
        }
        return fields | {"episode_lengths": self.lengths, "terminated": self.fell}

    def long_form(self):
        wide = self.table(episode=self.ids, time=self.times, terminated=1 * self.terminated)
        return wide.melt(["episode", "time"], var_name="tag")


def as_frame(arrays):
    return pd.DataFrame({name: list(x) for name, x in arrays.items()})


def as_records(arrays):
    return [{name: x[t] for name, x in arrays.items()} for t in range(len(arrays["obs"]))]


def csv(frame, path, suffix=".csv", **options):
    frame.to_csv(path := path.with_suffix(suffix), index=False, **options)
    return path


def lines(records, path):
    path.write_text("\n".join(json.dumps(x, default=lambda y: y.tolist()) for x in records))
    return path


def sheet(frame, path):
    frame.to_excel(path := path.with_suffix(".xlsx"), index=False)
    return path


def with_units(frame, path):
    head, body = frame.to_csv(index=False).split("\n", 1)
    path.write_text(f"Export\n{head}\nK,bar,%,EUR,,\n{body}")
    return path


def converted(x, path):
    fields = {"observations": x.obs, "actions": x.actions, "rewards": x.rewards}
    save_dataset(Dataset.from_arrays(**fields, terminations=x.terminated, truncations=x.last), path)
    return path


EVIDENCE = {
    "timeouts": lambda x: x.arrays(timeouts=x.last & ~x.terminated),
    "dones": lambda x: x.arrays(dones=x.last),
    "starts": lambda x: x.arrays(episode_starts=x.steps == 0),
    "next observations": lambda x: x.arrays(next_obs=x.following),
    "counter": lambda x: x.arrays(step_count=x.steps),
    "ids": lambda x: x.arrays(eps_id=x.ids + 700),
    "RLDS": lambda x: x.padded(False, False, 0),
    "DreamerV3": lambda x: x.padded(False, True, 0),
    "DreamerV2": lambda x: x.padded(True, True, 0),
    "blank final rows": lambda x: x.padded(False, False, np.nan),
}
CONTAINERS = {
    "npz": lambda arrays, path: s.write_npz(path, arrays),
    "HDF5": lambda arrays, path: s.write_hdf5(path, arrays),
    "pickle": lambda arrays, path: s.write_pickle(path, arrays),
    "frame": lambda arrays, _: as_frame(arrays),
    "printed cells": lambda arrays, path: csv(as_frame(arrays), path),
}
LAYOUTS = {
    **{
        f"{name} in {container}": lambda x, path, f=evidence, g=write: g(f(x), path)
        for name, evidence in EVIDENCE.items()
        for container, write in CONTAINERS.items()
    },
    "row numbers of ends": lambda x, p: s.write_npz(p, x.arrays(episode_ends=x.ends)),
    "row numbers of starts": lambda x, p: s.write_hdf5(
        p, x.arrays(episode_starts=x.ends - x.lengths)
    ),
    "a clock that restarts": lambda x, p: s.write_npz(p, x.arrays(time=0.02 * x.steps)),
    "stacked": lambda x, p: s.write_npz(p, x.stacked()),
    "pickled episodes": lambda x, p: s.write_pickle(p, x.episodes()),
    "pickled steps": lambda x, p: s.write_pickle(p, as_records(x.arrays(done=x.last))),
    "a step on each line": lambda x, p: lines(as_records(x.arrays(done=x.last)), p),
    "an episode on each line": lambda x, p: lines(x.episodes(), p),
    "compressed": lambda x, p: csv(x.table(episode=x.ids), p, ".csv.gz", sep=";", decimal=","),
    "spreadsheet": lambda x, p: sheet(x.table(episode=x.ids), p),
    "units": lambda x, p: with_units(x.table(episode=x.ids), p),
    "ids that restart": lambda x, p: csv(x.table(episode=x.ids % 2, step=x.steps), p),
    "repeated rows": lambda x, p: csv(pd.concat([x.table(episode=x.ids, step=x.steps)] * 2), p),
    "machines": lambda x, p: csv(x.table(machine=x.ids, step=x.steps).sort_values("step"), p),
    "newest first": lambda x, p: csv(
        x.table(done=x.last, logged=x.times.strftime("%d.%m.%y %H:%M"))[::-1], p
    ),
    "long form": lambda x, p: csv(x.long_form(), p),
    "Minari": converted,
    "Parquet": lambda x, p: converted(x, p.with_suffix(".parquet")),
}
OPTIONS = {
    "no header": (
        lambda x, p: csv(x.table(episode=x.ids), p, header=False),
        {
            "observation_columns": "column [12]",
            "action_columns": "column 3",
            "reward_column": "column 4",
            "terminated_column": "column 5",
            "episode_column": "column 6",
        },
    ),
    "clock change": (
        lambda x, p: csv(
            x.table(done=x.last, time=x.times.tz_convert("Europe/Berlin").strftime("%c %Z")), p
        ),
        {"time_zone": "Europe/Berlin"},
    ),
}


@pytest.mark.parametrize("layout", [*LAYOUTS, *OPTIONS])
@settings(max_examples=5)
@given(lengths=st.lists(st.integers(2, 9), min_size=2, max_size=6), seed=st.integers(0, 99))
def test_the_dataset_is_the_same(tmp_path_factory, layout, lengths, seed):
    sample, (write, options) = Sample(lengths, seed), OPTIONS.get(layout) or (LAYOUTS[layout], {})
    data = load_dataset(write(sample, tmp_path_factory.mktemp("layout") / "log"), **options)
    assert (data.lengths.tolist(), data.terminated.tolist()) == (lengths, sample.fell.tolist())
    np.testing.assert_array_equal(data.observations, sample.obs)
    np.testing.assert_array_equal(data.actions, sample.actions)
    np.testing.assert_array_equal(data.rewards, sample.rewards)
    if layout.startswith(("next", "RLDS", "Dreamer", "blank", "stacked", "pickled ep", "an ep")):
        np.testing.assert_array_equal(data.final_observations, sample.finals)
