"""Learning in an environment, from a policy or from nothing."""

import json
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from toy_tasks import TINY, FollowTheSign, episodes_of, sign_data

import seqrl
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.learning.buffer import Buffer
from seqrl.nn.heads import HEADS
from seqrl.training import run

pytestmark = pytest.mark.usefixtures("no_onnx")

QUICK = {"round_updates": 30, "round_episodes": 16}


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "actions", ["discrete", pytest.param("continuous", marks=pytest.mark.slow)]
)
def test_udrl_learns_from_nothing_in_exactly_the_steps_allowed(actions, tmp_path):
    taken = []

    class Counted(FollowTheSign):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    method = seqrl.UDRL(**TINY, round_updates=30, round_episodes=24)
    policy = seqrl.train(
        None, method, env=partial(Counted, actions, 4), env_steps=1501, out=tmp_path
    )
    assert (
        len(taken)
        == policy.config.provenance["env_steps"]
        == metrics(tmp_path)[-1]["env_steps"]
        == 1501
    )
    assert seqrl.evaluate(policy, partial(FollowTheSign, actions, 4)).mean_return >= 3.6


def test_the_papers_commands_lie_just_above_the_best_episodes():
    data, method = episodes_of([[1.0] * n for n in (2, 10, 20, 3)]), seqrl.UDRL(command_episodes=2)
    commands = [method.exploration(data, np.random.default_rng(seed)) for seed in range(50)]
    targets = [command["target_return"] for command in commands]
    assert 15 <= min(targets) < 16 and 19 < max(targets) <= 20 and commands[0]["horizon"] == 15


@pytest.mark.parametrize(
    "method",
    [
        seqrl.SlimDT(**TINY),
        pytest.param(seqrl.DT(**TINY, head="gaussian"), marks=pytest.mark.slow),
        pytest.param(seqrl.OnlineDT(**TINY, head="squashed"), marks=pytest.mark.slow),
    ],
    ids=lambda method: method.name,
)
def test_finetuning_gets_past_data_that_is_never_right(method):
    """Every logged action is a little on the wrong side."""
    data = sign_data(good_share=0, episodes=20)
    data = data.replace(
        actions=np.float32([20, 0]) + (data.actions - [20, 0]) * np.float32([0.15, 1])
    )
    policy = seqrl.train(data, method, steps=300)
    assert seqrl.evaluate(policy, FollowTheSign).mean_return <= 1
    tuned = seqrl.finetune(policy, "FollowTheSign-v0", env_steps=6000, settings=QUICK)
    assert seqrl.evaluate(tuned, FollowTheSign).mean_return >= (
        7 if method.head == "squashed" else 11
    )
    assert tuned.task.best_return(12) > 6 and tuned.config.method == method.name


def test_entropy_stays_at_its_floor_where_the_data_has_none(tmp_path):
    method = seqrl.OnlineDT(**TINY, choice_entropy=0.5, learning_rate=0.02)
    seqrl.train(sign_data("discrete", good_share=1), method, steps=500, out=tmp_path)
    assert metrics(tmp_path)[-1]["entropy"] == pytest.approx(0.5 * np.log(3), abs=0.1)


@pytest.mark.parametrize(
    ("method", "critic", "rate"),
    [
        (seqrl.SlimDT(**TINY, anneal=False), True, 1e-3),
        (seqrl.SlimDT.paper().replace(**TINY, anneal=True, learning_rate=2e-3), False, 2e-3),
    ],
)
def test_only_a_paper_preset_keeps_its_rate_and_gets_no_critic(method, critic, rate, no_onnx):
    policy = seqrl.train(sign_data(episodes=2), method, steps=1)
    tuned = seqrl.finetune(policy, "FollowTheSign-v0", env_steps=24, settings={"round_updates": 1})
    assert (tuned.method.critic, tuned.method.learning_rate) == (critic, rate)


def test_a_target_turns_the_critic_off_unless_both_are_asked_for(sign_run, no_onnx):
    finetune = partial(seqrl.finetune, sign_run, "FollowTheSign-v0", env_steps=24)
    settings = {"target_return": 5, "round_updates": 1}
    assert finetune(settings=settings).method.critic is False
    with pytest.raises(seqrl.SeqrlError, match="acts only when there is no target"):
        finetune(settings=settings | {"critic": True})


def test_a_squashed_head_agrees_with_torchs_distributions():
    torch.manual_seed(0)
    space = Space.from_gymnasium(Box(-1, 1, (2,)))
    head = HEADS["squashed"](4, Task.unseen(space, space, 1))
    prediction = head(0.3 * torch.randn(1, 4).expand(20_000, 4), None)
    normal = torch.distributions.Normal(prediction.unsquashed, prediction.log_stds.exp())
    oracle = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    actions = head.act(prediction, torch.randn(20_000, 2))
    surprise = -oracle.log_prob(actions).sum(-1)
    assert head.entropy(prediction).mean().item() == pytest.approx(surprise.mean().item(), abs=0.03)
    # The loss leaves out what the weights cannot change.
    constant = (1 - actions.square()).log().sum(-1) + np.log(2 * np.pi)
    torch.testing.assert_close(
        head.loss(prediction, actions) + constant, surprise, atol=1e-3, rtol=0
    )


