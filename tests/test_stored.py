"""Files of each format version, which every later release must open with the same results.

Never write the files in stored/ again. A new format version adds files beside them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import seqrl
from seqrl.data.loading import read_like
from seqrl.data.text import as_strings

STORED = Path(__file__).with_name("stored")
SECOND = STORED / "version-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def actions_of(policy, task):
    actor = policy.actor(
        task=task, seed=0, goal=[1.0, 0.0] if policy.config.method == "goal" else None
    )
    observations = [[0.3 * t, 1 - 0.2 * t] for t in range(5)]
    if task == "orders":
        picture = np.arange(64, dtype=np.uint8).reshape(8, 8)
        observations = [{"picture": picture * t, "order": "go " * t} for t in range(5)]
    return [np.ravel(actor.act(x, 0.5)).tolist() for x in observations]


@pytest.mark.parametrize("name", EXPECTED["actions"])
def test_a_policy_acts_as_it_did(name, no_onnx):
    policy = seqrl.load_policy(STORED / name)
    for task, expected in EXPECTED["actions"][name].items():
        np.testing.assert_allclose(actions_of(policy, task), expected, atol=1e-4)


def test_every_method_has_a_stored_policy():
    methods = {seqrl.load_policy(STORED / name).config.method for name in EXPECTED["actions"]}
    assert methods == set(seqrl.methods.BUILT_IN) - {"auto"}


def test_a_checkpoint_resumes(tmp_path, no_onnx):
    run = shutil.copytree(STORED / "unfinished", tmp_path / "run")
    method = seqrl.SlimDT(width=4, layers=1)
    policy = seqrl.train(STORED / "log.parquet", method, steps=6, out=run, resume=True)
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert steps == [4, 6]
    # The last two updates round differently on other processors.
    np.testing.assert_allclose(actions_of(policy, None), EXPECTED["resumed"], atol=5e-3)


def test_datasets_open_whole():
    table, folder = (seqrl.load_dataset(STORED / x) for x in ("log.parquet", "orders"))
    assert [table.fingerprint, folder.fingerprint] == EXPECTED["fingerprints"]
    assert table.observation_space.names("observation") == ["obs_a", "obs_b"]
    assert table.lengths.tolist() == [6, 6] and table.rewards[:3].tolist() == [0, 0.25, 0.5]
    assert as_strings(folder.observations["order"])[:2].tolist() == ["left", "rechts"]


def test_a_policy_of_version_2_acts_and_reads_its_table_as_it_did(no_onnx):
    policy = seqrl.load_policy(SECOND / "policy")
    assert actions_of(policy, None) == [[2], [2], [3], [3], [3]]
    data = read_like(SECOND / "plant.csv", policy.task.reading)
    assert data.fingerprint == policy.config.provenance["data"]["sha256"]


def test_a_checkpoint_of_version_2_acts_and_resumes(tmp_path, no_onnx):
    run = shutil.copytree(SECOND / "unfinished", tmp_path / "run")
    assert seqrl.load_policy(run).config.provenance["steps"] == 4
    method = seqrl.SlimDT(width=4, layers=1)
    policy = seqrl.train(SECOND / "log", method, steps=6, hold_out=0.5, out=run, resume=True)
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert steps == [2, 4, 6] and actions_of(policy, None) == [[2], [2], [3], [3], [3]]


def pushes_of(policy, pull):
    actor = policy.with_settings(critic_pull=pull).actor()
    return [float(actor.act([0.3 * t, 1 - 0.2 * t], 0.5)["push"][0]) for t in range(3)]


def test_a_critic_policy_of_version_2_acts_as_it_did_at_every_pull(no_onnx):
    policy = seqrl.load_policy(SECOND / "critic")
    for pull, expected in {
        0: [0.03549, 0.10936, 0.13861],
        0.5: [-0.02909, -0.13309, -0.21864],
        1: [-0.09367, -0.15218, -0.17929],
        2: [-0.22283, -0.19038, -0.10059],
    }.items():
        np.testing.assert_allclose(pushes_of(policy, pull), expected, atol=1e-4)
    values = [policy.actor().value([0, 1], x) for x in (None, {"push": [0.5], "side": 1})]
    assert values == pytest.approx([31.08155, 30.57774], abs=1e-3)


def test_a_critic_run_of_version_2_goes_on_from_its_weights(tmp_path, no_onnx):
    run, log = shutil.copytree(SECOND / "critic", tmp_path / "run"), SECOND / "critic.parquet"
    before, method = seqrl.load_policy(run), seqrl.SlimDT(width=4, layers=1, critic=True)
    resumed = seqrl.train(log, method, steps=154, out=run, resume=True)
    for policy in (
        resumed,
        seqrl.finetune(before, data=log, steps=1, settings={"learning_rate": 1e-4}),
    ):
        assert policy.method.critic_source == "log"
        np.testing.assert_allclose(pushes_of(policy, 0), pushes_of(before, 0), atol=0.01)


def test_resuming_a_finished_critic_run_of_version_2_leaves_its_policy(tmp_path, no_onnx):
    run = shutil.copytree(SECOND / "critic", tmp_path / "run")
    (before := seqrl.load_policy(run)).save(run)
    plan = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(plan | {"steps": 150}))  # all that it has made
    method = seqrl.SlimDT(width=4, layers=1, critic=True)
    seqrl.train(SECOND / "critic.parquet", method, steps=150, out=run, resume=True)
    assert pushes_of(seqrl.load_policy(run), 1) == pushes_of(before, 1)


@pytest.mark.parametrize("name", ["log", "log.parquet"])
def test_datasets_of_version_2_open_whole(name):
    data = seqrl.load_dataset(SECOND / name)
    assert data.observation_space.names("observation") == ["level", "flow"]
    assert data.lengths.tolist() == [8, 8] and data.rewards[:3].tolist() == [0, 0.25, 0.5]
    assert data.probabilities == pytest.approx([0.2] * 16) and data.reading.step == 300
    assert data.fingerprint.startswith("98b6be7078a8e79b")


@pytest.mark.parametrize("name", ["log", "log.parquet"])
def test_datasets_of_version_3_open_whole(name):
    data = seqrl.load_dataset(STORED / "version-3" / name)
    assert data.lengths.tolist() == [3, 3] and data.actions[:3, 0].tolist() == [0.5, 1.5, 2.5]
    assert data.dither[:, 0].tolist() == [0, 0.25, 0.5, 0.75, 1, 1.25]


def test_a_newer_version_is_refused(tmp_path):
    def raised(name, file, inside=None):
        path = shutil.copytree(STORED / name, tmp_path / name) / file
        content = json.loads(path.read_text())
        (content[inside] if inside else content).update(format_version=99, more="unknown")
        path.write_text(json.dumps(content))
        return tmp_path / name

    table = pyarrow.parquet.read_table(STORED / "log.parquet")
    newer = table.replace_schema_metadata({"seqrl": '{"format_version": 99}'})
    pyarrow.parquet.write_table(newer, tmp_path / "log.parquet")
    for opening in (
        lambda: seqrl.load_policy(raised("slimdt", "config.json")),
        lambda: seqrl.train(
            STORED / "log.parquet", out=raised("unfinished", "run.json"), resume=True
        ),
        lambda: seqrl.load_dataset(raised("orders", "data/metadata.json", "seqrl")),
        lambda: seqrl.load_dataset(tmp_path / "log.parquet"),
    ):
        with pytest.raises(seqrl.SeqrlError, match=r"format version 99.*Upgrade seqrl"):
            opening()
