"""Evaluations and callbacks while training, which must leave the training as it was."""

import json
import time
from functools import partial

import numpy as np
import pytest
import torch
from toy_tasks import TINY, FollowTheSign, Reach, Tank, reach_data, save_d4rl, sign_data, tank_data

import seqrl
from seqrl.data.holdout import without_held_out
from seqrl.learning import validation
from seqrl.methods import BUILT_IN, method_loader
from seqrl.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("no_onnx")

SIGN, TANK, METHOD = sign_data(episodes=10), tank_data(episodes=10), seqrl.SlimDT(**TINY)
VARIANTS = {
    **{name: {} for name in BUILT_IN if name != "auto"},
    "slimdt, recurrent": {"backbone": "state-space", "context": 4, "dropout": 0.1},
    "slimdt, with a critic": {"critic": True, "baseline": True},
    "generalist, scalar": {"tokens": "scalar"},
}


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def scores(reports, name):
    return {x["step"]: x[name] for x in reports if name in x}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_method_is_evaluated_and_trains_to_the_same_weights(variant):
    method = method_loader(variant.partition(",")[0])()(**TINY, **VARIANTS[variant])
    data, env = (reach_data(10), Reach) if variant == "goal" else (SIGN, FollowTheSign)
    reports, options = [], {"steps": 3, "env": env, "hold_out": 0.2}

    def callback(report):
        reports.append(report | {"drawn": torch.rand(())})

    watched = seqrl.train(data, method, evaluate_every=2, callback=callback, **options)
    plain = seqrl.train(data, method, **options)
    assert watched.config.weights_sha256 == plain.config.weights_sha256
    losses, returns = scores(reports, "held_out_loss"), scores(reports, "mean_return")
    assert list(losses) == list(returns) == [2, 3] and np.isfinite([*losses.values()]).all()
    assert returns[3] == seqrl.evaluate(plain, env).mean_return


def test_the_scores_improve_and_reach_every_log(cli, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    data, run = save_d4rl(sign_data(), tmp_path / "sign.hdf5"), tmp_path / "run"
    flags = "--env FollowTheSign-v0 --hold-out 0.2 --steps 205 --evaluate-every 10 --tensorboard"
    status, _, shown = cli.run("train", data, "--out", run, "--model.width", 16, *flags.split())
    assert status == 0
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    for name in ("mean_return", "held_out_loss"):
        logged = scores(rows(run), name)
        assert list(logged) == [*range(10, 205, 10), 205]
        assert {x.step: x.value for x in board.Scalars(name)} == pytest.approx(logged)
        assert f"{name} {logged[205]:.4g}" in shown
    assert logged[205] < logged[10] and rows(run)[-1]["mean_return"] == 12


class Centred(seqrl.Model):
    """Its loss is the mean of the rewards, less a centre that `prepare` fits."""

    exports = False
    inputs = initial_state = step = None

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))
        self.centre = torch.nn.Buffer(torch.zeros(1))

    def prepare(self, data):
        self.centre[:].fill_(float(data.rewards.mean()))
        self.labels = torch.tensor(data.rewards) - self.centre

    def sample(self):
        return self.labels

    def phases(self):
        optimizer = torch.optim.SGD(self.parameters())
        return [seqrl.Phase(lambda x: (x.mean() + 0 * self.unused, {}), [optimizer])]


class Centring(seqrl.Method):
    name = "centring"

    def build(self, task):
        return Centred()


def test_the_held_out_loss_is_of_the_held_out_episodes_on_the_scale_of_training():
    reports, kept = [], without_held_out(TANK, 0.2)
    seqrl.train(TANK, Centring(), steps=1, hold_out=0.2, evaluate_every=1, callback=reports.append)
    held = (TANK.rewards.sum() - kept.rewards.sum()) / (TANK.steps - kept.steps)
    assert abs(held - kept.rewards.mean()) > 0.01
    assert reports[0]["held_out_loss"] == pytest.approx(held - kept.rewards.mean(), abs=1e-4)
    assert "mean_return" not in reports[0]


def test_each_of_several_tasks_has_its_scores():
    reports, data = [], {"tank": TANK, "sign": SIGN}
    options = {"steps": 2, "hold_out": 0.2, "evaluate_every": 5, "callback": reports.append}
    policy = seqrl.train(data, seqrl.Generalist(**TINY), env=[Tank, FollowTheSign], **options)
    last = reports[-1]
    assert last["mean_return/tank"] == seqrl.evaluate(policy, Tank, task="tank").mean_return
    for name in ("mean_return", "held_out_loss"):
        assert last[name] == pytest.approx((last[f"{name}/tank"] + last[f"{name}/sign"]) / 2)


