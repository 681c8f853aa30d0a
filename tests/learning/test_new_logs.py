"""What a policy makes of logs other than its own: how it reads them, checks them and learns."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toy_tasks import TINY, Tank, sign_data, tank_data

import seqrl
from seqrl.data.likeness import comparable
from seqrl.policy.request import Request

pytestmark = pytest.mark.usefixtures("no_onnx")

SMALL = seqrl.SlimDT(**TINY)
OPTIONS = {
    "episode_column": "batch",
    "observation_columns": "level,inflow",
    "action_columns": "valve",
    "cost_column": "spill",
}


def batches(seed=0, episodes=6, **names):
    rng, count = np.random.default_rng(seed), 10 * episodes
    columns = {"level": rng.normal(50, 3, count), "inflow": rng.normal(5, 1, count)}
    columns |= {name: rng.random(count) for name in ("valve", "spill", "reward")}
    return pd.DataFrame(columns).assign(batch=np.arange(count) // 10).rename(columns=names)


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "run"
    seqrl.train(seqrl.load_dataset(batches(), **OPTIONS), SMALL, steps=1, out=folder)
    return folder


def test_later_commands_need_no_table_flags(run, cli, tmp_path):
    frame = batches(1)
    path = saved(frame.iloc[:, ::-1].rename(columns=str.upper), tmp_path / "new.csv")
    cost = pytest.approx(-frame.spill.sum() / 6)
    assert cli.json("eval", run, "--data", path)["logged_return"] == cost
    assert seqrl.estimate(run, frame).logged_return == cost
    cli.text("finetune", run, "--data", path, "--out", tmp_path / "on", "--steps", 1)
    assert seqrl.estimate(tmp_path / "on", path).logged_return == cost
    assert seqrl.finetune(run, data=frame, steps=1).task.mean_outcome == cost
    asked = cli.json("eval", run, "--data", path, "--reward-column", "reward")
    assert asked["logged_return"] == pytest.approx(frame.reward.sum() / 6)


def test_an_environment_a_prompt_and_a_demonstration_need_none_either(cli, tmp_path):
    frame = batches().assign(level=lambda x: x.level / 10, inflow=lambda x: x.inflow - 5)
    data, path = seqrl.load_dataset(frame, **OPTIONS), saved(frame, tmp_path / "log.csv")
    seqrl.train(data, SMALL, steps=1, out=tmp_path / "a")
    seqrl.train(data, seqrl.GDT(**TINY), steps=1, out=tmp_path / "b")
    env = ("--env", "Tank-v0", "--episodes", 1)
    assert cli.json("eval", tmp_path / "a", *env, "--prompt", path)["lengths"] == [25]
    shown = cli.json(
        "eval", tmp_path / "b", *env, "--demonstration", path, "--demonstration-episode", 2
    )
    same = seqrl.evaluate(tmp_path / "b", "Tank-v0", episodes=1, demonstration=data.episode(2))
    assert shown["returns"] == pytest.approx(same.returns)
    tuned = seqrl.finetune(
        tmp_path / "a", Tank, data=path, env_steps=25, settings={"round_updates": 1}
    )
    assert tuned.config.provenance["data"]["steps"] == 60


def test_a_report_reads_the_log_as_each_run_did(run, cli, tmp_path):
    other = seqrl.load_dataset(batches(), **OPTIONS | {"observation_columns": "level"})
    seqrl.train(other, SMALL, steps=1, out=tmp_path / "other")
    path = tmp_path / "log.csv"
    batches(1, batch="lot").to_csv(path, index=False)
    flags = ("--data", path, "--episode-column", "lot", "--out", tmp_path / "page.html")
    assert "Wrote" in cli.text("report", tmp_path / "other", run, *flags)


def test_each_task_reads_its_own_tables():
    names = {"level": "height", "spill": "waste"}
    other = OPTIONS | {"observation_columns": "height,inflow", "cost_column": "waste"}
    datasets = {
        "first": seqrl.load_dataset(batches(), **OPTIONS),
        "second": seqrl.load_dataset(batches(**names), **other),
    }
    policy = seqrl.train(datasets, seqrl.Generalist(**TINY), steps=1)
    assert seqrl.estimate(policy, batches(1)).task == "first"
    assert seqrl.estimate(policy, batches(1, **names)).task == "second"
    assert policy.choose(None, batches(1, 1, **names)).task.name == "second"
    tuned = seqrl.finetune(policy, data={"a": batches(2, **names), "b": batches(2)}, steps=1)
    assert tuned.config.provenance["started_from"] == ["second", "first"]


def test_a_reward_that_nobody_asked_for_is_refused(run):
    plain = {name: x for name, x in OPTIONS.items() if name != "cost_column"}
    with pytest.raises(seqrl.SeqrlError, match="cost_column='spill'"):
        seqrl.estimate(run, seqrl.load_dataset(batches(1), **plain))
    asked = seqrl.load_dataset(batches(1), **plain, reward_expression="2 + spill")
    assert min(seqrl.finetune(run, data=asked, steps=1).task.outcomes) > 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 61, "units": {"Level": "[m]", "note": "x"}}, None),
        ({"step": 300}, "lasts 0:05:00, and the policy learned steps of 0:01:00"),
        ({"units": {"Level": "ft"}}, "level is in ft in this data"),
        ({"units": {"spill": "ml"}}, "spill is in ml in this data"),
    ],
)
def test_other_steps_and_units_are_refused(changes, message):
    data = seqrl.load_dataset(batches(), **OPTIONS)
    reading = data.reading.replace(
        step=60, dated=True, units={"level": "m", "spill": "l", "note": "y"}
    )
    policy = seqrl.train(data.replace(reading=reading), SMALL, steps=1)
    new = data.replace(reading=reading.replace(**changes))
    for use in (
        lambda: seqrl.estimate(policy, new),
        lambda: seqrl.finetune(policy, data=new, steps=1),
        lambda: seqrl.finetune(policy, Tank, data=new, env_steps=1, settings={"round_updates": 1}),
        lambda: policy.choose(None, new),
    ):
        if message:
            with pytest.raises(seqrl.SeqrlError, match=message):
                use()
        else:
            use()


def test_frames_on_another_scale_are_refused():
    def frames(white):
        pixels = np.random.default_rng(white).integers(2, size=(20, 8, 8), dtype="u1") * white
        return seqrl.Dataset.from_arrays(
            observations=pixels, actions=np.arange(20.0), continuing=True
        )

    task = seqrl.BC().task_of(frames(1))
    assert comparable(frames(1), task).steps == 20
    with pytest.raises(seqrl.SeqrlError, match="255"):
        comparable(frames(255), task)


def sensors(seed, change=lambda x: None):
    """The first is outdoors, the second indoors, the third a pressure, and the rest vibrations."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(400, 31))
    values[:, :3] = values[:, :3] * [7, 1, 30] + [8, 21, 400]
    change(values)
    arrays = {"actions": rng.random(400), "rewards": rng.random(400)}
    return seqrl.Dataset.from_arrays(observations=values, **arrays, continuing=True)


