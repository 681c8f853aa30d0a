import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

from seqrl.cli import main

# Tests run side by side, and at their sizes a second thread only gets in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

gc.set_threshold(200_000)  # as the command does

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["SEQRL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party files, which are not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SEQRL_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("set SEQRL_TEST_DATA to the folder of real datasets")
    return folder


class Cli:
    """Runs `seqrl` in this process."""

    def __init__(self, capture):
        self.capture = capture

    def run(self, *words):
        self.capture.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *self.capture.readouterr()

    def text(self, *words):
        status, out, err = self.run(*words)
        assert status == 0, err
        return out

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))

    def refusal(self, *words):
        """The message of a command that must fail as a user's mistake."""
        status, out, err = self.run(*words)
        assert (status, out) == (2, "")
        return err


@pytest.fixture
def cli(capfd):
    return Cli(capfd)


@pytest.fixture
def no_onnx(monkeypatch):
    """Every policy acts through PyTorch, which spares a test the conversions."""
    monkeypatch.setattr("seqrl.policy.policy.Policy.graph", None)


@pytest.fixture(scope="session")
def sign_run(tmp_path_factory):
    """A finished run on the sign task, with action tokens. Copy it before changing it."""
    from toy_tasks import TINY, sign_data

    import seqrl

    folder = tmp_path_factory.mktemp("runs") / "sign"
    seqrl.train(sign_data(), seqrl.SlimDT(**TINY, action_tokens=True), steps=300, out=folder)
    return folder


@pytest.fixture(scope="session")
def tank_run(tmp_path_factory):
    """A run on the tank task with a fifth held out, and its data. Copy it before changing it."""
    from toy_tasks import save_d4rl, tank_data

    folder = tmp_path_factory.mktemp("tank")
    data, run = save_d4rl(tank_data(), folder / "tank.hdf5"), folder / "run"
    small = ["--model.width", "32", "--model.batch-size", "64", "--hold-out", "0.2"]
    assert main(["train", str(data), "--out", str(run), "--steps", "400", *small]) == 0
    return run, data
