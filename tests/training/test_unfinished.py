"""A run can be used before it ends, and is none the worse for it."""

import shutil
from functools import partial

import pytest
from toy_tasks import TINY, FollowTheSign, sign_data

import seqrl
from seqrl.training import run

DATA = sign_data(episodes=10)


def train(folder, method=seqrl.SlimDT, **options):
    options |= {"steps": 6, "env": FollowTheSign, "evaluate_every": 2}
    return seqrl.train(DATA, method(**TINY), out=folder, **options)


def interrupt(folder, **options):
    with pytest.raises(ZeroDivisionError):
        train(folder, callback=lambda report: 1 / (report["step"] - 4), **options)


@pytest.mark.parametrize("method", [seqrl.SlimDT, seqrl.Diffuser])  # the second averages weights
def test_a_running_run_gives_its_latest_policy(method, tmp_path, monkeypatch, no_onnx):
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(run, "CHECKPOINT_SHARE", 1e9)
    steps = []

    def read(report):
        if report["step"] in (2, 4):
            policy = seqrl.load_policy(tmp_path)
            steps.append(policy.config.provenance["steps"])
            assert seqrl.evaluate(policy, FollowTheSign).mean_return == report["mean_return"]

    policy = train(tmp_path, method, callback=read)
    assert steps == [2, 4] and "unfinished" not in seqrl.load_policy(tmp_path).config.provenance
    plain = seqrl.train(DATA, method(**TINY), steps=6, env=FollowTheSign)
    assert policy.config.weights_sha256 == plain.config.weights_sha256


def test_the_commands_use_a_stopped_run_and_it_still_resumes(cli, tmp_path, caplog):
    interrupt(folder := tmp_path / "run")
    before = {x.name: x.read_bytes() for x in folder.iterdir()}
    play = ("--env", "FollowTheSign-v0", "--episodes", 2)
    for words in (
        ("export", folder, tmp_path / "policy.onnx"),
        ("eval", folder, *play),
        ("report", folder, "--out", tmp_path / "page.html"),
    ):
        caplog.clear()
        text = cli.text(*words)
        assert "unfinished: this is its policy after 4 updates" in caplog.text
    assert "not yet judged" not in text
    assert "run (unfinished)" in (tmp_path / "page.html").read_text("utf-8")
    assert {x.name: x.read_bytes() for x in folder.iterdir() if "results" not in x.name} == before

    finish = partial(train, convert=False)
    assert finish(folder, resume=True).config.weights_sha256 == finish(None).config.weights_sha256
    caplog.clear()
    seqrl.load_policy(folder)
    assert not caplog.text


def test_the_policy_that_is_being_replaced_stays_in_use(sign_run, tmp_path, caplog):
    interrupt(folder := shutil.copytree(sign_run, tmp_path / "run"), overwrite=True)
    assert seqrl.load_policy(folder).config == seqrl.load_policy(sign_run).config
    assert "This is the old one" in caplog.text
