import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import run_onnx
from run_onnx import OnnxController
from toy_tasks import TINY, sign_data

import seqrl
from seqrl.data.spaces import Leaf, Space

OBSERVATIONS = sign_data(episodes=3).observations


@pytest.fixture(scope="module")
def exported(sign_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "policy.onnx"
    seqrl.load_policy(sign_run).export(path)
    return path


def test_the_file_matches_the_python_actor_from_step_0(exported, sign_run):
    deployed, actor = OnnxController(exported), seqrl.load_policy(sign_run).actor()
    for step, observation in enumerate(OBSERVATIONS):
        action, outside = deployed.act(observation, reward=step % 2)
        np.testing.assert_allclose(action, actor.act(observation, step % 2), atol=1e-5)
        assert outside == []


def test_the_target_can_be_changed_when_it_runs(exported, sign_run):
    action, _ = OnnxController(exported).act(OBSERVATIONS[0], target_return=0, automatic=0)
    np.testing.assert_allclose(
        action, seqrl.load_policy(sign_run).actor(0).act(OBSERVATIONS[0]), atol=1e-5
    )


def test_the_file_stands_alone(exported):
    program = (
        "import sys, run_onnx; run_onnx.OnnxController(sys.argv[1]).act([1050, 7, 0]);"
        "assert not {'seqrl', 'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program, exported], check=True, cwd=Path(run_onnx.__file__).parent
    )
    assert [path.name for path in exported.parent.iterdir()] == ["policy.onnx"]


@pytest.mark.parametrize("reading", [1e6, -1e14, 1e38, np.inf, np.nan])
def test_a_wild_reading_is_reported_and_actions_stay_within_bounds(exported, reading):
    deployed = OnnxController(exported)
    deployed.act([1050, 7, 0])
    action, outside = deployed.act([reading, 7, 0], reward=reading)
    later, _ = deployed.act([1050, 7, 0], reward=1)
    assert outside == ["observation_0"]
    assert all(10 <= x[0] <= 30 and -3 <= x[1] <= 3 for x in (action, later))


def test_rate_limits_hold_and_a_file_is_not_replaced_unasked(sign_run, tmp_path, cli):
    path = tmp_path / "limited.onnx"
    cli.text("export", sign_run, path, "--rate-limit", "action_0=0.5")
    deployed = OnnxController(path)
    pushes = [deployed.act([sign, 7, 0], reward=1)[0][0] for sign in [1050] + 8 * [950]]
    assert pushes[0] > 25 and np.abs(np.diff(pushes)).max() == pytest.approx(0.5, abs=1e-5)

    assert "already exists" in cli.refusal("export", sign_run, path)
    for limit, message in (("1,2,3", "3 rate limits"), ("fan=1", "'fan' is not"), ("0", "above 0")):
        assert message in cli.refusal(
            "export", sign_run, tmp_path / "x.onnx", "--rate-limit", limit
        )


def test_names_and_labels_travel_with_the_file(tmp_path):
    def labelled(labels, name, **place):
        return Leaf.of(
            "discrete", (), "int64", 0, len(labels) - 1, labels=labels, names=[name], **place
        )

    modes, fans = np.random.default_rng(0).integers(2, size=(2, 200))
    leaves = [
        labelled(["cool", "heat"], "mode", path=["mode"]),
        labelled([0, 50], "fan", path=["fan"]),
    ]
    data = seqrl.Dataset.from_arrays(
        observations={"mode": modes, "fan": fans},
        actions=modes + fans,
        continuing=True,
        observation_space=Space(leaves=leaves),
        action_space=Space(leaves=[labelled([16, 20, 23], "setpoint")]),
    )
    policy = seqrl.train(data, seqrl.BC(**TINY), steps=150)
    policy.export(tmp_path / "policy.onnx")
    deployed, actor = OnnxController(tmp_path / "policy.onnx"), policy.actor()
    for mode, fan, setpoint in (("cool", 0, 16), ("cool", 50, 20), ("heat", 50, 23)):
        observation = {"fan": fan, "mode": mode}
        assert deployed.act(observation)[0] == actor.act(observation) == setpoint
    assert deployed.act({"mode": "heat", "fan": 25})[1] == ["fan"]
