"""Plans, guidance, goals and skills, and the Trajectory Transformer's search."""

import numpy as np
import pytest
import torch
from toy_tasks import FollowTheSign, Reach, episodes_of, prepared, reach_data, record, sign_data

import seqrl
from seqrl.methods.autoregressive.trajectory_model import VALUE
from seqrl.nn.bins import Bins

pytestmark = pytest.mark.usefixtures("no_onnx")

SMALL = {"width": 48, "batch_size": 64}
PLANNERS = [seqrl.Diffuser, seqrl.DecisionDiffuser, seqrl.TrajectoryTransformer]


@pytest.mark.parametrize("kind", PLANNERS)
def test_a_plan_is_in_raw_units_and_follows_the_dynamics(kind):
    rng, env = np.random.default_rng(0), Reach()
    data = record(env, lambda *_: np.float32(rng.normal([4, -2], 0.3)), 40)
    data = data.replace(observations=data.observations["observation"], rewards=data.actions[:, 0])
    data = seqrl.Dataset.from_arrays(
        **{name: getattr(data, name) for name in ("observations", "actions", "rewards")},
        truncations=np.arange(data.steps) % 20 == 19,
    )
    actor = seqrl.train(data, kind(**SMALL), steps=200).actor(seed=0)
    with pytest.raises(seqrl.SeqrlError, match="Call act first"):
        actor.plan()
    action, plan = actor.act([960, 1040]), actor.plan()
    assert plan.steps.tolist() == list(range(9))
    np.testing.assert_allclose(plan.observations[0], [960, 1040], atol=1e-3)
    np.testing.assert_allclose(
        plan.observations[:5], [960, 1040] + plan.steps[:5, None] * [4, -2], atol=4
    )
    np.testing.assert_allclose(action, [4, -2], atol=1.2)
    assert (
        plan.actions is None
        if kind is seqrl.DecisionDiffuser
        else (plan.actions[0] == action).all()
    )


@pytest.mark.parametrize(
    ("method", "off"),
    [
        (seqrl.Diffuser(**SMALL, favour=0), {"guidance": 0}),
        (seqrl.DecisionDiffuser(**SMALL, favour=0), {"guidance": 0}),
        (seqrl.TrajectoryTransformer(**SMALL, favour=0, plan_steps=2), {"ranked": False}),
        (
            seqrl.TrajectoryTransformer(**SMALL, favour=0, plan_steps=2, values="return"),
            {"ranked": False},
        ),
    ],
    ids=["diffuser", "decision-diffuser", "search", "search-by-return"],
)
def test_it_is_guidance_that_finds_the_good_minority_whatever_the_rewards_units(method, off):
    data = sign_data(good_share=0.4, length=6, episodes=100)
    policy = seqrl.train(data.replace(rewards=data.rewards / 1000), method, steps=300)

    class Small(FollowTheSign):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward / 1000, *rest

    guided, unguided = (
        1000 * seqrl.evaluate(x, lambda: Small(length=6), episodes=24).mean_return
        for x in (policy, policy.with_settings(**off))
    )
    assert guided >= 5.4 and unguided <= 4


def test_the_decision_diffuser_obeys_a_low_target():
    policy = seqrl.train(sign_data(good_share=0.5), seqrl.DecisionDiffuser(**SMALL), steps=200)
    assert seqrl.evaluate(policy, FollowTheSign, target_return=0).mean_return <= 1


@pytest.fixture(scope="module")
def to_goal():
    return seqrl.train(reach_data(), seqrl.Diffuser(width=64, batch_size=128), steps=400)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sampler": "ddpm"},
        {"sampler": "dpm-solver++"},
        {"warm_start": 0.5},
        {"replan_every": 2},
    ],
    ids=str,
)
def test_diffuser_reaches_an_inpainted_goal(to_goal, changes):
    assert seqrl.evaluate(to_goal.with_settings(**changes), Reach, episodes=24).success_rate >= 0.9


def test_a_plan_ends_at_the_goal_and_is_kept_until_the_next_is_due(to_goal, tmp_path):
    policy = to_goal.with_settings(replan_every=2)
    actor, plans = policy.actor(goal=[1040, 960], seed=0), []
    for _ in range(3):
        action = actor.act({"observation": [980, 1000], "achieved_goal": [980, 1000]})
        plans.append(plan := actor.plan())
        assert (plan.actions[plan.steps == 0] == action).all()
        np.testing.assert_allclose(plan.observations["achieved_goal"][-1], [1040, 960], atol=1e-2)
    assert (plans[0].actions == plans[1].actions).all() and (
        plans[1].actions != plans[2].actions
    ).any()
    with pytest.raises(seqrl.SeqrlError, match="set replan_every to 1"):
        policy.export(tmp_path / "policy.onnx")


