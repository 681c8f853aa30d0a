import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from toy_plants import SMALL, sluggish_log
from toy_tasks import TINY, Tank, tank_data

import seqrl
from seqrl.cli import main
from seqrl.reports.redaction import redacted, redacted_command
from seqrl.reports.subjects import subjects_in

HOSTILE = "<img src=x onerror=alert(1)>$a^{$ & co" + "w" * 60


@pytest.fixture(scope="module")
def page(tank_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run = shutil.copytree(tank_run[0], folder / HOSTILE, ignore=shutil.ignore_patterns("results*"))
    for seed in (0, 1):
        policy = seqrl.train({HOSTILE: tank_data()}, seqrl.BC(**TINY), steps=20, seed=seed)
        policy.with_runtime("torch").save(folder / f"bc-{seed}")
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
            assert tab.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * 9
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


def test_a_page_names_no_local_folder(tmp_path, cli, no_onnx, monkeypatch):
    secret = tmp_path / "Dr Secret" / "secret-site"
    seqrl.save_dataset(tank_data(3), secret / "tank")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    log, runs = secret / "tank", [secret / "run", Path("secret-too/run")]
    cli.text("train", log.relative_to(tmp_path), f"--out={runs[0]}", "--steps", 1)
    seqrl.train({str(log): log}, seqrl.BC(**TINY), steps=1, out=runs[1])
    cli.text("eval", "~/secret-too/run/", "--env", "Tank-v0", "--episodes", 2)
    cli.text("report", *runs, "--data", log, "--out", secret / "page.html")
    page = (secret / "page.html").read_text("utf-8")
    assert "ecret" not in page and tmp_path.name not in page
    assert all(x in page for x in ("--out=run", "--data", "tank", "run (1)", "run (2)"))


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (r"seqrl train 'C:\Users\Jo Ann\a.csv' --out D:\runs\b", "seqrl train 'a.csv' --out b"),
        (r"seqrl eval \\server\share\run --data=../x/*.csv", "seqrl eval run --data=*.csv"),
        ("""seqrl eval '/home/o'"'"'neil/run'""", "seqrl eval 'run'"),
        (
            "seqrl train --env=A/B-v0 x/y --continuing x/z",
            "seqrl train --env=A/B-v0 y --continuing z",
        ),
        ("seqrl.grid('/home/jo (old)/plan.toml', out)", "seqrl.grid('plan.toml', out)"),
        ("seqrl train D4RL/door/human-v2 --time-zone Asia/Tokyo --reward-expression 'a / b'", None),
        ("seqrl eval hf://jo/policy --env ALE/Pong-v5", None),
    ],
)
def test_commands_lose_their_folders_and_nothing_else(command, shown):
    assert redacted_command(command, ["D4RL/door/human-v2"]) == (shown or command)


def test_prose_loses_its_folders_and_nothing_else():
    said = [r"Cannot read C:\Jo Ann\logs\a.csv.", "No file ('~/x/b.csv').", "3 kWh/step, a / b"]
    assert redacted(said) == ["Cannot read a.csv.", "No file ('b.csv').", said[2]]


def test_a_log_is_read_as_each_run_read_its_own(tmp_path, no_onnx):
    rows = (f"{i // 5},{i % 7 / 2},{i % 3 / 4},{i % 4 / 8},{i % 2}" for i in range(20))
    (log := tmp_path / "log.csv").write_text("\n".join(["episode,obs,fan,valve,reward", *rows]))
    for name in ("fan", "valve"):
        data = seqrl.load_dataset(log, action_columns=name)
        seqrl.train(data, seqrl.BC(**TINY), steps=1, out=tmp_path / name)
    seqrl.report([tmp_path / "fan", tmp_path / "valve"], page := tmp_path / "page.html", data=log)
    assert page.read_text("utf-8").count("Action error, trained on") == 2


def test_evaluations_during_training_are_drawn(tmp_path):
    options = {"steps": 4, "evaluate_every": 2, "hold_out": 0.2, "env": Tank}
    seqrl.train(tank_data(20), seqrl.BC(**TINY), out=tmp_path / "run", **options)
    seqrl.report(tmp_path / "run", page := tmp_path / "page.html")
    drawn = re.findall(r'alt="([^"]*) against updates"', page.read_text("utf-8"))
    assert drawn == ["Training loss", "Held-out loss", "Mean return"]


def test_from_a_log_it_leads_with_the_verdict_and_shows_why(tmp_path, no_onnx, monkeypatch):
    monkeypatch.setattr("seqrl.ope.judge.Judge.usual_updates", 200)
    data = sluggish_log()
    methods = {"barely": (seqrl.BC(**SMALL), 1), "clone": (seqrl.BC(**SMALL), 100)}
    methods["pulled"] = seqrl.SlimDT(**SMALL, critic=True, critic_source="log"), 400
    for name, (method, steps) in methods.items():
        seqrl.train(data, method, steps=steps, out=tmp_path / name)
    headline = seqrl.report([tmp_path / x for x in methods], out := tmp_path / "a.html", data=data)
    page = " ".join(out.read_text("utf-8").split())
    assert "better than the controller" in headline and "This assumes" in page
    assert "no part in choosing it, agrees" in page and "would confirm it" in page
    assert re.findall(r'"name">(\w+) <small>', page) == ["pulled", "clone", "barely"]
    for chart in ("The policy and the controller", "The forecast and what", "Gain against pull"):
        assert f'alt="{chart}' in page


def test_an_estimate_that_an_earlier_release_stored_is_listed_and_gives_no_verdict(
    tank_run, tmp_path, cli
):
    run = shutil.copytree(tank_run[0], tmp_path / "run", ignore=shutil.ignore_patterns("results*"))
    cli.json("eval", run, "--data", tank_run[1])
    stored = json.loads((run / "results.jsonl").read_text())
    new = (
        "verdict gain gain_interval assumption advice trial_steps second_opinion illustration pull"
    )
    for name in new.split():
        del stored["result"][name]
    stored["result"] |= {"estimated_return": 7.0, "interval": [6.0, 9.0], "logged_return": 10.0}
    (run / "results.jsonl").write_text(json.dumps(stored) + "\n")
    assert "not yet judged" in seqrl.report(run, tmp_path / "page.html")
    assert "(6.00 to 9.00)" in (tmp_path / "page.html").read_text("utf-8")


def test_where_no_run_can_be_judged_the_closest_to_the_log_comes_first(tmp_path, no_onnx):
    data = sluggish_log(episodes=4)
    for name, steps in (("far", 1), ("near", 60)):
        seqrl.train(data, seqrl.BC(**SMALL), steps=steps, out=tmp_path / name)
    seqrl.report([tmp_path / "far", tmp_path / "near"], out := tmp_path / "a.html", data=data)
    assert "“near”, which of the 2 runs keeps closest" in out.read_text("utf-8")
