import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from run_onnx import OnnxController
from toy_tasks import FollowTheSign, Tank, record, save_d4rl, sign_data, tank_data

import seqrl
from seqrl.data.naming import names_of
from seqrl.data.spaces import Space
from seqrl.data.text import as_strings
from seqrl.nn.tokens import Tokenizer, mu_law

ORDERS = ["go to the dark side", "go to the lit side", "geh ins Grüne"]


class Obey(gymnasium.Env):
    """One half of a picture is lit, and the text says which half to pick, or neither."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (8, 8), np.uint8), order=spaces.Text(30)
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        lit, order = self.np_random.integers([2, 3])
        picture = np.zeros((8, 8), np.uint8)
        picture[:, 4 * lit : 4 * lit + 4] = 255
        self.right, self.seen = (
            [1 - lit, lit, 2][order],
            {"picture": picture, "order": ORDERS[order]},
        )
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, float(action == self.right), True, False, {}


def obey_data():
    env = Obey()
    return record(env, lambda *_: env.right, 120)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`contrary` has the spaces of `sign`, one episode in six of its size, and no rewards."""
    contrary = sign_data(good_share=0, episodes=10).replace(rewards=None)
    datasets = {"sign": sign_data(), "contrary": contrary, "tank": tank_data(), "obey": obey_data()}
    folder = tmp_path_factory.mktemp("generalist")
    seqrl.train(datasets, seqrl.Generalist(width=32, batch_size=32), steps=300, out=folder)
    return folder


def test_one_policy_learns_vectors_images_and_text(run, no_onnx):
    assert seqrl.evaluate(run, FollowTheSign, task="sign").mean_return == 12
    assert seqrl.evaluate(run, FollowTheSign, task="Sign", target_return=0).mean_return < 1
    assert seqrl.evaluate(run, FollowTheSign, task="contrary").mean_return == 0
    assert seqrl.evaluate(run, Tank).mean_return > 160
    result = seqrl.evaluate(run, Obey, episodes=30)
    assert (result.task, result.mean_return) == ("obey", 1)


def test_the_backbone_is_stored_once(run):
    from safetensors.torch import load_file

    policy, names = seqrl.load_policy(run), load_file(run / "model.safetensors")
    backbones = [policy.for_task(x).model.backbone.state_dict() for x in ("sign", "obey")]
    torch.testing.assert_close(*backbones)
    assert sum(".backbone." in name for name in names) == len(backbones[0])


def test_a_prompt_picks_the_task(run, no_onnx):
    policy = seqrl.load_policy(run)
    contrary = sign_data(good_share=0).replace(rewards=None)
    for name, data in (("sign", sign_data()), ("contrary", contrary), ("tank", tank_data())):
        assert policy.choose(None, data.episode(0)).task.name == name
    assert policy.actor(prompt=contrary.episode(0)).act([1050, 7, 0])[0] < 20


def test_an_unclear_task_is_refused(run):
    policy = seqrl.load_policy(run)
    for mistake, message in [
        (policy.actor, "several tasks: sign, contrary, tank, obey"),
        (lambda: policy.actor(task="pong"), "no one task 'pong'"),
        (lambda: seqrl.evaluate(policy, FollowTheSign), "fits several .*: sign, contrary"),
        (lambda: seqrl.evaluate(policy, "CartPole-v1"), "fits none"),
        (lambda: policy.actor(prompt=sign_data("discrete")), "fits none"),
        (lambda: seqrl.train([sign_data(), tank_data()]), "learns one task"),
    ]:
        with pytest.raises(seqrl.SeqrlError, match=message):
            mistake()


def test_a_task_with_text_exports(run, tmp_path):
    policy = seqrl.load_policy(run)
    media = policy.export(tmp_path / "obey.onnx", task="obey")["media"]
    assert media == {"text_1": "observation['order']", "image_0": "observation['picture']"}
    env = Obey()
    for seed in range(8):
        seen, _ = env.reset(seed=seed)
        text = np.frombuffer(seen["order"].encode().ljust(30, b"\0"), np.uint8)
        action, _ = OnnxController(tmp_path / "obey.onnx").act(
            [], text_1=text, image_0=seen["picture"]
        )
        assert action == env.right


def test_fine_tuning_on_new_spaces_and_on_known_ones(run, no_onnx, cli, tmp_path):
    parent = seqrl.load_policy(run)
    new = seqrl.finetune(parent, data=sign_data("discrete", episodes=10), steps=1)
    torch.testing.assert_close(
        new.model.backbone.state_dict(),
        parent.for_task("tank").model.backbone.state_dict(),
        atol=0.02,
        rtol=0,
    )
    new = seqrl.finetune(parent, data=sign_data("discrete", episodes=10), steps=150)
    assert seqrl.evaluate(new, lambda: FollowTheSign("discrete")).mean_return == 12

    data = save_d4rl(sign_data(episodes=10), tmp_path / "more.hdf5")
    assert cli.json("finetune", run, "--data", data, "--out", tmp_path / "on", "--steps", 2)[
        "tasks"
    ] == ["more"]
    assert seqrl.evaluate(tmp_path / "on", FollowTheSign).mean_return == 12
    assert "new folder" in cli.refusal("finetune", run, "--data", data, "--out", run, "--overwrite")


