"""No command replaces its input, and a write that fails leaves things as they were."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from toy_tasks import TINY, save_d4rl, sign_data

import seqrl
from seqrl import files

FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def here(sign_run, tmp_path, monkeypatch):
    """A working folder with a run and its log."""
    shutil.copytree(sign_run, tmp_path / "run")
    save_d4rl(sign_data(episodes=3), tmp_path / "log.hdf5")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {x: x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def train(folder, **options):
    return seqrl.train(sign_data(episodes=3), seqrl.BC(**TINY), steps=2, out=folder, **options)


@pytest.mark.parametrize(
    "line",
    [
        "report run --data log.hdf5 --out link/log.hdf5",
        "report run --data alias.hdf5 --out log.hdf5",
        "report run --data log.hdf5 --out new/../log.hdf5",
        "report link/run --out run/metrics.jsonl",
        "export run run/config.json",
        "export run link/run/checkpoint.safetensors --model.critic-pull 0",
        "export run alias.hdf5 --demonstration log.hdf5",
        "collect run --env FollowTheSign-v0 --demonstration demo --out link/demo",
    ],
)
def test_no_command_replaces_its_input(here, cli, line):
    Path("link").symlink_to(here)
    Path("alias.hdf5").symlink_to("log.hdf5")
    seqrl.save_dataset(sign_data(episodes=1), "demo")
    kept = [here / "run", here / "demo"]
    before = [*map(contents, kept), Path("log.hdf5").read_bytes()]
    assert "which this command reads" in cli.refusal(*line.split(), "--overwrite")
    assert [*map(contents, kept), Path("log.hdf5").read_bytes()] == before


def test_training_replaces_neither_its_log_nor_its_start(here, cli):
    Path("link").symlink_to("run")
    data = sign_data(episodes=3).replace(paths=(here / "link/metrics.jsonl",))
    with pytest.raises(seqrl.SeqrlError, match="which this command reads"):
        seqrl.train(data, steps=1, out="run", overwrite=True)
    start = seqrl.load_policy("run").with_settings(critic_pull=0.5)
    with pytest.raises(seqrl.SeqrlError, match="new folder"):
        seqrl.finetune(start, data="log.hdf5", steps=1, out="link", overwrite=True)
    cli.text("train", "log.hdf5", "--steps", 1, "--out", "~no such user")


def test_other_files_in_a_run_can_be_replaced(here):
    Path("run/report.html").write_text("old")
    seqrl.report("run", "run/report.html", overwrite=True)
    assert "<html" in Path("run/report.html").read_text("utf-8")


def test_a_policy_with_other_settings_is_not_saved_over_its_source(here):
    changed = seqrl.load_policy("run").with_settings(critic_pull=0.25).with_runtime("torch")
    with pytest.raises(seqrl.SeqrlError, match="which this command reads"):
        changed.save(here / "run", overwrite=True)
    changed.save("copy")
    assert [seqrl.load_policy(x).method.critic_pull == 0.25 for x in ("run", "copy")] == [0, 1]


@pytest.mark.parametrize("line", ["report run --out run", "export run .", "export run run/.."])
def test_a_folder_is_no_output_file(here, cli, line):
    assert "is a folder. Name a file" in cli.refusal(*line.split(), "--overwrite")


def test_a_file_is_no_folder(here):
    with pytest.raises(seqrl.SeqrlError, match=r"log\.hdf5 is a file"):
        seqrl.report("run", "log.hdf5/pages/a.html")


def test_stray_lines_in_a_runs_history_are_passed_over(here):
    for name in ("results.jsonl", "metrics.jsonl"):
        files.append(Path("run", name), "[1]\n")
    assert "not yet judged" in seqrl.report("run", "page.html")


def test_a_tilde_that_names_no_user_is_part_of_the_name(here, no_onnx):
    train("~no such user/a")
    seqrl.load_policy("~no such user/a").save("~copy of a")
    seqrl.report("~copy of a", "~page of a.html")
    assert (here / "~page of a.html").exists()


@pytest.mark.parametrize("write", range(3))  # the plan, the metrics, the first checkpoint
def test_a_run_that_cannot_start_leaves_nothing(tmp_path, write):
    with mock.patch("os.fsync", side_effect=[None] * write + [FULL]), pytest.raises(OSError):
        train(tmp_path / "runs/a")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("write", range(4))
def test_a_run_that_cannot_start_spares_the_one_that_it_was_to_replace(here, write):
    before = contents(here)
    with mock.patch("os.fsync", side_effect=[None] * write + [FULL]), pytest.raises(OSError):
        train("run", overwrite=True)
    assert contents(here) == before


def test_a_failed_save_or_report_leaves_no_folder(here):
    before = contents(here)
    for write in (seqrl.load_policy("run").save, lambda path: seqrl.report("run", path)):
        with (
            mock.patch("os.fsync", side_effect=FULL),
            pytest.raises(seqrl.SeqrlError, match=r"space.*a/b/c"),
        ):
            write("a/b/c")
    assert contents(here) == before


def test_on_a_disk_that_is_really_full(here):
    mounted = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mount -t tmpfs -o size=8k none disk"
    Path("disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*mounted, mount]).returncode:
        pytest.skip("needs a mount namespace")
    program = """if True:
        import os, pathlib, pytest, seqrl.cli, seqrl.files
        for line in (
            "train log.hdf5 --steps 2 --out disk/a/b",
            "report run --out disk/a/page.html",
            "grid --data log.hdf5 --steps 2 --seeds 0 1 --workers 1 --out disk/a/b",
        ):
            assert seqrl.cli.main(line.split()) == 2
            assert os.listdir("disk") == [], line
        (lines := pathlib.Path("disk/lines")).write_text("first")
        with pytest.raises(OSError):
            seqrl.files.append(lines, "x" * 10_000)
        assert lines.read_text() == "first"
    """
    words = [*mounted, f'{mount}; exec "$0" -c "$1"', sys.executable, program]
    source = {"PYTHONPATH": str(Path(seqrl.__file__).parents[1])}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | source)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Free some space") == 3


def held_open(refusals):
    """As on Windows, where a reader prevents a file's replacement, that many times by name."""
    replace = os.replace

    def guarded(old, new):
        if refusals.get(name := Path(new).name):
            refusals[name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(old, new)

    return mock.patch("os.replace", guarded)


def test_readers_do_not_end_a_run(tmp_path, no_onnx):
    with held_open({"checkpoint.safetensors": 10**9, "model.safetensors": 2, "config.json": 1}):
        policy = train(tmp_path)
    assert seqrl.load_policy(tmp_path).config == policy.config
    assert not [*tmp_path.glob(f"*{files.PARTIAL}")]


def test_a_reader_that_never_lets_go_is_named(here, cli, monkeypatch):
    monkeypatch.setattr(files, "PATIENCE", 0)
    with held_open({"page.html": 10**9}):
        assert "another program has it open" in cli.refusal("report", "run", "--out", "page.html")
