import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import run_onnx
from run_onnx import OnnxController
from toy_tasks import TINY, sign_data

import seqrl
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space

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


@pytest.fixture(scope="module")
def limited(sign_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "limited.onnx"
    seqrl.load_policy(sign_run).export(path, rate_limit=0.25)
    return OnnxController(path)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf, 9e29, -9999])
@pytest.mark.parametrize("start", [0, 2])
def test_a_rate_limit_survives_a_fault_in_any_input(limited, fault, start):
    for name in list(limited.inputs):
        limited.reset()
        actions = []
        for step, sign in enumerate([1050, 950, 950, 950, 1050, 950]):
            faults = {name: fault} if step in (start, start + 1) else {}
            actions.append(limited.act(**{"observation": [sign, 7, 0]} | faults)[0])
            assert all(np.isfinite(limited.inputs[x]).all() for x in limited.about["state"]), name
        assert np.abs(np.diff(actions, axis=0)).max() <= 0.25001, name


def test_a_lost_read_back_changes_nothing(limited):
    def run(lost):
        limited.reset()
        faults = [{"previous_action": np.nan} if step in lost else {} for step in range(5)]
        pairs = zip([1050, 950, 950, 950, 950], faults, strict=True)
        return [limited.act([sign, 7, 0], reward=1, **x)[0] for sign, x in pairs]

    np.testing.assert_array_equal(run({1, 3, 4}), run(()))


def test_with_no_action_to_go_by_a_limit_starts_from_the_usual_one(limited):
    limited.reset()
    action, _ = limited.act([1050, 7, 0], limiting=1, previous_action=np.nan)
    assert action[0] == pytest.approx(sign_data().actions[:, 0].mean() + 0.25, abs=1e-3)


def test_a_faulty_target_gives_way_to_the_exported_one(exported):
    faulty, _ = OnnxController(exported).act(OBSERVATIONS[0], target_return=np.nan, horizon=np.inf)
    np.testing.assert_array_equal(faulty, OnnxController(exported).act(OBSERVATIONS[0])[0])


def test_counts_stay_whole_and_within_their_rate_limit(tmp_path):
    demand = np.random.default_rng(0).uniform(0, 40, (300, 1))
    data = seqrl.Dataset.from_arrays(
        observations=demand,
        actions=demand.round().astype(int),
        continuing=True,
        action_space=Space(leaves=[Leaf.of("box", (1,), "int64", 0, 40)]),
    )
    policy = seqrl.train(data, seqrl.BC(**TINY), steps=100)
    with pytest.raises(seqrl.SeqrlError, match="could never change"):
        policy.export(tmp_path / "counts.onnx", rate_limit=0.5)
    policy.export(tmp_path / "counts.onnx", rate_limit=2.6)
    deployed = OnnxController(tmp_path / "counts.onnx")
    orders = [deployed.act([x])[0][0] for x in (5, 35, 35, 35, 5)]
    assert orders[0] == round(orders[0]) and np.diff(orders).tolist() == [2, 2, 2, -2]


def test_the_file_names_no_folder_of_this_machine(exported):
    for folder in (Path(seqrl.__file__).parent, Path(np.__file__).parents[1], exported.parent):
        assert str(folder).encode() not in exported.read_bytes()


def test_a_faulty_state_reads_as_a_new_one(exported):
    faulty = OnnxController(exported)
    action, _ = faulty.act(OBSERVATIONS[0], **dict.fromkeys(faulty.about["state"], np.nan))
    np.testing.assert_array_equal(action, OnnxController(exported).act(OBSERVATIONS[0])[0])