def test_the_buffer_keeps_whole_episodes():
    buffer = Buffer.of_data(episodes_of([[5.0], [1.0, 1.0], [3.0, 3.0], [0.0]], terminated=[2]))
    best, latest = (buffer.trimmed(2, keep).arrays for keep in ("best", "latest"))
    assert best["observations"][:, 0].tolist() == [0, 3, 4] and best["terminated"].tolist() == [
        0,
        1,
    ]
    assert latest["rewards"].tolist() == [3, 3, 0] and latest["lengths"].tolist() == [2, 1]


@pytest.mark.parametrize("write", [2, 4, 6])
def test_a_broken_finetuning_resumes_to_the_same_weights(sign_run, tmp_path, write):
    settings = {"round_updates": 3, "buffer_episodes": 12}
    finetune = partial(
        seqrl.finetune, sign_run, "FollowTheSign-v0", env_steps=500, settings=settings
    )
    with (
        mock.patch.multiple(run, CHECKPOINT_SECONDS=0, CHECKPOINT_SHARE=1e9),
        mock.patch("os.fsync", side_effect=[None] * write + [KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        finetune(out=tmp_path / "broken")
    resumed, whole = (
        finetune(out=tmp_path / "broken", resume=True),
        finetune(out=tmp_path / "whole"),
    )
    assert resumed.config.weights_sha256 == whole.config.weights_sha256
    assert resumed.task == whole.task
    assert [x["return"] for x in metrics(tmp_path / "broken")] == [
        x["return"] for x in metrics(tmp_path / "whole")
    ]


def test_the_commands(cli, sign_run, tmp_path):
    env, quick = ("--env", "FollowTheSign-v0"), ("--model.round-updates", 2)
    before = {path.name: path.read_bytes() for path in sign_run.iterdir()}
    seqrl.save_dataset(sign_data(episodes=5), log := tmp_path / "log.parquet")
    finetune = ("finetune", sign_run, *env, "--out", tmp_path / "run")
    assert "must keep its shape" in cli.refusal(*finetune, "--model.width", 8)
    assert "no field 'colour'" in cli.refusal(*finetune, "--model.colour", "red")
    assert "new folder" in cli.refusal("finetune", sign_run, *env, "--out", sign_run, "--overwrite")
    assert not (tmp_path / "run").exists()

    result = cli.json(*finetune, "--env-steps", 150, "--data", log, "--no-critic", *quick)
    assert (result["env_steps"], result["parent"]["steps"], result["data"]["steps"]) == (
        150,
        300,
        60,
    )
    assert cli.json("eval", tmp_path / "run", *env)["mean_return"] == 12
    assert "already exists" in cli.refusal(*finetune)
    assert before == {path.name: path.read_bytes() for path in sign_run.iterdir()}

    nothing = ("train", "--out", tmp_path / "udrl", "--method")
    assert "Give data" in cli.refusal(*nothing, "udrl")
    assert "Only udrl" in cli.refusal(*nothing, "slimdt", *env)
    with pytest.raises(seqrl.SeqrlError, match="bc cannot learn online"):
        seqrl.finetune(seqrl.train(log, "bc", steps=1), "FollowTheSign-v0")
    assert "use finetune" in cli.refusal(*nothing, "udrl", log, "--env-steps", 5)
    assert cli.json(*nothing, "udrl", *env, "--steps", 5, *quick)["steps"] == 5


def test_logged_data_may_lack_some_of_the_environments_choices():
    data = sign_data("discrete", episodes=6)
    arrays = {name: getattr(data, name) for name in ("observations", "rewards")}
    ends = np.arange(data.steps) % 12 == 11
    data = seqrl.Dataset.from_arrays(**arrays, actions=data.actions.clip(max=6), truncations=ends)
    env = partial(FollowTheSign, "discrete")
    policy = seqrl.train(data, seqrl.SlimDT(**TINY), env=env, steps=1)
    tuned = seqrl.finetune(policy, env, data=data, env_steps=30, settings={"round_updates": 1})
    assert tuned.task.action_space.categories == [3]


def test_a_run_from_nothing_resumes_in_an_environment_that_ignores_its_seed(tmp_path):
    class Unseeded(FollowTheSign):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    train = partial(seqrl.train, None, seqrl.UDRL(**TINY, round_updates=2), env=Unseeded, steps=6)
    finished, resumed = train(out=tmp_path), train(out=tmp_path, resume=True)
    assert (resumed.config.weights_sha256, resumed.task) == (
        finished.config.weights_sha256,
        finished.task,
    )
    assert finished.task.observations.std[1] > 0  # constant so far, but it may yet come to vary


def test_the_entropy_floor_counts_legal_choices_only(tmp_path):
    data = sign_data("discrete", episodes=5)
    data = data.replace(legal_actions=data.actions[:, None] == np.arange(5, 8))
    seqrl.train(data, seqrl.OnlineDT(**TINY), steps=100, out=tmp_path)
    assert metrics(tmp_path)[-1]["temperature"] == pytest.approx(0.1, abs=1e-3)