def test_fine_tuning_on_a_log_that_never_ends_has_a_held_out_loss():
    old, new = (tank_data(episodes=20, seed=x).replace(continuing=True) for x in (0, 1))
    reports, start = [], seqrl.train(old, METHOD, steps=1)
    options = {"steps": 2, "hold_out": 0.3, "evaluate_every": 1, "callback": reports.append}
    seqrl.finetune(start, data=new, **options)
    assert list(scores(reports, "held_out_loss")) == [1, 2]


@pytest.mark.parametrize("start", ["nothing", "a policy"])
def test_learning_online_is_evaluated_and_trains_to_the_same_weights(start, tmp_path):
    method, reports = seqrl.UDRL(**TINY, round_updates=2, round_episodes=1), []
    if start == "nothing":
        learn = partial(seqrl.train, None, method)
    else:
        learn = partial(seqrl.finetune, seqrl.train(TANK, method, steps=1))
    watched = learn(env=Tank, steps=10, evaluate_every=3, callback=reports.append, out=tmp_path)
    assert watched.config.weights_sha256 == learn(env=Tank, steps=10).config.weights_sha256
    assert list(returns := scores(reports, "mean_return")) == [4, 6, 10]
    assert returns[10] == seqrl.evaluate(watched, Tank).mean_return


def test_auto_reports_only_its_final_run():
    reports, options = [], {"steps": 20, "env": FollowTheSign, "evaluate_every": 100}
    policy = seqrl.train(SIGN, seqrl.Auto(**TINY), callback=reports.append, **options)
    assert [x["step"] for x in reports if "mean_return" in x] == [policy.config.provenance["steps"]]


@pytest.mark.parametrize("data", [SIGN, None], ids=["offline", "online"])
def test_evaluations_and_callbacks_take_none_of_the_budget(monkeypatch, data):
    now, update = [0.0], Trainer.update

    def wait(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(Trainer, "update", lambda *args: (wait(1), update(*args)))
    evaluate = validation.evaluate
    monkeypatch.setattr(validation, "evaluate", lambda *x, **y: (wait(100), evaluate(*x, **y))[1])
    options = {"env": FollowTheSign, "evaluate_every": 2, "callback": lambda _: wait(100)}
    method = METHOD if data else seqrl.UDRL(**TINY, round_updates=2)
    facts = seqrl.train(data, method, seconds=6, **options).config.provenance
    assert (facts["steps"], facts["seconds"]) == (6, 6) and now[0] > 600


def test_a_callback_that_raises_leaves_a_run_that_resumes_from_that_step(tmp_path):
    def train(out, **more):
        options = {"steps": 9, "env": FollowTheSign, "hold_out": 0.2, "evaluate_every": 3}
        method = METHOD.replace(**VARIANTS["slimdt, recurrent"])
        return seqrl.train(SIGN, method, out=tmp_path / out, **options, **more)

    with pytest.raises(ZeroDivisionError):
        train("broken", callback=lambda report: 1 / (report["step"] - 6))
    reports = []
    resumed = train("broken", callback=reports.append, resume=True)
    assert list(scores(reports, "mean_return")) == [9]
    assert resumed.config.weights_sha256 == train("whole").config.weights_sha256
    for name in ("mean_return", "held_out_loss"):
        assert scores(rows(tmp_path / "broken"), name) == scores(rows(tmp_path / "whole"), name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to evaluate on"),
        ({"method": "auto"}, "nothing to evaluate on"),
        ({"method": seqrl.Goal(**TINY), "env": FollowTheSign}, "cannot play this policy.*goal"),
        ({"data": SIGN.stretches(np.array([0, 0]), np.array([12, 12])), "hold_out": 0.5}, "told"),
        ({"evaluate_every": 0}, "evaluate_every cannot be 0"),
        ({"callback": "print"}, "callback cannot be 'print'"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_before_training(tmp_path, options, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.train(
            **{"data": SIGN, "steps": 2, "evaluate_every": 1, "out": tmp_path / "run"} | options
        )
    assert not (tmp_path / "run").exists()
