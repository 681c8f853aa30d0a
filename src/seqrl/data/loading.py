"""Opening a dataset of any known format."""

import os
from pathlib import Path

import h5py

from seqrl.data.dataset import Dataset


def load_dataset(source: str | os.PathLike[str]) -> Dataset:
    with h5py.File(source) as file:
        return Dataset.from_arrays(
            observations=file["observations"][()],
            actions=file["actions"][()],
            rewards=file["rewards"][()],
            terminations=file["terminals"][()],
            truncations=file["timeouts"][()],
        ).replace(source=Path(source).name)