def test_multi_game_dt_on_several_files(cli, tmp_path, no_onnx):
    files = [
        save_d4rl(x, tmp_path / f"{k}.hdf5") for k, x in (("a", sign_data()), ("b", tank_data()))
    ]
    flags = (
        "--method",
        "multi-game-dt",
        "--model.width",
        32,
        "--model.batch-size",
        32,
        "--steps",
        250,
    )
    assert cli.json("train", *files, "--out", tmp_path / "run", *flags)["tasks"] == ["a", "b"]
    assert cli.json("eval", tmp_path / "run", "--env", "FollowTheSign-v0")["mean_return"] > 11
    assert cli.json("eval", tmp_path / "run", "--env", "Tank-v0")["mean_return"] > 140


def test_gatos_tokens():
    assert mu_law(torch.tensor([-256.0, 0, 1])).tolist() == pytest.approx([-1, 0, 0.4547], abs=1e-4)
    ids = Tokenizer([0, 0, 3], [0, 0, 5])(torch.tensor([1.0, -1e9, 7]))
    assert ids.tolist() == [1024 + 744, 1024, 2]
    actions = Tokenizer([0], [0], (np.array([10.0]), np.array([30.0])))
    values = torch.tensor([[10.0], [17.3], [30.0]])
    torch.testing.assert_close(actions.decode(actions(values)), values, atol=0.01, rtol=0)


def bare(observations):
    """The μ-law ends at 256, and noise would fill many bins."""
    return (observations - 1000) * [1, 0, 0]


@pytest.mark.slow
def test_gato_learns_and_its_prompt_tells_like_tasks_apart():
    sign = sign_data("discrete")
    sign = sign.replace(observations=bare(sign.observations))
    idle = sign.replace(actions=np.full(sign.steps, 6), rewards=None)
    small = {"width": 32, "layers": 2, "heads": 2, "context_tokens": 36, "batch_size": 16}
    method = seqrl.Generalist.paper().replace(**small, dropout=0, muon=True, learning_rate=0.015)
    policy = seqrl.train({"sign": sign, "idle": idle, "obey": obey_data()}, method, steps=450)

    def env():
        plain = FollowTheSign("discrete")
        return gymnasium.wrappers.TransformObservation(plain, bare, None)

    assert seqrl.evaluate(policy, env, task="sign").mean_return > 10
    assert seqrl.evaluate(policy, env, task="sign", prompt=idle.episode(0)).mean_return < 2
    assert seqrl.evaluate(policy, Obey, episodes=30).mean_return > 0.85


def test_data_of_another_task_never_inherits_a_head(run, no_onnx):
    parent, tank = seqrl.load_policy(run), tank_data(10)
    arrays = {"rewards": tank.rewards, "truncations": np.isin(np.arange(tank.steps), tank.ends - 1)}
    for observations, actions in [
        (tank.observations, 1 * (tank.actions > 5)),
        (tank.observations, tank.actions + 40),
        (tank.observations + 5000, tank.actions),
    ]:
        data = seqrl.Dataset.from_arrays(observations=observations, actions=actions, **arrays)
        new = seqrl.finetune(parent, data=data, steps=1)
        assert new.config.provenance["started_from"] == [None]
        assert actions.min() <= new.actor().act(observations[0]) <= actions.max()
        with pytest.raises(seqrl.SeqrlError, match=r"discrete in the data|not of the policy's"):
            seqrl.finetune(seqrl.train(tank, seqrl.BC(width=8), steps=1), data=data, steps=1)


def test_fine_tuning_keeps_scales_and_what_the_user_set(no_onnx):
    plain = tank_data(10).replace(action_space=Space.infer(np.zeros((1, 1)), "action"))
    parent = seqrl.train(plain, seqrl.SlimDT(width=8, weight_decay=0.5), steps=30)
    more = plain.replace(actions=1.15 * plain.actions)
    new = seqrl.finetune(parent, data=more, steps=1, settings={"learning_rate": 1e-9})
    assert new.actor().act([3, 0]) == pytest.approx(parent.actor().act([3, 0]), abs=1e-4)
    assert new.method.weight_decay == 0.5
    with pytest.raises(seqrl.SeqrlError, match="keep its shape"):
        seqrl.finetune(parent, data=more, steps=1, settings={"width": 16})
    with pytest.raises(seqrl.SeqrlError, match="cannot go on"):
        seqrl.finetune(seqrl.train(plain, "diffuser", steps=1), data=more)


def test_task_names_never_collide():
    assert names_of(["x/a.csv", "y/A.csv", "a-1.csv", "logs/*.csv", "D4RL/door/human-v2"]) == [
        "a-1-1",
        "A-2",
        "a-1-3",
        "logs",
        "D4RL/door/human-v2",
    ]


def test_text_survives_collecting_and_saving(tmp_path):
    import minari

    data = seqrl.collect(Obey, episodes=12)
    seqrl.save_dataset(data, tmp_path / "log")
    assert set(as_strings(data.observations["order"])) == set(ORDERS)
    assert seqrl.load_dataset(tmp_path / "log").fingerprint == data.fingerprint
    assert minari.MinariDataset(tmp_path / "log/data")[0].observations["order"][0] in ORDERS


def test_bad_text_is_refused(run, no_onnx):
    actor, picture = seqrl.load_policy(run).actor(task="obey"), np.zeros((8, 8), np.uint8)
    for order, message in (("x" * 33, "room for 30"), (5, "Pass a string")):
        with pytest.raises(seqrl.SeqrlError, match=message):
            actor.act({"picture": picture, "order": order})