def converted(column, factor, offset=0):
    def change(values):
        values[:, column] = values[:, column] * factor + offset

    return change


def swapped(values):
    values[:, [0, 1]] = values[:, [1, 0]]


def summer(values):
    values[:, :2] = values[:, :2] * 0.7 + [22, 9.5]


def calm(values):
    values[:] = values.mean(0) + 0.1 * (values - values.mean(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (converted(0, 1.8, 32), "observation_0 .*Fahrenheit instead"),
        (converted(2, 0.01), "observation_2 .*divided by 100"),
        (converted(17, 57.3), "observation_17 .*multiplied by 57"),
        (converted(17, 1e-3), "observation_17 .*divided by 1000"),
        (converted(2, 7.5), "observation_2 lies far"),
        (swapped, "observation_0 seems to hold the values of observation_1"),
    ],
)
def test_one_bad_sensor_among_thirty_is_named(change, message):
    policy, data = seqrl.train(sensors(0), SMALL, steps=1), sensors(1, change)
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.finetune(policy, data=data, steps=1)
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.estimate(policy, data)


@pytest.mark.parametrize("change", [summer, calm, converted(2, 0), converted(5, 3)])
def test_a_new_season_is_accepted(change):
    def season(values):
        change(values)
        values[:, 2] += 400 * (values[0, 2] == 0)  # a pressure that stands still

    assert comparable(sensors(1, season), SMALL.task_of(sensors(0))).steps == 400


