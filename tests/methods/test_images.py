"""Frames are images however their pixels are stored, and matrices of features are not."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from run_onnx import OnnxController
from toy_tasks import TINY, prepared

import seqrl

ENCODINGS = {
    "bytes": lambda x: x.astype("u1") * 255,
    "zeros and ones": lambda x: x.astype("u1"),
    "bool": lambda x: x,
    "codes": lambda x: x.astype("i8") * 5,
    "unit": lambda x: x.astype("f4"),
    "floats to 255": lambda x: x * 255.0,
    "signed": lambda x: 2 * x.astype("f4") - 1,
}
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


def dots(count=200, shape=(12, 12)):
    """Frames with one lit pixel, and whether it is in the lower half."""
    rng, frames = np.random.default_rng(0), np.zeros((count, *shape), bool)
    rows, columns = rng.integers(12, size=(2, count))
    frames[np.arange(count), ..., rows, columns] = True
    return frames, (rows >= 6).astype(int)


def log(frames, actions=None, **fields):
    return seqrl.Dataset.from_arrays(
        observations=frames,
        actions=np.zeros(len(frames)) if actions is None else actions,
        rewards=np.zeros(len(frames)),
        terminations=np.ones(len(frames)),
        **fields,
    )


@each_encoding
def test_every_encoding_is_learned_and_taken_as_it_was_logged(encoding, no_onnx):
    lit, lower = dots()
    frames = ENCODINGS[encoding](lit)
    data = log(frames, lower)
    assert str(data.observation_space) == "image (12, 12)" and data.observations.base is frames
    actor = seqrl.train(data, seqrl.BC(**TINY, context=1, frames=1), steps=120).actor()
    assert np.mean([actor.act(x) for x in frames] == lower) >= 0.95


@pytest.mark.parametrize("tokens", ["observation", "scalar"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_model_sees_the_same_in_every_encoding(tokens, channels_last):
    lit, losses = dots(40, (3, 12, 12))[0], []
    method = seqrl.Generalist(**TINY, tokens=tokens, frames=1, context_tokens=16)
    for encode in ENCODINGS.values():
        torch.manual_seed(0)
        model = prepared(method, log(encode(np.moveaxis(lit, 1, 3) if channels_last else lit)))
        losses.append(model.loss(model.sample())[0].item())
    np.testing.assert_allclose(losses, losses[0], rtol=1e-4)


@pytest.mark.parametrize("encoding", ["bool", "signed"])
def test_the_export_takes_frames_as_they_were_logged(encoding, tmp_path):
    frames = ENCODINGS[encoding](dots(20)[0])
    policy = seqrl.train(log(frames, np.linspace(0, 1, 20)), seqrl.BC(**TINY), steps=5)
    about = policy.export(tmp_path / "policy.onnx")
    assert about["inputs"]["image_0"]["dtype"] == frames.dtype.name
    deployed, actor = OnnxController(tmp_path / "policy.onnx"), policy.actor()
    for frame in frames[:4]:
        np.testing.assert_allclose(deployed.act([], image_0=frame)[0], actor.act(frame), atol=1e-4)


@pytest.mark.parametrize("encoding", ["zeros and ones", "unit"])
def test_frames_on_another_scale_are_refused(encoding, no_onnx):
    lit = dots(20)[0]
    actor = seqrl.train(log(ENCODINGS[encoding](lit)), seqrl.BC(**TINY), steps=1).actor()
    with pytest.raises(seqrl.SeqrlError, match="from 0 to 255, but the policy learned from 0 to 1"):
        actor.act(ENCODINGS["bytes"](lit[0]))


def test_a_hot_pixel_sets_no_range_and_a_bright_frame_does():
    frames = ENCODINGS["unit"](dots(300)[0])
    frames[17, 0, 0] = 812.5
    assert seqrl.BC().task_of(log(frames)).observation_space.leaves[0].levels == (0, 1)
    frames = ENCODINGS["zeros and ones"](dots(300)[0])
    frames[18] *= 40
    assert seqrl.BC().task_of(log(frames)).observation_space.leaves[0].levels == (0, 40)


def test_what_is_a_picture():
    rng = np.random.default_rng(0)
    units = np.geomspace(0.001, 1, 40)
    waves = np.sin(np.add.outer(np.arange(40), np.arange(40)) / 9 + rng.uniform(0, 7, (90, 1, 1)))
    pictures = [waves, rng.random((90, 16, 16, 3)), rng.integers(7, size=(90, 9, 9))]
    features = [
        rng.normal(size=(90, 10, 12)),
        rng.random((90, 40, 40)) * units,
        rng.random((90, 1, 40)).repeat(40, 1) * units,  # a window over slow sensors
        rng.random((90, 3, 10, 10)) * units[::4],
        rng.integers(0, [2] * 11 + [200], (90, 10, 12)),
    ]
    kinds = [log(x).observation_space.leaves[0].kind for x in pictures + features]
    assert kinds == ["image"] * len(pictures) + ["box"] * len(features)


def test_a_declared_space_holds_pictures_too_but_an_action_never_does():
    frames, box = ENCODINGS["unit"](dots(20)[0]), spaces.Box(0, 1, (12, 12))
    data = log(frames, frames, observation_space=box, action_space=box)
    assert (str(data.observation_space), str(data.action_space)) == (
        "image (12, 12)",
        "box (12, 12)",
    )
