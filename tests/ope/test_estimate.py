import re

import numpy as np
import pandas as pd
import pytest
from toy_tasks import TINY, Tank, record, sign_data, tank_data

import seqrl
from seqrl.data.alignment import aligned
from seqrl.data.holdout import pieces, provenance_of, without_held_out
from seqrl.data.sketches import sketch


@pytest.fixture(scope="module")
def estimator():
    return seqrl.Estimator(data=tank_data())


def test_estimates_follow_the_target_and_cover_the_truth(tank_run, estimator):
    for target in (50, 110, 170):
        found = seqrl.estimate(tank_run[0], estimator, target_return=target)
        truth = seqrl.evaluate(tank_run[0], Tank, episodes=40, target_return=target).mean_return
        low, high = found.interval
        assert low <= truth <= high and high - low < 70
        assert found.estimated_return == pytest.approx(found.logged_return + found.gain)
        assert found.estimated_return == pytest.approx(truth, abs=12)


def test_the_cached_model_gives_the_same_estimate(tank_run, estimator, monkeypatch):
    first = seqrl.estimate(tank_run[0], estimator)
    monkeypatch.delattr("seqrl.training.loop.Trainer.run")
    assert seqrl.estimate(tank_run[0], tank_data()) == first


@pytest.mark.slow
def test_it_judges_the_policy_and_not_its_target(estimator, no_onnx):
    """This one has only seen poor episodes, so it cannot earn what it is asked for."""
    data = estimator.data
    poor = data.stretches(*(x[(data.returns < 90) & ~data.terminated] for x in pieces(data)))
    policy = seqrl.train(poor, seqrl.SlimDT(**TINY), steps=200)
    found = seqrl.estimate(policy, estimator, target_return=190)
    assert found.estimated_return is None or found.estimated_return < 125


def test_the_command_labels_what_was_held_out(tank_run, cli):
    result = cli.json("eval", tank_run[0], "--data", tank_run[1], "--target-return", 120)
    held, seen = result["action_errors"]
    assert (held["data"], held["episodes"], seen["data"]) == ("held out", 16, "trained on")
    assert held["policy"] < 0.8 * held["usual_action"] and result["sensitivity"] > 1
    assert result["interval"][0] < result["estimated_return"] < result["interval"][1]
    assert result["reason"] is None
    assert result["logged_return"] == pytest.approx(tank_data().returns.mean(), rel=1e-5)
    assert "either" in cli.refusal("eval", tank_run[0])


def test_action_errors_equal_an_actors(tank_run):
    data, policy, squares = tank_data(3, seed=9), seqrl.load_policy(tank_run[0]), []
    for episode in map(data.episode, range(3)):
        actor = policy.actor(target_return=episode.returns[0])
        steps = zip(episode.observations, [0, *episode.rewards], episode.actions, strict=False)
        squares += [(actor.act(seen, reward) - logged) ** 2 for seen, reward, logged in steps]
    found = seqrl.estimate(policy, data)
    (errors,) = found.action_errors
    assert (errors.data, errors.usual_action) == ("held out", pytest.approx(1))
    assert errors.policy == pytest.approx(np.mean(squares) ** 0.5 / data.actions.std(), rel=1e-3)
    assert (found.estimated_return, found.interval) == (None, None) and "too few" in found.reason


def test_data_that_cannot_support_an_estimate_gets_a_reason(tank_run):
    found = seqrl.estimate(tank_run[0], tank_data(30).replace(rewards=None))
    assert (found.verdict, found.gain, found.gain_interval) == ("unclear", None, None)
    assert found.estimated_return is None and "no rewards" in found.reason
    fixed = record(Tank(), lambda _, x: 4 + x[1:] - 0.2 * x[:1], 30)
    found = seqrl.estimate(tank_run[0], fixed)
    assert found.gain is None and "always follows from" in found.reason
    assert re.search(r"about ±[\d.]+ to action.* for about \d+ episodes", found.advice)


def test_discrete_actions(no_onnx):
    data = sign_data("discrete")
    policy, estimator = (
        seqrl.train(data, seqrl.SlimDT(**TINY), steps=200),
        seqrl.Estimator(data=data),
    )
    for target in (0, 12):
        found = seqrl.estimate(policy, estimator, target_return=target)
        assert found.estimated_return == pytest.approx(target, abs=1.5)
    assert found.sensitivity > 0.9 and found.action_errors[0].data == "trained on"


@pytest.mark.parametrize("continuing", [False, True])
def test_held_out_pieces_are_recognised(continuing):
    data = tank_data(200)
    if continuing:
        data = data.replace(continuing=True, ends=data.ends[-1:], terminated=np.array([False]))
    kept, (starts, ends) = without_held_out(data, 0.2), pieces(data)
    seen, unseen = provenance_of(data, sketch(kept))
    truly = np.isin(data.observations[starts, 1], kept.observations[:, 1])
    assert not (seen & ~truly).any() and not (unseen & truly).any() and (seen | unseen).mean() > 0.9
    assert (ends - starts)[truly].sum() == kept.steps == pytest.approx(0.8 * data.steps, rel=0.08)
    assert continuing or kept.returns.max() == data.returns.max()


def test_a_table_is_matched_by_name_and_label():
    def table(modes, order):
        frame = pd.DataFrame(
            {
                "obs_t": [1.0, 2, 3],
                "obs_mode": modes,
                "action": [0.5, 1, 2],
                "episode": 0,
                "reward": 1.0,
            }
        )
        return seqrl.load_dataset(frame[order])

    names = ["obs_t", "obs_mode", "action", "episode", "reward"]
    task = seqrl.BC().task_of(table(["a", "b", "c"], names))
    later = aligned(table(["c", "c", "b"], names[::-1]), task)
    assert later.packed_observations(np.arange(3)).tolist() == [[1, 2], [2, 2], [3, 1]]
    with pytest.raises(seqrl.SeqrlError, match="holds 'z'"):
        aligned(table(["a", "z", "b"], names), task)


def test_trained_on_data_is_known_when_cut_rounded_or_inherited(tank_run, no_onnx):
    data, policy = tank_data(), seqrl.load_policy(tank_run[0])
    tuned = seqrl.finetune(policy, data=tank_data(10, seed=5), steps=1)
    expected, _ = provenance_of(data, policy.task.sketch)
    cut = data.stretches(data.starts, np.minimum(data.ends, data.starts + 20))
    rounded = data.replace(observations=data.observations.round(5), actions=data.actions.round(5))
    assert expected.sum() == 64
    for log, known in ((cut, policy), (rounded, policy), (data, tuned)):
        assert (provenance_of(log, known.task.sketch)[0] == expected).mean() > 0.95
    shorter = seqrl.estimate(policy, data.stretches(data.starts[:3], data.ends[:3]), horizon=5)
    assert shorter.logged_return == pytest.approx(
        np.mean([data.episode(i).rewards[:5].sum() for i in range(3)])
    )
