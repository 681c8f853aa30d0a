"""What a part declares about its weights, by deriving from one of these classes."""

from torch import Tensor, nn


class SelfTrained(nn.Module):
    """Its weights train in a phase of their own, and not with the rest of the model."""


class Removable(nn.Module):
    """Fine-tuning may add it to a model, or drop it."""


def main_weights(model: nn.Module) -> list[Tensor]:
    apart = _tensors_in(model, SelfTrained)
    return [x for x in model.parameters() if x not in apart]


def fixed_shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    """The shape of each saved tensor that fine-tuning must keep."""
    free, saved = _tensors_in(model, Removable), model.state_dict(keep_vars=True)
    return {name: x.shape for name, x in saved.items() if x not in free}


def _tensors_in(model: nn.Module, kind: type[nn.Module]) -> set[Tensor]:
    parts = (part for part in model.modules() if isinstance(part, kind))
    return {x for part in parts for x in part.state_dict(keep_vars=True).values()}
