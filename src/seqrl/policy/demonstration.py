"""One episode for a policy to imitate."""

import os

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.loading import load_dataset
from seqrl.data.spaces import Space, Tree, walk
from seqrl.errors import SeqrlError


def as_episode(demonstration: Dataset | str | os.PathLike[str] | Tree, seen: Space) -> Dataset:
    """From a dataset of one episode, its file, or its observations [T, ...] alone."""
    data = demonstration
    if isinstance(data, str | os.PathLike):
        data = load_dataset(data)
    elif not isinstance(data, Dataset):
        steps = max((len(x) for _, x in walk(data) if np.ndim(x)), default=0)
        last = np.arange(steps) == steps - 1
        data = Dataset.from_arrays(observations=data, actions=last * 0.0, truncations=last)
    if data.episodes > 1:
        raise SeqrlError(
            f"The demonstration has {data.episodes} episodes. Pick one, with data.episode(i) or "
            "--demonstration-episode."
        )
    theirs = data.observation_space
    if (
        seen.named
        and theirs.named
        and [x.names for x in seen.leaves] != [x.names for x in theirs.leaves]
    ):
        raise SeqrlError(
            f"The demonstration has the columns {theirs.names('observation')}, but the policy has "
            f"{seen.names('observation')}. Read it as the training data was read."
        )
    # Through the policy's own checks, since a table numbers its categories by what it holds.
    vectors = np.empty((data.steps, seen.size), np.float32)
    images = [np.empty((data.steps, *leaf.shape), np.uint8) for leaf in seen.images]
    pairs = list(zip(theirs.leaves, data.observation_arrays, strict=True))
    for t in range(data.steps):
        row = theirs.join([leaf.labels[x[t]] if leaf.labels else x[t] for leaf, x in pairs])
        seen.pack(row, vectors[t], [x[t] for x in images], "demonstration")
    observations = seen.unpack_rows(vectors, images)
    return data.replace(observations=observations, observation_space=seen, final_observations=None)
