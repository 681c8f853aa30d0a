"""All that a run needs to go on as if it had never stopped, in one safetensors file."""

import re
from itertools import islice
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from seqrl.errors import SeqrlError
from seqrl.files import write_atomically
from seqrl.policy.policy import Policy
from seqrl.policy.unfinished import POLICY
from seqrl.training.layout import CHECKPOINT
from seqrl.training.loop import Trainer

EXTRA = "extra/"
SAVED_CRITIC = "critic.twins."  # marks a run of format 1 or 2 that had a critic


def save_checkpoint(trainer: Trainer, path: Path, policy: Policy | None = None) -> None:
    """Raises `FileInUse` at once, since training need not wait for a reader.

    `policy` is what `load_policy` is to give until the run has finished.
    """
    tensors = _model_tensors(trainer) | {
        "steps": torch.tensor(trainer.steps),
        "seconds": torch.tensor([trainer.setup, trainer.seconds], dtype=torch.float64),
        "random/cpu": torch.get_rng_state(),
    }
    tensors |= {EXTRA + name: tensor for name, tensor in trainer.extras.items()}
    if trainer.device.type == "cuda":
        tensors["random/cuda"] = torch.cuda.get_rng_state(trainer.device)
    for prefix, optimizer in _optimizers(trainer).items():
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{prefix}{index}/{name}": value for name, value in state.items()}
    if policy:
        tensors[POLICY] = torch.frombuffer(bytearray(policy.artifact.weights), dtype=torch.uint8)
    metadata = {POLICY: policy.config.model_dump_json()} if policy else None
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically({path: safetensors.torch.save(tensors, metadata)}, wait=False)


@torch.no_grad()
def load_checkpoint(trainer: Trainer, content: bytes) -> None:
    try:
        tensors = safetensors.torch.load(content)
        learned = {f"model/{name}" for name in trainer.model.state_dict()}
        own, optimizers = _model_tensors(trainer), _optimizers(trainer)
        trainer.dropped_critic = any(SAVED_CRITIC in name for name in tensors)
        if trainer.dropped_critic:  # the policy goes on, with a new critic
            own = {name: x for name, x in own.items() if not re.search(r"\b(critic|pull)\.", name)}
            optimizers = dict(islice(optimizers.items(), len(trainer.phases[0].optimizers)))
        for name, tensor in own.items():
            if name in tensors or name in learned:  # a constant is rebuilt, and need not be there
                tensor.copy_(tensors[name])
        for prefix, optimizer in optimizers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for key in (key for key in tensors if key.startswith(prefix)):
                index, name = key.removeprefix(prefix).split("/")
                state.setdefault(int(index), {})[name] = tensors[key].clone()
            # Loading replaces the groups, and the trainer sets learning rates in the old ones.
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups
        extras = [name for name in tensors if name.startswith(EXTRA)]
        trainer.extras = {name.removeprefix(EXTRA): tensors[name].clone() for name in extras}
        trainer.steps = int(tensors["steps"])
        trainer.setup, trainer.seconds = tensors["seconds"].tolist()
        torch.set_rng_state(tensors["random/cpu"].clone())
    except (SafetensorError, KeyError, RuntimeError, ValueError) as error:
        raise SeqrlError(
            f"The run's {CHECKPOINT} is damaged ({error}). Delete it to resume from the start."
        ) from None
    if trainer.device.type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"].clone(), trainer.device)


def _model_tensors(trainer: Trainer) -> dict[str, Tensor]:
    helpers = {f"helper/{name}": part for name, part in trainer.helpers.items()}
    first_names: dict[Tensor, str] = {}  # a helper may hold a part of the model
    for owner, part in {"model": trainer.model, **helpers}.items():
        for name, tensor in (*part.named_parameters(), *part.named_buffers()):
            first_names.setdefault(tensor, f"{owner}/{name}")
    return {name: tensor for tensor, name in first_names.items()}


def _optimizers(trainer: Trainer) -> dict[str, torch.optim.Optimizer]:
    optimizers = (optimizer for phase in trainer.phases for optimizer in phase.optimizers)
    return {f"optimizer/{i}/": optimizer for i, optimizer in enumerate(optimizers)}
