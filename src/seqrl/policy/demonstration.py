"""One episode for a policy to imitate."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.alignment import in_space
from seqrl.data.dataset import Dataset
from seqrl.data.likeness import check_observations
from seqrl.data.naming import key_of
from seqrl.data.rereading import Log, check_reading
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.trees import Tree, nest, walk
from seqrl.errors import SeqrlError


def read_demonstration(demonstration: Any, task: Task) -> Dataset:
    """Read a demonstration in any of its forms, and check it against the task."""
    if isinstance(demonstration, Dataset | Log | str | os.PathLike) or _is_log(demonstration, task):
        check_reading(demonstration := Log.of(demonstration).like(task), task)
    episode = as_episode(demonstration, task.observation_space)
    check_observations(episode, task)
    return episode


def as_episode(demonstration: Any, space: Space) -> Dataset:
    """Lay out a dataset of one episode, or its observations alone, as the policy does."""
    if isinstance(data := demonstration, Dataset):
        if data.episodes > 1:
            raise SeqrlError(
                f"The demonstration has {data.episodes} episodes. Pick one, with data.episode(i) "
                "or --demonstration-episode."
            )
        observations = in_space(space, data.observation_space, data.observations, "observation")
        return _episode(observations, space, data.steps, data.rewards)
    rows = _rows(demonstration, space)
    vectors = np.empty((len(rows), space.size), np.float32)
    media = [np.empty((len(rows), *x.shape), x.input_dtype) for x in space.media.values()]
    for t, row in enumerate(rows):
        space.pack(row, vectors[t], [x[t] for x in media], "demonstration")
    return _episode(space.unpack_rows(vectors, media), space, len(rows), None)


def _episode(observations: Tree, space: Space, steps: int, rewards: Any) -> Dataset:
    return Dataset.from_arrays(
        observations=observations,
        actions=np.zeros(steps),
        rewards=rewards,
        truncations=np.arange(steps) == steps - 1,
        observation_space=space,
        sentinels=(),
    ).replace(observation_space=space)  # one episode has no say in what is an image


def _is_log(given: Any, task: Task) -> bool:
    """Say whether it is a data frame like the task's own table, and not observations alone."""
    if not (hasattr(given, "columns") and task.action_space.named):
        return False
    needed = task.action_space.names("action")
    for option in ("episode_column", "time_column", "terminated_column", "truncated_column"):
        names = task.reading.options.get(option) or ()
        needed += names.split(",") if isinstance(names, str) else names
    return bool(task.reading.options) and {*map(key_of, needed)} <= {
        key_of(str(x)) for x in given.columns
    }


def _rows(given: Any, space: Space) -> list[Tree]:
    """Return one observation for each step, as `Actor.act` would take it."""
    if hasattr(given, "columns"):  # a data frame
        given = {name: np.asarray(given[name]) for name in given.columns}
    if isinstance(given, Mapping):
        own = space.names("") if space.named else [x.path[0] for x in space.leaves if x.path]
        spelled = {key_of(str(name)): name for name in own}
        given = {k if k in own else spelled.get(key_of(str(k)), k): x for k, x in given.items()}
    if isinstance(given, Mapping | tuple):
        arrays = {path: np.atleast_1d(x) for path, x in walk(given)}
        if len({len(x) for x in arrays.values()}) == 1:
            steps = zip(*arrays.values(), strict=True)
            given = [nest(dict(zip(arrays, step, strict=True))) for step in steps]
    if not isinstance(given, list | np.ndarray) or not len(given):
        raise SeqrlError(
            f"The demonstration is {given!r:.60}. Give an episode, such as "
            "load_dataset(path).episode(0), or its observations with one row a step."
        )
    return list(given)
