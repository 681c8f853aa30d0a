import inspect
import io
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import pytest
from toy_tasks import save_d4rl, sign_data

import seqrl
from seqrl.cli import main
from seqrl.data.tables.options import TableOptions
from seqrl.evaluation.options import CollectOptions, EvaluateOptions, SweepOptions
from seqrl.grids.plan import Grid
from seqrl.policy.options import ExportOptions
from seqrl.policy.request import Request
from seqrl.training.options import JobOptions


@pytest.fixture
def data(tmp_path):
    return save_d4rl(sign_data(), tmp_path / "sign.hdf5")


def test_help_needs_no_heavy_imports():
    program = """if True:
        import contextlib, sys, seqrl.cli
        for words in [[], *([name, "--help"] for name in seqrl.cli.COMMANDS)]:
            with contextlib.suppress(SystemExit):
                seqrl.cli.main(words)
        assert not {"torch", "numpy"} & {*sys.modules}
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(word in done.stdout for word in ("slimdt", "bc", "--seconds", "--json"))


@pytest.mark.parametrize(
    ("command", "record"),
    [
        ("inspect", TableOptions),
        ("train", JobOptions),
        ("eval", Request),
        ("eval", EvaluateOptions),
        ("sweep", SweepOptions),
        ("collect", CollectOptions),
        ("export", ExportOptions),
    ],
)
def test_every_option_is_a_flag_with_its_fields_help(cli, command, record, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    text = cli.text(command, "--help")
    for name, field in record.model_fields.items():
        assert (f"-{name.replace('_', '-')} " in text) != bool(field.exclude)
        assert field.exclude or " ".join(field.description.split()) in text


@pytest.mark.parametrize("verb", [seqrl.train, seqrl.finetune])
def test_pythons_help_shows_the_options_as_keywords(verb):
    assert inspect.signature(verb).parameters["seed"].default == 0
    assert "steps: Make exactly this many updates." in verb.__doc__
    with pytest.raises(seqrl.SeqrlError, match="no field 'step'"):
        seqrl.train(None, step=3)


def test_table_flags_reach_the_reader(cli, tmp_path):
    (log := tmp_path / "log.csv").write_text("episode,obs,action,cost\n1,0.5,0.25,-3\n1,1.5,0.5,\n")
    flags = ["--cost-column", "cost", "--missing", "-9", "--header-line", "1"]
    assert cli.json("inspect", log, *flags)["return_max"] == 12
    assert "decimal cannot be ';'" in cli.refusal("inspect", log, "--decimal", ";")


def test_a_grid_tries_each_value_but_keeps_a_list_of_columns_whole(cli, data, tmp_path):
    fields = ("--model.goal", "0,2", "--model.width", "8,none")
    with mock.patch("seqrl.grids.running.grid", side_effect=KeyboardInterrupt) as grid:
        cli.run("grid", "--data", data, "--method", "goal", *fields, "--out", tmp_path / "grid")
    cells = Grid.of(grid.call_args.args[0] | {"seeds": [0]}).cells()
    assert [(x.settings["goal"], x.settings["width"]) for x in cells] == [("0,2", 8), ("0,2", None)]


def test_a_methods_help_adds_its_fields(cli):
    assert "--model.injector adaln|concat" in cli.text("train", "--method", "slimdt", "--help")
    assert "--model.injector" not in cli.text("train", "--method", "dt", "--help")


def test_train_eval_and_collect(cli, data, tmp_path):
    run, env = tmp_path / "run", ("--env", "FollowTheSign-v0")
    fields = ("--model.width", 16, "--model.batch-size=32", "--model.action_tokens", "false")
    assert cli.json("train", data, "--out", run, "--steps", 200, *env, *fields)["steps"] == 200
    assert seqrl.load_policy(run).method.batch_size == 32

    result = cli.json("eval", run, *env, "--episodes", 3)
    assert (result["mean_return"], result["returns"], result["normalized_score"]) == (
        12,
        [12] * 3,
        None,
    )
    assert "Mean return    0 " in cli.text("eval", run, *env, "--target-return", "-1e-3")

    assert "--max-steps needs --env" in cli.refusal("eval", run, "--data", data, "--max-steps", 5)

    cli.json("collect", run, *env, "--episodes", 4, "--out", tmp_path / "again")
    assert seqrl.load_dataset(tmp_path / "again").returns.tolist() == [12] * 4
    assert "already exists" in cli.refusal("collect", *env, "--out", tmp_path / "again")


def test_the_preset_takes_its_task_from_the_environment(cli, tmp_path):
    data = save_d4rl(seqrl.collect("Hopper-v4", episodes=2), tmp_path / "hopper.hdf5")
    options = ("--preset", "paper", "--env", "Hopper-v4", "--steps", 1, "--model.layers", 1)
    cli.json("train", data, "--out", tmp_path / "run", *options)
    assert seqrl.load_policy(tmp_path / "run").method == seqrl.SlimDT.paper("hopper").replace(
        layers=1
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--method", "sac"], "no method 'sac'. Choose from slimdt"),
        (["--model.injector", "film"], "injector cannot be 'film'"),
        (["--model.width", "wide"], "width cannot be 'wide'"),
        (["--method", "bc", "--model.discount", "0.9"], "--model.discount"),
        (["--preset", "fast"], "invalid choice: 'fast'"),
        (["--steps", "-1"], "steps cannot be -1"),
        (["--env", "CartPole-v1"], "Use the environment that the data came from"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(cli, data, tmp_path, words, message):
    assert message in cli.refusal("train", data, "--out", tmp_path / "run", *words)
    assert not (tmp_path / "run").exists()


def test_missing_and_existing_paths(cli, data, tmp_path, sign_run):
    assert "absent.hdf5" in cli.refusal(
        "train", tmp_path / "absent.hdf5", "--out", tmp_path / "run"
    )
    assert "--overwrite" in cli.refusal("train", data, "--out", sign_run)
    assert "is a file" in cli.refusal("train", data, "--out", data)
    assert "no policy in" in cli.refusal("eval", tmp_path / "run", "--env", "CartPole-v1")


@pytest.mark.slow
def test_the_demo_beats_a_controller_and_achieves_a_low_and_a_high_return(cli):
    result = cli.json("demo")
    assert result["oven"]["policy_error"] < 0.7 * result["oven"]["controller_error"]
    assert result["achieved"] == pytest.approx(result["requested"], abs=20)


@pytest.mark.parametrize("words", [["train", "--method", "dt", "--help"], ["inspect", "水位.hdf5"]])
def test_all_prints_in_an_encoding_that_lacks_some_letters(words, data, monkeypatch):
    monkeypatch.chdir(data.rename(data.with_name("水位.hdf5")).parent)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    with suppress(SystemExit):
        assert main(words) == 0
    sys.stdout.flush()
    assert (
        b"\\u6c34\\u4f4d.hdf5" if "inspect" in words else b"--model.discount"
    ) in printed.getvalue()