def one_constraint_at_a_time(episodes=300):
    """Straight walks. Those labelled "east" go east and those labelled "north" go north, whatever
    else they do; none has both labels, and some have neither."""
    rng = np.random.default_rng(0)
    labels = np.eye(3)[np.arange(episodes) % 3, :2]
    paces = rng.uniform(-1, 1, (episodes, 2))
    paces = np.where(labels, abs(paces), paces)
    places = rng.uniform(-10, 10, (episodes, 1, 2)) + paces[:, None] * np.arange(30)[:, None]
    flags = {
        name: np.repeat(x, 30).astype(bool)
        for name, x in zip(("east", "north"), labels.T, strict=True)
    }
    return seqrl.Dataset.from_arrays(
        observations={"place": places.reshape(-1, 2), **flags},
        actions=np.repeat(paces, 30, axis=0),
        truncations=np.arange(30 * episodes) % 30 == 29,
    )


def test_constraints_combine_with_and_and_not():
    method = seqrl.DecisionDiffuser(width=64, batch_size=128, skills="east,north")
    policy = seqrl.train(one_constraint_at_a_time(), method, steps=600)

    def signs(*skills):
        actor, moves = policy.actor(skills=skills, seed=0), []
        for start in np.random.default_rng(1).uniform(-5, 5, (100, 2)):
            actor.reset()
            actor.act({"place": start})
            moves.append(actor.plan().observations["place"][-1] - start)
        return np.array(moves) > 0

    assert signs("east", "north").all(1).mean() >= 0.9
    assert (signs("East", "not north") == [True, False]).all(1).mean() >= 0.9
    assert (~signs("not east")[:, 0]).mean() >= 0.9
    assert signs().all(1).mean() < 0.7
    for skills, message in (
        ("west", "no skill 'west'.*east, north"),
        ("east,not east", "both for"),
    ):
        with pytest.raises(seqrl.SeqrlError, match=message):
            policy.actor(skills=skills)


def test_a_text_column_of_a_table_gives_skills(cli, tmp_path):
    rows = [f"{i // 4},{i % 4},{['walk', 'run'][i // 4 % 2]},0.5,{i % 3}.5" for i in range(16)]
    (log := tmp_path / "log.csv").write_text(
        "\n".join(["episode,obs_x,obs_gait,action,reward", *rows])
    )
    flags = ("--method", "decision-diffuser", "--model.skills", "obs_gait", "--steps", 1)
    cli.json("train", log, "--out", tmp_path / "run", *flags)
    policy = seqrl.load_policy(tmp_path / "run")
    assert policy.task.skills == ("run", "walk")
    assert policy.actor(skills="not walk").act({"obs_x": 1}) == pytest.approx(0.5)


@pytest.mark.parametrize("tokens", ["grouped", "scalar"])
@pytest.mark.parametrize("backbone", ["attention", "local-attention", "convolution", "state-space"])
def test_the_cached_search_equals_the_uncached_one(backbone, tokens):
    """Through the episode's start, where history is padding, and past where the window slides."""
    data = sign_data("mixed", episodes=6)
    sizes = {"width": 16, "batch_size": 8, "context": 4, "history": 2, "plan_steps": 4}
    sizes["heads"] = 2 if "attention" in backbone else 1
    policy = seqrl.train(
        data, seqrl.TrajectoryTransformer(**sizes, backbone=backbone, tokens=tokens), steps=20
    )
    cached, uncached = (policy.with_settings(cache=x).actor(seed=0) for x in (True, False))
    for step in range(4):
        for actor in (cached, uncached):
            actor.act(data.observations[step], 1.0)
        ours, theirs = cached.plan(), uncached.plan()
        np.testing.assert_allclose(ours.observations, theirs.observations, atol=1e-2)
        np.testing.assert_array_equal(ours.actions["push"], theirs.actions["push"])


@pytest.mark.parametrize("tokens", ["grouped", "scalar"])
def test_no_prediction_sees_a_value_or_the_future(tokens):
    method = seqrl.TrajectoryTransformer(
        width=16, tokens=tokens, backbone="attention", values="return"
    )
    planner = prepared(method, sign_data(episodes=6)).eval()
    (rows, mask, _), model = planner.sample(), planner.model
    losses, shown = model.losses(rows, rows, mask), rows.clone()
    shown[..., VALUE] = 20 * torch.rand_like(shown[..., VALUE])
    torch.testing.assert_close(model.losses(rows, shown, mask), losses)
    shown[:, -1, -1] += 5  # the last number, which no prediction within the window may read
    torch.testing.assert_close(model.losses(rows, shown, mask)[:, 1:], losses[:, 1:])


