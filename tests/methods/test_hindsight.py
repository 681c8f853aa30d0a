"""Goals, commands, summaries and predicted returns, and the hybrid injector."""

import copy
import itertools

import numpy as np
import pandas
import pytest
import torch
from toy_tasks import (
    TINY,
    FollowTheSign,
    Reach,
    episodes_of,
    prepared,
    reach_data,
    read,
    record,
    row,
    sign_data,
)

import seqrl
from seqrl.data.goals import later_rows, reached
from seqrl.data.windows import WindowSampler
from seqrl.policy.request import Request

pytestmark = pytest.mark.usefixtures("no_onnx")

BACKBONES = ("attention", "local-attention", "convolution", "state-space")
INJECTORS = ("adaln", "concat", "product", "k-qv", "hybrid", "token")
KINDS = {
    "goal": lambda **x: seqrl.Goal(**x, final_share=1, context=None),
    "udrl": seqrl.UDRL,
    "gdt": seqrl.GDT,
    "multi-game-dt": seqrl.MultiGameDT,
    "online-dt": seqrl.OnlineDT,
}


@pytest.mark.parametrize(("kind", "injector"), list(itertools.product(KINDS, INJECTORS)))
def test_acting_on_a_logged_episode_gives_the_training_predictions(kind, injector):
    turn = list(KINDS).index(kind) + INJECTORS.index(injector)
    rng = np.random.default_rng(0)
    data = episodes_of([rng.normal(size=n) for n in (20, 14, 20)], terminated=[1])
    place = {"backbone": BACKBONES[turn % 4], "placement": ("before", "after", "both")[turn % 3]}
    if injector == "token":
        del place["placement"]
    policy = seqrl.train(data, KINDS[kind](**TINY, **place, injector=injector), steps=3)
    model = copy.deepcopy(policy.model)
    model.prepare(data)
    sampler = WindowSampler(data, 14 if model.recurrent else model.context, 1, torch.device("cpu"))
    sampler.labels = model.sampler.labels
    windows = model.condition.relabel(sampler.gather(torch.arange(20, 34)), sampler)
    expected = model.head.act(model.head(read(model, windows)[0][:, -1], None)).numpy()

    wishes = {
        "goal": {"goal": data.observations[33]},
        "udrl": {"target_return": data.returns[1], "horizon": 14},
        "gdt": {"demonstration": data.episode(1)},
    }
    actor = policy.actor(**wishes.get(kind, {"target_return": data.returns[1]}))
    for i in range(20, 34):
        previous = {"reward": data.rewards[i - 1], "applied_action": data.actions[i - 1]}
        np.testing.assert_allclose(
            actor.act(data.observations[i], **previous), expected[i - 20], atol=5e-3
        )


def test_a_goal_is_a_later_state_of_the_same_episode():
    data = episodes_of([[0] * 3, [0] * 100])
    assert reached(data, [0])[:4, 0].tolist() == [1, 2, 2, 4]
    finals = data.replace(final_observations=np.float32([[-1], [-2]]))
    assert reached(finals, [0])[[1, 2, 102], 0].tolist() == [2, -1, -2]

    torch.manual_seed(0)
    sampler, rows = (
        WindowSampler(data, 1, 1, torch.device("cpu")),
        torch.tensor([1, 3]).repeat(5000),
    )
    for near, median in ((True, 9), (False, 50)):
        later = later_rows(sampler, rows, 1000, near, 0)
        assert set(later[::2].tolist()) == {1, 2} and set(later[1::2].tolist()) == {*range(3, 103)}
        assert (later[1::2] - 3).median() == pytest.approx(median, abs=2)
    assert set(later_rows(sampler, rows, 1000, True, 1).tolist()) == {2, 102}


@pytest.fixture(scope="module")
def reacher():
    return seqrl.train(reach_data(), seqrl.Goal(width=32, batch_size=64), steps=250)


def test_evaluation_reads_the_environments_goals_and_reports_success(reacher):
    assert seqrl.evaluate(reacher, Reach, episodes=30).success_rate >= 0.9
    assert seqrl.evaluate(reacher, Reach, episodes=30, goal=[950, 950]).success_rate < 0.5
    assert "desired_goal" not in str(reacher.task.observation_space)


def test_the_goal_can_change_in_the_middle_of_an_episode(reacher):
    env, actor = Reach(), reacher.actor(goal=[1040, 1040])
    observation, _ = env.reset(seed=0)
    for goal in ([1040, 1040], [960, 1000]):
        for _ in range(15):
            observation, *_ = env.step(actor.act(observation))
        np.testing.assert_allclose(observation["achieved_goal"], goal, atol=10)
        actor.set_goal([960, 1000])