def test_one_sensor_tells_a_generalists_tasks_apart():
    bar = converted(2, 0.01)
    policy = seqrl.train(
        {"kPa": sensors(0), "bar": sensors(0, bar)}, seqrl.Generalist(**TINY), steps=1
    )
    for seed in (1, 2, 3):
        assert policy.choose(None, sensors(seed)).task.name == "kPa"
        assert policy.choose(None, sensors(seed, bar)).task.name == "bar"
    with pytest.raises(seqrl.SeqrlError, match="observation_2"):
        seqrl.finetune(policy, data=sensors(1, bar), task="kPa", steps=1)


def assert_covers(new, old):
    assert np.less_equal(new.observations.min, old.observations.min).all()
    assert np.greater_equal(new.observations.max, old.observations.max).all()
    assert np.array_equal(new.action_bounds(), old.action_bounds())
    assert (new.horizon, new.action_space) == (old.horizon, old.action_space)
    (low, high), (worst, best) = (x.outcome_range(old.horizon) for x in (new, old))
    assert low <= worst and high >= best


@pytest.mark.parametrize(
    "method", [seqrl.SlimDT, seqrl.DT, seqrl.UDRL, seqrl.MultiGameDT, seqrl.BC, seqrl.Goal]
)
def test_fine_tuning_on_short_poor_episodes_narrows_nothing(method):
    data = tank_data(20).replace(horizon=None)
    old = seqrl.train(data, method(**TINY), steps=30)
    starts = data.starts[(data.returns < 90) & ~data.terminated]
    new = seqrl.finetune(old, data=data.stretches(starts, starts + 8), steps=1)
    assert_covers(new.task, old.task)
    assert new.task.best_return(25) == old.task.best_return(25)


@pytest.mark.parametrize("method", [seqrl.SlimDT, seqrl.DT, seqrl.UDRL, seqrl.MultiGameDT])
@pytest.mark.parametrize("env", [None, Tank])
def test_a_target_keeps_its_meaning(method, env):
    data = tank_data(20)
    old = seqrl.train(data, method(**TINY, baseline=False), steps=60)
    poor = data.stretches(
        *(x[(data.returns < 90) & ~data.terminated] for x in (data.starts, data.ends))
    )
    new = seqrl.finetune(old, env, data=poor, steps=1, settings={"learning_rate": 1e-9})
    for target in (60, 130, 190):
        before, after = (x.actor(target).act([3, 0]) for x in (old, new))
        assert after == pytest.approx(before, abs=0.05)


def test_a_target_per_step_keeps_its_meaning():
    data = sensors(0)
    old = seqrl.train(
        data.replace(rewards=data.actions.ravel() + data.observations[:, 0]), SMALL, steps=60
    )
    new = seqrl.finetune(
        old,
        data=sensors(1, calm).replace(rewards=np.full(400, 8.5)),
        steps=1,
        settings={"learning_rate": 1e-9},
    )
    for seen in data.observations[:5]:
        before, after = (x.actor(target_reward=9).act(seen) for x in (old, new))
        assert after == pytest.approx(before, abs=1e-3)


def test_a_demonstration_can_be_a_path_or_a_frame(tmp_path):
    policy = seqrl.train(seqrl.load_dataset(batches(), **OPTIONS), seqrl.GDT(**TINY), steps=1)
    frame = batches(1, 1)
    given = seqrl.load_dataset(frame, **OPTIONS), frame, saved(frame, tmp_path / "one.csv")
    first, *others = (policy.commands(Request(demonstration=x))["goal"] for x in given)
    assert all(np.array_equal(first, x) for x in others)
    with pytest.raises(seqrl.SeqrlError, match="level"):
        policy.commands(Request(demonstration=frame.assign(level=100 * frame.level)))


def test_a_run_from_nothing_of_format_1_resumes(tmp_path):
    method = seqrl.UDRL(**TINY, round_updates=1)
    seqrl.train(None, method, env="Tank-v0", env_steps=100, out=tmp_path)
    plan = json.loads((tmp_path / "run.json").read_text())
    task = seqrl.load_policy(tmp_path).task.model_validate_json(plan["task"])
    plan["task"] = task.model_dump_json(exclude={"reading"})
    (tmp_path / "run.json").write_text(json.dumps(plan))
    resumed = seqrl.train(None, method, env="Tank-v0", env_steps=100, out=tmp_path, resume=True)
    assert resumed.config.provenance["env_steps"] == 100


