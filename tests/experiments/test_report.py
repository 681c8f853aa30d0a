import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from toy_tasks import TINY, Tank, tank_data

import seqrl
from seqrl.cli import main
from seqrl.experiments.reports.subjects import subjects_in

HOSTILE = "<img src=x onerror=alert(1)>$a^{$ & co" + "w" * 60


@pytest.fixture(scope="module")
def page(tank_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run = shutil.copytree(tank_run[0], folder / HOSTILE, ignore=shutil.ignore_patterns("results*"))
    for seed in (0, 1):
        policy = seqrl.train({HOSTILE: tank_data()}, seqrl.BC(**TINY), steps=20, seed=seed)
        policy.unconverted().save(folder / f"bc-{seed}")
    with pytest.MonkeyPatch.context() as patch:
        for words in (
            ["eval", "--env", "Tank-v0"],
            ["sweep", "--env", "Tank-v0"],
            ["eval", "--data", str(tank_run[1])],
        ):
            assert main([words[0], str(run), *words[1:]]) == 0
        patch.setattr(seqrl.Policy, "graph", None)
        for seed in (0, 1):
            assert main(["eval", str(folder / f"bc-{seed}"), "--env", "Tank-v0"]) == 0
    runs = map(str, [run, *sorted(folder.glob("bc-*"))])
    assert main(["report", *runs, "--out", str(folder / "page.html")]) == 0
    return folder / "page.html"


def test_in_a_browser_at_desktop_and_phone_widths(page):
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("install Chromium, or run: playwright install chromium")
        browser = playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        for width, height in ((1280, 720), (360, 740)):
            tab, events = (
                browser.new_page(viewport={"width": width, "height": height}, offline=True),
                [],
            )
            for kind in ("request", "dialog", "pageerror", "console"):
                tab.on(kind, lambda event, events=events: events.append(event))
            tab.goto(page.as_uri())
            assert [x.url for x in events] == [page.as_uri()]
            assert "better than what was logged" in tab.inner_text("h1")
            assert tab.locator("#verdict").bounding_box()["height"] < height
            assert HOSTILE in tab.inner_text("#sweeps") and HOSTILE in tab.inner_text("#data")
            assert tab.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * 4
            tab.locator("#sweeps summary").click()
            assert re.search(
                r"seqrl sweep .* --env Tank-v0\s+20.*seqrl \d.*torch \d",
                tab.inner_text("#sweeps details"),
            )
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            assert "bc-0 and 1 more\n95% over 2 runs" in tab.inner_text("#comparison")
            assert "Action error, held out" in tab.inner_text("#estimates")


def test_it_claims_only_what_was_measured_of_these_weights(tank_run, tmp_path, cli, no_onnx):
    run = shutil.copytree(tank_run[0], tmp_path / "run", ignore=shutil.ignore_patterns("results*"))
    out = tmp_path / "page.html"
    cli.json("eval", run, "--env", "Tank-v0", "--target-return", 30)
    assert "worse" in cli.json("report", run, "--out", out)["headline"]
    assert "when asked for 30" in out.read_text()
    cli.json("eval", run, "--env", "Tank-v0")
    cli.json("eval", run, "--env", "Tank-v0", "--target-return", 30)
    cli.json("eval", run, "--env", "Tank-v0", "--model.critic-pull", 0)
    assert "better" in seqrl.report(run, out, overwrite=True) and "pull" not in out.read_text()
    assert "already exists" in cli.refusal("report", run, "--out", out)
    seqrl.train(tank_data(), seqrl.SlimDT(**TINY), steps=100, out=run, overwrite=True)
    assert "not yet judged" in seqrl.report(run, out, overwrite=True)
    assert "cannot tell" in seqrl.report(run, out, data=tank_data(3), overwrite=True)
    assert (
        "better" in seqrl.report(run, out, env=Tank, overwrite=True)
        and "Ask for" in out.read_text()
    )


def test_only_seeds_are_pooled(tmp_path, no_onnx):
    data = tank_data(10)
    runs = {"a": (data, 2, 0), "b": (data, 2, 1), "c": (data, 3, 0)}
    runs["d"] = (data.replace(rewards=-data.rewards), 2, 0)
    for name, (log, steps, seed) in runs.items():
        seqrl.train(log, seqrl.BC(**TINY), steps=steps, seed=seed, out=tmp_path / name)
    labels = [x.label for x in subjects_in(tmp_path / name for name in runs)]
    assert labels == ["a and 1 more", "a and 1 more", "c", "d"]
