import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toy_tasks import TINY, Tank, record, save_d4rl, tank_data

import seqrl
from seqrl.learning.auto import Selection
from seqrl.ope.comparison import Comparison

pytestmark = pytest.mark.usefixtures("no_onnx")


class Echo(gymnasium.Env):
    """The last step pays for the sign that the first showed, five steps earlier."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.steps == 6 and action == self.cue)
        return np.float32([0, self.steps / 6]), reward, self.steps == 6, False, {}


def test_it_finds_the_backbone_that_a_task_needs():
    env, rng = Echo(), np.random.default_rng(0)
    data = record(env, lambda *_: env.cue if rng.random() < 0.8 else 1 - env.cue, 200)
    auto = seqrl.Auto(**TINY, injector="adaln", placement="after", critic=False)
    policy = seqrl.train(data, auto, env=Echo, steps=900)
    assert (policy.config.method, policy.method.backbone) == ("slimdt", "attention")
    assert "clearly beat the default" in " ".join(policy.config.provenance["selection"]["reasons"])
    assert seqrl.evaluate(policy, Echo, episodes=20).mean_return == 1


@pytest.mark.slow
def test_without_an_environment_it_keeps_its_budget_and_resumes(cli, tmp_path):
    data, run = save_d4rl(tank_data(), tmp_path / "tank.hdf5"), tmp_path / "run"
    words = (
        "train",
        data,
        "--out",
        run,
        "--method",
        "auto",
        "--model.width",
        16,
        "--model.batch-size",
        32,
    )
    result = cli.json(*words, "--steps", 700)
    trials = result["selection"]["trials"]
    assert len(trials) >= 3 and "Trying more" in result["improvement"]["reason"]
    assert result["steps"] + sum(x["steps"] for x in trials) == 700
    assert result["data"]["episodes"] == 80
    policy = seqrl.load_policy(run)
    assert seqrl.evaluate(policy, Tank).mean_return > 1.3 * tank_data().returns.mean()
    assert "Chose" in cli.text(*words, "--steps", 700, "--resume")
    assert seqrl.load_policy(run).config.weights_sha256 == policy.config.weights_sha256
    assert "other settings" in cli.refusal(*words, "--steps", 800, "--resume")


def test_where_trials_cannot_be_judged_it_says_so_and_trains_the_default():
    policy = seqrl.train(tank_data(4), seqrl.Auto(**TINY), steps=20)
    assert policy.config.provenance["steps"] == 20 and policy.method.injector == "adaln"
    assert "too few" in policy.config.provenance["selection"]["reasons"][0]


def test_noise_does_not_unseat_the_default():
    selection = Selection.__new__(Selection)
    selection.width, default = 100, np.array([[50.0, 50, 50, 50]])
    noisy, tiny, clear = (
        default + np.array([40, -20, 10, -10]),
        default + 0.5,
        default + np.array([8, 9, 7, 10]),
    )
    default, noisy, tiny, clear = (
        Comparison(x[None], x[None], 0 * x[None]) for x in (default, noisy, tiny, clear)
    )
    assert selection._clearly_best([default, noisy, tiny]) == 0
    assert selection._clearly_best([default, noisy, clear]) == 2