def test_a_goal_from_table_columns_works_in_a_goal_environment(cli, tmp_path):
    data = reach_data()
    episodes = np.repeat(np.arange(data.episodes), data.lengths)
    table = np.column_stack([episodes, data.observations["observation"], data.actions])
    np.savetxt(
        log := tmp_path / "log.csv",
        table,
        delimiter=",",
        header="episode,obs_x,obs_y,action_x,action_y",
        comments="",
    )
    flags = (
        "--method",
        "goal",
        "--model.goal",
        "OBS_*",
        "--model.width",
        32,
        "--model.batch-size",
        64,
    )
    cli.json("train", log, "--out", tmp_path / "run", "--steps", 250, *flags)
    evaluate = ("eval", tmp_path / "run", "--env", "Reach-v0")
    assert cli.json(*evaluate)["success_rate"] >= 0.9
    by_name = cli.json(*evaluate, "--goal", "obs_y=950, obs_x=1050")
    assert by_name["returns"] == cli.json(*evaluate, "--goal", "1050,950")["returns"]
    assert "has 3 values" in cli.refusal(*evaluate, "--goal", "1,2,3")
    assert "Pass numbers" in cli.refusal(*evaluate, "--goal", "1;2,x")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.actor().act({"observation": [1, 2], "achieved_goal": [1, 2]}), "needs a goal"),
        (lambda p: p.actor(goal=[1, np.nan]), "NaN"),
        (lambda p: p.actor(3.0), "takes no target_return. It takes a goal"),
        (lambda p: p.actor(goal=[1, 2], demonstration=reach_data(1)), "Choose one"),
        (lambda p: p.actor().plan(), "makes no plans"),
        (lambda p: p.with_settings(width=3), "width cannot change after training"),
        (lambda p: seqrl.train(reach_data(2), seqrl.Goal(goal="place")), "'place'.*achieved_goal"),
        (lambda p: seqrl.train(reach_data(2), seqrl.Goal(injector="hybrid")), "reads rewards"),
        (lambda p: seqrl.train(sign_data(), seqrl.GDT(feature=[0, 2])), "is 2 columns"),
        (lambda p: seqrl.train(sign_data().replace(continuing=True), "udrl"), "needs episodes"),
    ],
)
def test_mistakes_are_named(reacher, mistake, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        mistake(reacher)


def test_udrl_ends_its_episode_when_it_is_told_to():
    """Action 1 stops. No step earns anything, so only the horizon says when."""
    lengths = np.random.default_rng(0).integers(1, 9, 400)
    last = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
    data = seqrl.Dataset.from_arrays(
        observations=np.zeros((len(last), 1), "f4"),
        actions=last.astype(int),
        rewards=0.0 * last,
        terminations=last,
    )
    policy = seqrl.train(
        data, seqrl.UDRL(**TINY, return_encoding="total", return_noise=0), steps=400
    )
    for horizon in (2, 4, 7):
        actor = policy.actor(horizon=horizon)
        assert [actor.act([0], 0) for _ in range(horizon)] == [0] * (horizon - 1) + [1]


def test_a_histogram_covers_the_rest_of_the_episode():
    data = episodes_of([[0, 3, 3, 1], [3, 2]])
    shares = prepared(seqrl.GDT(bins=3), data).sampler.labels
    expected = [
        [1 / 4, 1 / 4, 1 / 2],
        [0, 1 / 3, 2 / 3],
        [0, 1 / 2, 1 / 2],
        [0, 1, 0],
        [0, 0, 1],
        [0, 0, 1],
    ]
    np.testing.assert_allclose(shares, expected)


@pytest.mark.parametrize("summary", ["histogram", "learned"])
def test_gdt_imitates_the_pace_of_one_unseen_demonstration(summary):
    paces = np.random.default_rng(0).uniform(-3, 3, 80)

    class Walk(Reach):
        def reset(self, **options):
            super().reset(**options)
            self.point = np.float32([1000, 1000])
            return self.observe(), {}

    data = record(Walk(), lambda episode, _: np.float32([paces[episode], 0]), 80).replace(
        rewards=None
    )
    fields = {"feature": "observation.observation_0"} if summary == "histogram" else {}
    method = seqrl.GDT(width=32, batch_size=64, context=1, summary=summary, **fields)
    policy = seqrl.train(data, method, steps=400)
    for pace in (-2, 0.5, 2):
        shown = record(Walk(), lambda *_, pace=pace: np.float32([pace, 0]), 1)
        played = seqrl.collect(Walk, policy, episodes=1, demonstration=shown.observations)
        assert played.actions[:, 0].mean() == pytest.approx(pace, abs=0.6)


def test_gdt_takes_a_histogram_or_an_episode_of_a_file(cli, tmp_path):
    data = sign_data(good_share=0.5)
    policy = seqrl.train(data, seqrl.GDT(**TINY, bins=2), steps=150, out=tmp_path / "run")
    assert policy.task.goal_space.names("goal") == ["0 to 0.5", "0.5 to 1"]
    for counts, earned in (([7, 0], 0), ([0, 7], 12)):
        assert seqrl.evaluate(policy, FollowTheSign, goal=counts).mean_return == earned
    seqrl.save_dataset(data, log := tmp_path / "log.parquet")
    evaluate = ("eval", tmp_path / "run", "--env", "FollowTheSign-v0", "--demonstration", log)
    assert cli.json(*evaluate, "--demonstration-episode", 9)["mean_return"] == 0
    assert "has 60 episodes" in cli.refusal(*evaluate)
    with pytest.raises(seqrl.SeqrlError, match="below 0"):
        policy.actor(goal=[-1, 2])


def test_multi_game_dt_needs_no_target_and_no_rewards_but_obeys_one():
    data = sign_data(good_share=0.2)
    policy = seqrl.train(data, seqrl.MultiGameDT(**TINY, favour=0), steps=200)
    expert = seqrl.evaluate(policy, FollowTheSign, episodes=20)
    assert expert.mean_return >= 11 and expert.target_return is None
    assert (
        seqrl.evaluate(policy.with_settings(optimism=0), FollowTheSign, episodes=20).mean_return < 6
    )
    assert seqrl.evaluate(policy, FollowTheSign, target_return=0).mean_return <= 1

    free, told = policy.actor(), policy.actor(12)
    assert all(free.act(row(data.observations, i)).shape == (2,) for i in range(3))
    told.act(data.observations[0])
    with pytest.raises(seqrl.SeqrlError, match="needs reward="):
        told.act(data.observations[1])


def test_the_hybrid_gate_opens_on_abrupt_rewards_and_closes_on_smooth_ones():
    smooth, abrupt = np.linspace(0, 1, 60), np.repeat([0.0, 1.0], 30)
    data = episodes_of([smooth, abrupt] * 5)
    model = copy.deepcopy(
        seqrl.train(data, seqrl.SlimDT(**TINY, injector="hybrid"), steps=100).model
    )
    model.prepare(data)
    windows = model.sampler.gather(torch.arange(120))
    gates = model.after.gate(model.abruptness(windows))[:, -1, 0].view(2, 60)
    assert gates[0].max() < 0.15
    # The jump is step 30's reward, which the actor learns of on step 31.
    assert gates[1, :31].max() < 0.01 and gates[1, 31:36].min() > 0.9 and gates[1, 45:].max() < 0.01


def test_where_nothing_ends_an_episode_a_horizon_is_a_shorter_time_limit():
    policy = seqrl.train(sign_data(good_share=0.5), seqrl.UDRL(**TINY), steps=200)
    assert seqrl.evaluate(policy, FollowTheSign, horizon=4, max_steps=4).mean_return >= 3.8


def test_a_demonstration_comes_in_any_layout_that_the_actor_takes():
    frame = pandas.DataFrame({"obs_mode": ["hot", "cold", "warm"] * 4, "obs_x": np.arange(12.0)})
    logged = frame.assign(action=0.5, episode=np.arange(12) // 2)
    policy = seqrl.train(seqrl.load_dataset(logged), seqrl.GDT(**TINY), steps=1)
    part = frame[2:4]  # as a table of its own it numbers its two categories otherwise
    expected = policy.commands(Request(demonstration=seqrl.load_dataset(logged).episode(1)))["goal"]
    for shown in (
        part,
        part.to_dict("records"),
        part.to_dict("list"),
        seqrl.load_dataset(logged[2:4]),
    ):
        np.testing.assert_allclose(policy.commands(Request(demonstration=shown))["goal"], expected)


def test_a_goal_can_be_given_under_its_key(reacher):
    here = {"observation": [1000, 1000], "achieved_goal": [1000, 1000]}
    by_key, in_order = (
        reacher.actor(goal=x).act(here) for x in ({"achieved_goal": [960, 990]}, [960, 990])
    )
    np.testing.assert_array_equal(by_key, in_order)
