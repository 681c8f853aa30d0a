import json
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import building
import own_method
import pytest

import seqrl


@pytest.mark.slow
def test_the_building_example_comes_close_to_the_best_logged_controller(tmp_path):
    costs = building.main(tmp_path, training=("--steps", 1000))
    best, second = sorted(costs[name] for name in building.CONTROLLERS)[:2]
    assert costs["slimdt"] < min(1.2 * best, second, 0.6 * costs["bc"])


@pytest.mark.slow
def test_the_maze_example_draws_plans_that_reach_their_goals(tmp_path, no_onnx):
    import maze

    rates = maze.main(tmp_path / "maze.png", steps=30_000, updates=500, episodes=12)
    assert rates["Diffuser"] >= 0.75 and (tmp_path / "maze.png").stat().st_size > 10_000


def test_the_mlflow_example_logs_each_report(tmp_path, monkeypatch, no_onnx):
    calls = ["set_experiment", "start_run", "log_metrics", "log_params", "log_artifacts"]
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := mock.MagicMock(spec=calls))
    example = runpy.run_path(Path(building.__file__).with_name("log_to_mlflow.py"))
    example["main"](str(tmp_path), steps=8)
    logged = {x.kwargs["step"]: x.args[0] for x in mlflow.log_metrics.call_args_list}
    assert [step for step, x in logged.items() if "mean_return" in x] == [2, 4, 6, 8]
    assert logged[8].keys() >= {"loss", "held_out_loss"} and "step" not in logged[8]
    assert mlflow.log_params.call_args.args[0]["width"] > 0
    assert Path(mlflow.log_artifacts.call_args.args[0], "config.json").exists()


@pytest.mark.slow
def test_a_method_of_ones_own_runs_in_a_grid_and_a_report(tmp_path, cli):
    main = f"runpy.run_path({own_method.__file__!r})['main']"
    script = f"import runpy; {main}({str(tmp_path)!r}, 100, 150, [0])"
    subprocess.run([sys.executable, "-c", script], check=True)  # no worker can import the class
    (scores,) = (
        x["scores"]
        for x in json.loads((tmp_path / "grid/grid.json").read_text())["groups"].values()
    )
    assert scores["rwr"]["cartpole"][0] > 100
    assert "rwr" in (tmp_path / "report.html").read_text("utf-8")
    run, page = tmp_path / "grid/cartpole/rwr/seed-0", tmp_path / "again.html"
    assert "no method 'rwr'" in cli.refusal("report", run, "--out", page, "--env", "CartPole-v1")
    assert "rwr" in seqrl.report(
        run, page, env="CartPole-v1", methods=[own_method.Rwr]
    ) + page.read_text("utf-8")
