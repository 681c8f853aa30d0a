import shutil
from types import SimpleNamespace

import format_samples as s
import numpy as np
import pytest

import seqrl
from seqrl.data import storage


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_arrays_go_to_disk_once_together_they_would_crowd_the_memory(cache, monkeypatch):
    monkeypatch.setattr(storage, "_in_memory", type(storage._in_memory)())
    monkeypatch.setattr(storage, "free_memory", lambda: 3 * 2**23)
    first, second = (storage.allocate((2**20,), np.float64) for _ in range(2))
    assert (type(first), type(second)) == (np.ndarray, np.memmap)
    second[:] = 2
    assert second.sum() == 2**21 and not list(cache.iterdir())
    del first
    assert type(storage.allocate((2**20,), np.float64)) is np.ndarray


def test_an_array_too_large_for_the_disk_is_refused(cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(seqrl.SeqrlError, match=r"4,000,000.0 GB.*SEQRL_CACHE"):
        storage.allocate((10**9, 10**6), np.float32)


@pytest.mark.parametrize("name", ["d4rl", "npz", "minari-hdf5", "robomimic", "lerobot-3"])
def test_data_larger_than_memory_stays_mapped(name, tmp_path, cache, monkeypatch):
    path = s.WRITERS[name](tmp_path / "log")
    expected = seqrl.load_dataset(path)
    monkeypatch.setattr(storage, "SMALL_BYTES", 1)
    monkeypatch.setattr(storage, "free_memory", lambda: 0)
    data = seqrl.load_dataset(path)
    assert isinstance(data.observations, np.memmap) and isinstance(data.actions, np.memmap)
    assert data.fingerprint == expected.fingerprint


def test_mapped_data_trains_to_the_same_weights(tmp_path, cache, monkeypatch):
    def weights():
        data = seqrl.load_dataset(s.write_hdf5(tmp_path / "log"))
        return seqrl.train(data, seqrl.SlimDT(), steps=3).config.weights_sha256

    expected = weights()
    monkeypatch.setattr(storage, "SMALL_BYTES", 1)
    monkeypatch.setattr(storage, "free_memory", lambda: 0)
    assert weights() == expected
