import numpy as np
import pandas as pd
import pytest

import seqrl
from seqrl.data.loading import read_like


@pytest.fixture
def frame():
    steps = np.arange(12)
    return pd.DataFrame(
        {
            "time": steps * 60.0,
            "obs": steps / 2,
            "action": steps / 4,
            "action_dither": np.where(steps == 3, np.nan, steps / 8),
            "reward": 1.0,
        }
    )


def test_it_is_no_action_and_a_blank_is_none(frame):
    data = seqrl.load_dataset(frame[::-1], continuing=True, dither_column="action_dither")
    assert data.action_space.names("") == ["action"]
    assert data.dither[:5, 0].tolist() == [0, 0.125, 0.25, 0, 0.5]


def test_it_is_averaged_as_its_action_is(frame):
    options = {"continuing": True, "dither_column": "action_dither", "resample": 120}
    data = seqrl.load_dataset(frame, **options)
    assert data.dither[:3, 0].tolist() == [0.0625, 0, 0.5625]


@pytest.mark.parametrize("name", ["log.parquet", "log"])
def test_it_is_saved_cut_and_joined(frame, tmp_path, name):
    data = seqrl.load_dataset(frame, continuing=True, dither_column="action_dither")
    seqrl.save_dataset(data, tmp_path / name)
    again = seqrl.load_dataset(tmp_path / name)
    assert again.fingerprint == data.fingerprint != data.replace(dither=None).fingerprint
    both = seqrl.Dataset.concatenate([again, data.stretches(np.array([4]), np.array([6]))])
    plain = seqrl.Dataset.concatenate([data.replace(dither=None), data])
    assert plain.dither[:, 0].tolist() == [0] * 12 + data.dither[:, 0].tolist()
    assert both.dither[:, 0].tolist() == [*data.dither[:, 0], 0.5, 0.625]


def test_a_later_log_needs_no_flag_and_may_lack_it(frame):
    reading = seqrl.load_dataset(frame, continuing=True, dither_column="action_d*").reading
    assert read_like(frame, reading).dither.shape == (12, 1)
    assert read_like(frame.drop(columns="action_dither"), reading).dither is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dither_column": "obs", "observation_columns": "obs"}, "also an observation"),
        ({"dither_column": "jitter"}, "no column 'jitter'"),
        ({"dither_column": "action_dither", "categorical_columns": "action"}, "all discrete"),
    ],
)
def test_refusals(frame, options, cause):
    with pytest.raises(seqrl.SeqrlError, match=cause):
        seqrl.load_dataset(frame, continuing=True, **options)
