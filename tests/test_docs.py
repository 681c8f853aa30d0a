"""Every example in the manual runs, and every link leads somewhere."""

import os
import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import building
import numpy as np
import pandas as pd
import pytest

import seqrl
from seqrl import cli as commands
from seqrl.grids.plan import Grid
from seqrl.learning import online
from seqrl.learning.job import Job
from seqrl.training.budget import Budget
from seqrl.training.loop import Trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
ELSEWHERE = ("hf://", "paper/", "torchrun")  # these need the network, so they are only parsed


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_shows_what_it_says(tmp_path, monkeypatch, no_onnx):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec("\n".join(code for _, code in blocks(TUTORIAL)), x := {})
    assert x["sweep"].rank_correlation > 0.95
    assert min(x["scores"]) > np.quantile(x["data"].returns, 0.9)
    estimate = x["estimate"]
    assert estimate.verdict == "better"
    assert estimate.gain == pytest.approx(x["scores"][0] - estimate.logged_return, rel=0.15)
    assert (
        np.abs(
            [path[:, -1] - goal for path, goal in zip(x["paths"], x["goals"], strict=True)]
        ).max()
        < 0.25
    )
    assert np.abs(np.ravel(x["forecast"]) - x["unseen"][40:]).mean() < 0.25
    assert all((ROOT / "docs/images" / picture.name).exists() for picture in tmp_path.glob("*.png"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that the examples take for granted."""
    with chdir(folder := tmp_path_factory.mktemp("docs")):
        swings = seqrl.collect("Pendulum-v1", episodes=6)
        log = pd.DataFrame(swings.observations, columns=["obs_x", "obs_y", "obs_speed"])
        log = log.assign(action=swings.actions, reward=swings.rewards, episode=log.index // 200)
        log.to_csv("logs.csv", index=False)
        gaits = np.where(log.episode % 3, "run", "walk")
        log.assign(obs_quiet=log.episode % 2, obs_gait=gaits).to_csv("gaits.csv", index=False)
        times = pd.date_range("2024-01-01", periods=len(log), freq="5min")
        plant = log.set_axis(["temp_room", "temp_out", "sky", "valve", "power", "day"], axis=1)
        plant.assign(date=times.date, time=times.time).to_csv("plant.csv", index=False)
        building.write_log(Path("building.csv"), 0, days=14)
        seqrl.save_dataset(seqrl.collect("Acrobot-v1", episodes=2, max_steps=30), "few.parquet")
        seqrl.save_dataset(seqrl.collect("CartPole-v1", episodes=30), "cartpole")
        seqrl.train("cartpole", steps=5).with_runtime("torch").save("runs/cartpole")
    return folder


@pytest.fixture
def briefly(monkeypatch, no_onnx):
    """Training stops after a few updates, and the conversion to ONNX is left to other tests."""
    run = Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, _, *rest: run(self, Budget(steps=5), *rest))
    monkeypatch.setattr(online, "_with_budget", lambda job: Job.replace(job, env_steps=300))
    monkeypatch.setattr(
        "seqrl.policy.export.to_onnx", lambda *_: pytest.importorskip("onnx").ModelProto()
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, id=x.stem, marks=[pytest.mark.slow] if x.stem == "online" else [])
        for x in PAGES
        if x != TUTORIAL and blocks(x)
    ],
)
def test_a_pages_examples_run(page, files, briefly, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    names = {"observation": [1, 0, 0], "last_reward": None}
    if page.stem == "training":  # it makes these itself, in Python and then again in a shell
        shutil.rmtree("cartpole")
        shutil.rmtree("runs")
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
            shutil.rmtree("runs" if page.stem == "training" else "nothing", ignore_errors=True)
        elif language == "toml":
            assert Grid.of(tomllib.loads(code)).cells()
        else:
            for name, value in re.findall(r'^(\w+)="(.*?)"', code, re.DOTALL | re.MULTILINE):
                monkeypatch.setenv(name, " ".join(value.split()))
            for line in re.findall(
                r"^(?:torchrun.*)?seqrl .*", code.replace("\\\n", ""), re.MULTILINE
            ):
                words = shlex.split(os.path.expandvars(line.partition("seqrl ")[2]), comments=True)
                if any(x in line for x in ELSEWHERE):
                    assert commands._parser(words).parse_args(words)
                else:
                    assert cli.text(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_the_api_page_names_all_that_is_public():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    names = {*seqrl.__all__} - {"__version__"}
    assert [x for x in names if not re.search(rf"`{x}\b", text)] == []