def test_value_tokens_are_the_discounted_return_after_the_step():
    data = episodes_of([[1.0, 2.0, 4.0], [8.0, 8.0]], terminated=[0])
    method = seqrl.TrajectoryTransformer(
        values="return", discount=0.5, termination_penalty=12, history=0, favour=0
    )
    rows, _, weights = prepared(method, data).sample()
    windows = {
        int(x[0, 2]): (x[1:, :2].tolist(), (w[1:] > 0).tolist())
        for x, w in zip(rows, weights, strict=True)
    }
    assert windows[0][0] == [[1, 2 - 8 / 2], [2, -8]]
    assert windows[2] == ([[-8, 0], [0, 0]], [[True, True, True, False]] * 2)  # it stays stopped
    assert windows[4][1] == [[True, True, False, False], [False] * 4]  # what followed is unknown


def test_bins_hold_equal_counts_and_none_is_empty():
    bins, spike = Bins(3, 4), np.r_[np.zeros(90), np.arange(1, 11)]
    columns = np.stack([np.arange(100), spike, np.tile([3, 7], 50)], axis=1).astype("f4")
    for i, column in enumerate(columns.T):
        bins.fit(i, column)
    counts = [torch.bincount(x).tolist() for x in bins(torch.from_numpy(columns)).T]
    assert counts == [[25] * 4, [90, 10], [50, 50]]
    assert bins.centres[bins.used].tolist() == [12, 37, 62, 87, 0, 5.5, 3, 7]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: seqrl.Diffuser(denoiser="unet"), r"plan_rows \(9\) to be a multiple of 4"),
        (lambda: seqrl.Diffuser(sampling_steps=101), "cannot exceed the 100 levels"),
        (lambda: seqrl.Diffuser(replan_every=4, plan_span=100), "Replan more often"),
        (lambda: seqrl.TrajectoryTransformer(history=2), "must hold the history"),
        (lambda: seqrl.train(sign_data().replace(rewards=None), "diffuser"), "--model.goal"),
        (lambda: seqrl.train(sign_data(), seqrl.DecisionDiffuser(skills=2)), "Give flags"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        make()


@pytest.mark.parametrize("kind", PLANNERS)
def test_images_are_refused_with_what_to_use(kind):
    arrays = {"actions": np.zeros(4), "rewards": np.ones(4), "terminations": np.ones(4)}
    data = seqrl.Dataset.from_arrays(observations=np.zeros((4, 8, 8), np.uint8), **arrays)
    with pytest.raises(seqrl.SeqrlError, match=r"cannot generate images or text\. Use slimdt"):
        seqrl.train(data, kind(), steps=1)


def test_a_truncation_is_not_taken_for_a_standstill():
    steps = np.tile(np.arange(6.0), 60)
    starts = np.random.default_rng(0).uniform(0, 30, 60).repeat(6)
    arrays = {"actions": 0 * steps, "rewards": 0 * steps, "truncations": steps == 5}
    data = seqrl.Dataset.from_arrays(observations=(starts + steps)[:, None], **arrays)
    actor = seqrl.train(data, seqrl.DecisionDiffuser(**SMALL, plan_rows=5), steps=200).actor(seed=0)
    actor.act([10])
    np.testing.assert_allclose(actor.plan().observations[:, 0], [10, 11, 12, 13, 14], atol=0.4)


def test_a_skill_that_moves_nothing_is_obeyed_beside_a_return():
    left = np.arange(400) // 10 % 2 == 0
    observations = {"still": np.zeros((400, 1)), "left": left, "right": ~left}
    arrays = {
        "actions": 1 - 2.0 * left,
        "rewards": np.ones(400),
        "truncations": np.arange(400) % 10 == 9,
    }
    data = seqrl.Dataset.from_arrays(observations=observations, **arrays)
    policy = seqrl.train(data, seqrl.DecisionDiffuser(**SMALL, skills="left,right"), steps=100)
    actions = [policy.actor(skills=skill).act({"still": [0]}) for skill in ("left", "right")]
    np.testing.assert_allclose(np.ravel(actions), [-1, 1], atol=0.2)


def test_a_discounted_target_does_not_run_away_when_rewards_fall_short():
    method = seqrl.DecisionDiffuser(**SMALL, discount=0.9, saturate=False, return_encoding="total")
    model = seqrl.train(sign_data(), method, steps=1).model
    state, inputs = (
        model.initial_state(1),
        model.inputs(1) | {"target_return": torch.tensor([[12.0]])},
    )
    asked = [(state := model.step(state, inputs)[1])["remaining"].item() for _ in range(5)]
    assert asked == [asked[0]] * 5


def test_a_finished_episode_can_earn_exactly_nothing():
    bins = Bins(1, 6)
    bins.fit(0, np.random.default_rng(0).uniform(1, 3, 100), exact_zero=True)
    assert bins.centres[0, bins(torch.zeros(1, 1))].item() == 0