def test_a_calm_spell_leaves_a_plants_range_alone():
    old = seqrl.train(sensors(0), SMALL, steps=1)
    new = seqrl.finetune(old, data=sensors(1, calm).replace(rewards=np.full(400, 0.5)), steps=1)
    assert_covers(new.task, old.task)


def test_exploring_narrows_nothing(tmp_path):
    old = seqrl.train(tank_data(20), SMALL, steps=1)
    settings = {"round_updates": 1, "buffer_episodes": 2}
    seqrl.finetune(old, Tank, env_steps=100, settings=settings, out=tmp_path)
    assert_covers(seqrl.load_policy(tmp_path).task, old.task)


def test_a_generalist_keeps_a_category_that_the_new_log_lacks():
    def table(seed, choices):
        frame = batches(seed).assign(valve=np.resize(choices, 60))
        return seqrl.load_dataset(frame, **OPTIONS)

    old = seqrl.train(table(0, ["open", "half", "shut"]), seqrl.Generalist(**TINY), steps=1)
    new = seqrl.finetune(old, data=table(1, ["open", "shut"]), steps=1)
    assert new.task.action_space == old.task.action_space


def test_training_shows_the_warnings_of_inspect(cli, tmp_path, capfd):
    path = saved(
        batches(level="obs", valve="action", batch="episode").assign(obs_stuck=4.5),
        tmp_path / "log.csv",
    )
    warning = "Warning: " + seqrl.inspect(seqrl.load_dataset(path)).warnings[0]
    assert "obs_stuck" in warning
    assert warning in cli.run("train", path, "--out", tmp_path / "a", "--steps", 1)[2]
    assert (
        warning
        in cli.run(
            "finetune", tmp_path / "a", "--data", path, "--out", tmp_path / "b", "--steps", 1
        )[2]
    )
    for shown in (True, False):
        seqrl.train(sign_data(episodes=10), SMALL, steps=1, progress=shown)
        assert ("Constant columns: observation_1" in capfd.readouterr().err) == shown


def test_a_policy_of_format_1_is_saved_in_todays_format(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "bc", tmp_path / "bc")
    seqrl.load_policy(folder).save(folder)
    assert json.loads((folder / "config.json").read_text())["format_version"] == 3


def test_a_label_may_be_spelled_in_another_case():
    def log(*labels):
        frame = batches().assign(pump=np.resize(labels, 60), valve=np.resize(labels[::-1], 60))
        return seqrl.load_dataset(frame, **OPTIONS | {"observation_columns": "level,pump"})

    first = log("on", "Off")
    policy = seqrl.train(first, SMALL, steps=1)
    later = comparable(log("ON", "off"), policy.task)
    assert later.actions.tolist() == first.actions.tolist()
    assert later.observations["pump"].tolist() == first.observations["pump"].tolist()
    assert policy.actor().act({"level": 50, "pump": "On"}) in ("on", "Off")
    with pytest.raises(seqrl.SeqrlError, match="holds 'auto'"):
        comparable(log("auto", "off"), policy.task)


def test_other_behaviour_is_no_other_unit():
    def log(seed, spreads, reward):
        values = np.random.default_rng(seed).normal(size=(400, 5)) * [*spreads, 1, 1]
        return seqrl.Dataset.from_arrays(
            observations=values[:, :3] + np.multiply(spreads, [0, 0, 5]),
            actions=values[:, 3],
            rewards=reward + values[:, 4],
            truncations=np.arange(400) % 20 == 19,
        )

    task = SMALL.task_of(log(0, [1, 1, 1], 0))
    comparable(log(1, [10, 1, 1], -3), task)
    comparable(log(1, [10, 3.5, 1], 0), task)
    for spreads, reward in ([10, 1, 1], 0), ([10, 10, 1], 0), ([1, 1, 10], -3), ([57, 1, 1], -3):
        with pytest.raises(seqrl.SeqrlError, match="another unit"):
            comparable(log(1, spreads, reward), task)
