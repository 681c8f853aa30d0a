import base64
from pathlib import Path

import numpy as np
import pytest

import seqrl
from seqrl.data.holdout import provenance_of
from seqrl.data.sketches import _hashes, sketch

STORED = Path(__file__).parents[1] / "stored"


def log(seed, steps=600, offset=0.0, scale=1.0, digits=12, continuing=False):
    values = np.random.default_rng(seed).normal(size=(steps, 9)).round(digits) * scale + offset
    return seqrl.Dataset.from_arrays(
        observations=values[:, 1:],
        actions=values[:, 0],
        truncations=None if continuing else np.arange(steps) % 15 == 14,
        continuing=continuing,
    )


@pytest.mark.parametrize("continuing", [False, True])
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1), (101_325, 20), (1e9, 1), (50, 1e-3), (0, 1e-9)]
)
def test_offsets_and_scales_do_not_matter(offset, scale, continuing):
    like = {"offset": offset, "scale": scale, "continuing": continuing}
    stored = sketch(log(0, **like))
    assert provenance_of(log(0, **like), stored)[0].all()
    assert provenance_of(log(0, digits=2, **like), stored)[0].all()
    assert provenance_of(log(1, **like), stored)[1].all()


@pytest.mark.parametrize("continuing", [False, True])
def test_a_sample_of_a_long_log_is_never_wrong(continuing):
    like = {"steps": 90_000, "offset": 400, "continuing": continuing}
    stored = sketch(log(0, **like))
    seen, unseen = provenance_of(log(0, digits=2, **like), stored)
    assert seen.mean() > 0.25 and not unseen.any()
    seen, unseen = provenance_of(log(1, **like), stored)
    assert unseen.mean() > 0.25 and not seen.any()


def test_a_sketch_of_format_1_is_understood_beside_a_new_one():
    old, data = (
        seqrl.load_policy(STORED / "slimdt").task.sketch,
        seqrl.load_dataset(STORED / "log.parquet"),
    )
    other, third = (data.replace(observations=data.observations + x) for x in (3, 7))
    both = sketch(other, [old])
    assert provenance_of(data, old)[0].all() and provenance_of(other, old)[1].all()
    assert provenance_of(data, both)[0].all() and provenance_of(other, both)[0].all()
    assert provenance_of(third, both)[1].all()


def test_a_sketch_of_format_1_says_nothing_where_an_offset_blinded_it():
    old = base64.b64encode(np.unique(_hashes(log(0, offset=101_325), 19)).tobytes()).decode()
    assert not np.any(provenance_of(log(1, offset=101_325), old))
