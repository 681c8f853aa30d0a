"""Machines unlike ours: their GPUs, their memory, and their builds of torch."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
from toy_tasks import TINY, prepared, save_d4rl, sign_data

import seqrl
from seqrl.training.loop import Trainer


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_trainer_is_freed_without_the_garbage_collector(device):
    model = prepared(seqrl.SlimDT(**TINY, critic=True), sign_data(episodes=3))
    with mock.patch("torch.cuda.Stream"), mock.patch("torch.cuda.CUDAGraph"):
        trainer = Trainer(model, torch.device(device), float32=True)
    if device == "cpu":
        trainer.update(0.5)
    alive = weakref.ref(trainer)
    gc.disable()
    try:
        del trainer
        assert alive() is None
    finally:
        gc.enable()


NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for"


@pytest.mark.parametrize("place", ["__init__", "update"])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (torch.AcceleratorError(NO_KERNEL), "does not support the GPU"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "GPU is full"),
        (torch.AcceleratorError("CUDA error: out of memory"), "GPU is full"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "GPU is full"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"), "GPU failed"),
    ],
)
def test_a_gpu_that_cannot_train_is_told_of_the_cpu(tmp_path, place, error, cause):
    with (
        mock.patch.object(Trainer, place, side_effect=error),
        pytest.raises(seqrl.SeqrlError, match=f"{cause}.*--device cpu"),
    ):
        seqrl.train(sign_data(episodes=3), seqrl.BC(**TINY), steps=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()  # so the command can be repeated with that flag


def test_our_own_bugs_are_not_blamed_on_the_hardware():
    with (
        mock.patch.object(Trainer, "update", side_effect=RuntimeError("shapes differ")),
        pytest.raises(RuntimeError, match="shapes differ"),
    ):
        seqrl.train(sign_data(episodes=3), seqrl.BC(**TINY), steps=2)


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: torch.empty(2**58)])
def test_a_lack_of_memory_is_a_message(cli, tmp_path, allocate):
    data = save_d4rl(sign_data(episodes=3), tmp_path / "log.hdf5")
    with mock.patch("seqrl.cli.inspect.run", lambda _: allocate()):
        assert "Memory ran out" in cli.refusal("inspect", data)


def test_a_build_without_torch_distributed_trains():
    program = """if True:
        import torch, torch._dynamo, torch.distributed as dist
        dist.is_available = lambda: False
        del dist.is_initialized, dist.get_rank, dist.get_world_size
        import seqrl, toy_tasks
        method = seqrl.SlimDT(**toy_tasks.TINY, critic=True)
        print(seqrl.train(toy_tasks.sign_data(), method, steps=3).config.provenance["steps"])
    """
    folders = [str(Path(x).parents[1]) for x in (seqrl.__file__, __file__)]
    program = f"import sys; sys.path[:0] = {folders}\n{program}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
