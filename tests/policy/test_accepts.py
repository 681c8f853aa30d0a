"""A policy says what it accepts, and its variants leave it as it is."""

import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import seqrl

FORMAT_1 = Path(__file__).parents[1] / "stored/bc"


def test_neither_a_session_nor_a_conversion_is_needed(sign_run):
    with (
        mock.patch("onnxruntime.InferenceSession", side_effect=AssertionError),
        mock.patch("seqrl.policy.graphs.to_onnx", side_effect=AssertionError),
    ):
        cached = seqrl.load_policy(sign_run)
        assert cached.accepts == set(cached.model.inputs(1)) > {"target_return", "reward"}
        assert seqrl.load_policy(FORMAT_1).accepts == {"observation"}


def test_format_1_acts_without_torch_once_its_graph_is_cached(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "bc")
    seqrl.load_policy(folder).actor()
    program = (
        "import sys, seqrl; policy = seqrl.load_policy(sys.argv[1]);"
        "assert policy.accepts == {'observation'};"
        "policy.actor().act([0, 1]); policy.actor(batch=2).act([[0, 1], [1, 0]]);"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)


def test_a_runtime_is_chosen_for_the_copy_alone(sign_run, tmp_path):
    policy = seqrl.load_policy(sign_run)
    in_torch = policy.with_runtime("torch")
    assert in_torch.graph is None and in_torch.with_settings().graph is None
    assert in_torch.with_runtime("onnx").graph is policy.graph is not None
    in_torch.save(tmp_path)
    assert not [*tmp_path.glob("*.onnx")]
    with pytest.raises(seqrl.SeqrlError, match="'onnx' or 'torch'"):
        policy.with_runtime("jax")


def test_the_records_of_options_are_quick_to_import():
    program = (
        "import sys, seqrl.evaluation.options, seqrl.policy.options, seqrl.policy.request;"
        "assert not {'torch', 'onnxruntime', 'gymnasium', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
