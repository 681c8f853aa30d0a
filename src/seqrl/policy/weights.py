"""A model's weights as safetensors, in which a tensor that tasks share stands once."""

import safetensors.torch
import torch
from torch import Tensor, nn

from seqrl.errors import SeqrlError
from seqrl.policy.storage import CONFIG


def save_weights(model: nn.Module) -> bytes:
    tensors = _distinct(model).items()
    return safetensors.torch.save({name: x.detach().cpu().contiguous() for name, x in tensors})


@torch.no_grad()
def load_weights(model: nn.Module, content: bytes) -> None:
    own, stored = _distinct(model), safetensors.torch.load(content)
    shapes = [{(name, x.shape) for name, x in tensors.items()} for tensors in (own, stored)]
    if odd := shapes[0] ^ shapes[1]:
        raise SeqrlError(
            f"The weights do not fit the settings in {CONFIG}, at {min(odd)[0]}. Restore it."
        )
    for name, tensor in own.items():
        tensor.copy_(stored[name])


def _distinct(model: nn.Module) -> dict[str, Tensor]:
    first_names: dict[Tensor, str] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first_names.setdefault(tensor, name)
    return {name: tensor for tensor, name in first_names.items()}
