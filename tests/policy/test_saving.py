import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from toy_tasks import sign_data, through_torch

import seqrl
from seqrl.policy import graph_cache

OBSERVATION = [1050, 7, 0]


@pytest.fixture
def folder(sign_run, tmp_path):
    return shutil.copytree(sign_run, tmp_path / "run")


@pytest.fixture(scope="module")
def other():
    return through_torch(seqrl.train(sign_data(episodes=2), "bc", steps=1))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_save_refuses_another_policy_and_overwrites_only_its_own_files(folder, other):
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    seqrl.load_policy(folder).save(folder)  # the same policy is no conflict
    with pytest.raises(seqrl.SeqrlError, match="another policy"):
        other.save(folder)
    assert contents(folder) == before
    other.save(folder, overwrite=True)
    assert seqrl.load_policy(folder).config.method == "bc"
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_another_programs_file_is_never_replaced(tmp_path, other, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(seqrl.SeqrlError, match="not seqrl's"):
        other.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_save_that_fails_leaves_the_old_policy(folder, other):
    before = contents(folder)
    full = mock.patch("os.fsync", side_effect=[None, OSError(28, "No space left on device")])
    with full, pytest.raises(OSError, match="No space"):
        other.save(folder, overwrite=True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").write_text("{"), "config.json is damaged"),
        (lambda f: (f / "model.safetensors").write_bytes(b"x"), "model.safetensors is damaged"),
        (lambda f: (f / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda f: edit_config(f, lambda c: c.pop("tasks")), "damaged.*tasks"),
        (lambda f: edit_config(f, lambda c: c.update(format_version=9)), "version 9.*Upgrade"),
        (lambda f: edit_config(f, lambda c: c.update(method="os:system")), "no method 'os:system'"),
        (lambda f: edit_config(f, lambda c: c["settings"].update(width=8)), "weights do not fit"),
    ],
)
def test_a_damaged_policy_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.load_policy(folder).actor()


def test_the_cached_graph_is_keyed_by_config_version_and_its_own_content(folder, monkeypatch):
    config = seqrl.load_policy(folder).config
    assert graph_cache.read_graph(folder, config, 0)
    assert not graph_cache.read_graph(folder, config.replace(weights_sha256="other"), 0)
    with monkeypatch.context() as patch:
        patch.setattr(graph_cache, "__version__", "99")
        assert not graph_cache.read_graph(folder, config, 0)
    (graph,) = folder.glob("*.onnx")
    assert b"site-packages" not in graph.read_bytes()
    graph.write_bytes(graph.read_bytes()[:-9])
    assert not graph_cache.read_graph(folder, config, 0)


def test_a_read_only_folder_without_a_graph_still_acts(folder, sign_run):
    next(folder.glob("*.onnx")).unlink()
    # Permission bits do not stop root, so refuse the write itself.
    with mock.patch.object(graph_cache, "write_atomically", side_effect=PermissionError):
        action = seqrl.load_policy(folder).actor().act(OBSERVATION)
    np.testing.assert_array_equal(action, seqrl.load_policy(sign_run).actor().act(OBSERVATION))


@pytest.fixture
def hub(tmp_path):
    """A mock of the Hub client, with the real one's signatures, that stores into a folder."""
    remote = tmp_path / "remote"
    remote.mkdir()
    with mock.patch("huggingface_hub.HfApi", autospec=True) as api:
        client = api.return_value
        client.create_repo.side_effect = lambda name, **_: SimpleNamespace(repo_id=name)
        client.list_repo_files.side_effect = lambda _: [path.name for path in remote.iterdir()]
        client.upload_folder.side_effect = lambda folder_path, **_: shutil.copytree(
            folder_path, remote, dirs_exist_ok=True
        )
        client.snapshot_download.return_value = str(remote)
        yield client


def test_a_policy_goes_to_the_hub_and_comes_back(hub, sign_run, cli):
    cli.text("export", sign_run, "hf://someone/sign")
    assert hub.create_repo.call_args.kwargs["private"] is True
    uploaded = {path.suffix for path in Path(hub.snapshot_download.return_value).iterdir()}
    assert uploaded == {".json", ".safetensors", ".onnx"}
    assert "already holds a model" in cli.refusal("export", sign_run, "hf://someone/sign")

    policy = seqrl.load_policy("hf://someone/sign@v1")
    assert hub.snapshot_download.call_args.args == ("someone/sign",)
    assert hub.snapshot_download.call_args.kwargs["revision"] == "v1"
    expected = seqrl.load_policy(sign_run).actor().act(OBSERVATION)
    np.testing.assert_array_equal(policy.actor().act(OBSERVATION), expected)

    hub.repo_info.return_value.private = False
    assert "is public" in cli.refusal("export", sign_run, "hf://someone/sign", "--overwrite")

    hub.snapshot_download.side_effect = OSError("404")
    assert "Cannot use hf://someone/gone" in cli.refusal("eval", "hf://someone/gone", "--env", "x")
