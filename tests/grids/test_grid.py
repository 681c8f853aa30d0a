import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
from toy_tasks import save_d4rl

import seqrl
from seqrl.grids.cell import run_cell
from seqrl.grids.outcome import stored_outcome
from seqrl.grids.plan import Grid, read_toml
from seqrl.grids.summary import Score, on_one_scale

HERE = Path(__file__).parent
PLAN = """
seeds = [0, 1]
steps = 120
episodes = 3

[data]
pendulum = { path = "logs/pendulum.hdf5", env = "Pendulum-v1" }

[methods.small]
method = "SlimDT"
width = [8, 16]
batch-size = 16
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    (folder / "logs").mkdir()
    save_d4rl(seqrl.collect("Pendulum-v1", episodes=6), folder / "logs/pendulum.hdf5")
    (folder / "grid.toml").write_text(PLAN)
    return folder / "grid.toml"


@pytest.fixture(scope="module")
def finished(plan):
    return seqrl.grid(plan, plan.parent / "out", workers=1), plan.parent / "out"


def weights(out):
    return {x.relative_to(out): x.read_bytes() for x in out.rglob("model.safetensors")}


def stamps(out):
    return {x: x.stat().st_mtime_ns for x in out.rglob("cell.json")}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def test_each_cell_is_a_run_with_its_score(finished):
    result, out = finished
    (group,) = result.groups.values()
    assert list(group.scores) == ["small width=8", "small width=16"] and not result.failed
    policy = seqrl.load_policy(out / "pendulum/small_width=16/seed-1").with_runtime("torch")
    again = seqrl.evaluate(policy, "Pendulum-v1", episodes=3, seed=10_000).mean_return
    assert (policy.method.width, policy.config.provenance["seed"]) == (16, 1)
    assert group.scores["small width=16"]["pendulum"][1] == pytest.approx(again)
    assert "small width=16 beats small width=8" in str(result)


def test_nothing_finished_runs_again_and_nothing_stale_is_reported(plan, finished, cli):
    result, out = finished
    before = stamps(out)
    assert (
        cli.json("grid", plan, "--out", out)["cells"]
        == json.loads(result.model_dump_json())["cells"]
    )
    assert "steps was 120, not 50" in cli.refusal("grid", plan, "--out", out, "--steps", 50)
    other = shutil.copytree(plan.parent, plan.parent.with_name("other"))
    save_d4rl(seqrl.collect("Pendulum-v1", episodes=5), other / "logs/pendulum.hdf5")
    assert "data has changed" in cli.refusal("grid", other / "grid.toml", "--out", out)
    assert "holds no grid" in cli.refusal("grid", plan, "--out", plan.parent)
    assert stamps(out) == before


@pytest.mark.slow
def test_killing_a_worker_and_then_the_driver_loses_and_repeats_nothing(plan, finished, tmp_path):
    out = tmp_path / "out"
    driver = psutil.Popen(
        [sys.executable, "-m", "seqrl", "grid", plan, "--out", out, "--workers", "2"]
    )

    def training():
        return next(
            (x for x in driver.children() if any("seed-" in f.path for f in x.open_files())), None
        )

    wait_for(lambda: any(out.rglob("run.json")))
    wait_for(training).kill()
    wait_for(lambda: stamps(out))
    workers = driver.children()
    driver.kill()
    driver.wait()
    wait_for(lambda: not any(x.is_running() and x.status() != "zombie" for x in workers))
    before = stamps(out)
    assert 0 < len(before) < 4
    assert seqrl.grid(plan, out, workers=1).cells == finished[0].cells
    assert stamps(out).items() >= before.items() and weights(out) == weights(finished[1])


def test_a_failed_cell_does_not_stop_the_others(plan, cli, tmp_path):
    data = (plan.parent / "logs/pendulum.hdf5", tmp_path / "absent.hdf5")
    flags = ("--model.learning-rate", "1e30,0.001", "--model.width", 8, "--seeds", 0, "--steps", 60)
    status, out, _ = cli.run(
        "grid",
        "--data",
        *data,
        "--env",
        "Pendulum-v1",
        *flags,
        "--out",
        tmp_path / "out",
        "--workers",
        1,
        "--json",
    )
    errors = [cell["error"] for cell in json.loads(out)["cells"]]
    assert (
        status == 1
        and "diverged" in errors[0]
        and errors[1] is None
        and "no such file" in errors[2]
    )


def test_a_failed_cell_runs_again_with_corrected_settings(plan, tmp_path):
    data = seqrl.load_dataset(plan.parent / "logs/pendulum.hdf5")
    for rate in (1e30, 1e-3):
        methods = {"bc": {"width": 8, "learning_rate": rate}}
        source = {"x": {"path": "x", "env": "Pendulum-v1"}}
        (cell,) = Grid.of({"data": source, "methods": methods, "seeds": [0], "steps": 60}).cells()
        with pytest.raises(seqrl.SeqrlError, match="diverged") if rate > 1 else nullcontext():
            run_cell(cell, data, tmp_path, "cpu", "")
    assert stored_outcome(tmp_path).mean_return < 0


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_runs_though_a_worker_is_killed(plan, finished, tmp_path):
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        alone = []  # the cluster is bound to loopback all the same
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HOME": str(tmp_path),
    }
    words = [*alone, sys.executable, HERE / "ray_cluster.py", plan, tmp_path / "out"]
    done = subprocess.run(
        words, env=os.environ | quiet, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stderr
    facts = json.loads(done.stdout.splitlines()[-1])
    assert facts["killed"] and facts["nodes"] == ["127.0.0.1"] * 2
    assert facts["returns"] == [x.mean_return for x in finished[0].cells]
    assert weights(tmp_path / "out") == weights(finished[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sedes": 3}, "no field 'sedes'"),
        ({"methods": {"dt": {"widht": 3}}}, "In dt: DT has no field 'widht'"),
        (
            {"methods": {"slimdt": {"projection": 8, "injector": "k-qv"}}},
            "In slimdt: projection has no effect",
        ),
        ({"methods": {"a": {"on": "hopper"}}}, "no data 'hopper'"),
        ({"methods": {"bc": {}, "BC": {}}}, "runs twice"),
        ({"methods": {"bc-small": {}}}, "no method 'bc-small'"),
        ({"seeds": 5}, "List them"),
        ({"data": {"path": "a.csv", "env": "x"}}, "needs a name"),
        ({"methods": {"a": {"width": []}}}, "must make 1 to"),
        ({"data": {"x": {"env": "Pendulum-v1"}}}, "lacks the field 'path'"),
        ({"steps": 1, "seconds": 1}, "one budget"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_is_written(change, message, tmp_path):
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.grid({"data": "a.csv"} | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_field_that_only_some_variants_read_is_accepted():
    table = {"injector": ["adaln", "concat"], "projection": 8}
    assert len(Grid.of({"data": "a.csv", "methods": {"slimdt": table}, "seeds": [0]}).cells()) == 2


def test_names_cannot_leave_the_folder():
    (cell,) = Grid.of({"data": {"../..": "a.csv"}, "methods": {"/etc": "bc"}, "seeds": [0]}).cells()
    assert len(cell.place.parts) == 3 and not {"..", "/"} & {*cell.place.parts}


def test_returns_of_different_tasks_are_put_on_one_scale():
    runs = [("a", 5, (0, 10)), ("b", -100, (-400, 0))]
    scores, _ = on_one_scale(
        [
            Score(label="m", data=x, mean_return=y, normalized_score=None, logged_range=z)
            for x, y, z in runs
        ]
    )
    assert scores == {"m": {"a": [50], "b": [75]}}


@pytest.mark.parametrize(("table", "runs"), [(1, (3 * 15 + 6) * 5), (2, 8 * 6 * 5), (3, 3 * 6 * 5)])
def test_the_papers_grids(table, runs):
    from seqrl.data.ids import D4RL_FILES

    grid = Grid.of(read_toml(HERE.parents[1] / f"paper/table{table}.toml"))
    cells = grid.cells()
    assert len(cells) == runs and all(x.path in D4RL_FILES for x in grid.data.values())
    assert {x.settings["updates"] for x in cells} == {100_000}
    adroit = {}
    for variant in grid.methods:
        adroit.setdefault(variant.label, []).extend(
            x for k, x in variant.published.items() if k[1] == "-"
        )
    means = {round(sum(x) / 6, 1) for x in adroit.values()}
    assert means >= {1: {48.3, 53.1}, 2: {48.3, 36.8}, 3: {45.6}}[table]


def test_data_is_named_without_the_folders_above_it(tmp_path):
    (tmp_path / "client/site/logs").mkdir(parents=True)
    (tmp_path / "client/site/a.csv").touch()
    sources = ["client/site/logs", "client/site/*.csv", "D4RL/door/human-v2"]
    assert list(Grid.of({"data": sources}, tmp_path).data) == ["logs", "site", sources[2]]


def test_a_cell_does_not_write_over_its_log(finished, plan):
    cell, folder = finished[0].cells[0].cell, finished[1] / finished[0].cells[0].cell.place
    data = seqrl.load_dataset(plan.parent / "logs/pendulum.hdf5")
    with pytest.raises(seqrl.SeqrlError, match="which this command reads"):
        run_cell(cell, data.replace(paths=(folder / "metrics.jsonl",)), folder, "cpu", "")
