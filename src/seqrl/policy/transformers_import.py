"""A Decision Transformer from the transformers library, as a policy with the same outputs."""

import json
import math
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.dt import DT
from seqrl.methods.conditioned.model import TIMESTEP_ROWS
from seqrl.methods.contract import Tensors
from seqrl.policy.hub import local_folder
from seqrl.policy.policy import Policy

CONFIG, WEIGHTS, OLD_WEIGHTS = "config.json", "model.safetensors", "pytorch_model.bin"
UNBOUNDED = 2.0**20  # stands in for the bounds of a model without tanh; scaling by it is exact


def import_transformers(
    source: str | os.PathLike[str],
    *,
    state_mean: Sequence[float] | np.ndarray,
    state_std: Sequence[float] | np.ndarray,
    target_return: float | None = None,
    return_scale: float = 1000.0,
    context: int | None = None,
) -> Policy:
    """Convert a saved `DecisionTransformerModel`.

    Args:
        source: Its folder, or hf://USER/NAME.
        state_mean: What its training took off the states. The weights do not record it.
        state_std: What its training then divided them by.
        target_return: The policy's default target, in raw units.
        return_scale: What its training divided returns by.
        context: Steps that it sees. By default the config's `max_length`, else 20.
    """
    if not 0 < return_scale < math.inf:
        raise SeqrlError(f"return_scale is {return_scale}. Give a number above 0.")
    config, theirs = _read(local_folder(source, [CONFIG, WEIGHTS, OLD_WEIGHTS]))
    try:
        method = _settings(config, theirs, context).replace(target_return=target_return)
        bound = 1.0 if method.head == "tanh" else UNBOUNDED
        task = _task(theirs, state_mean, state_std, bound).replace(target_return=target_return)
        with torch.random.fork_rng([]):
            model = method.build(task)
        scale = {"condition.scale": torch.tensor([1 / return_scale])}
        model.load_state_dict(model.state_dict() | _weights(config, theirs, method, bound) | scale)
    except (KeyError, RuntimeError, TypeError) as error:
        raise SeqrlError(
            f"The weights in {source} do not fit its {CONFIG} ({error!s:.200}). Save it again."
        ) from None
    return Policy.of(method, [task], model, {"imported_from": Path(source).name})


def _read(folder: Path) -> tuple[dict[str, Any], Tensors]:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if (folder / OLD_WEIGHTS).exists() and not (folder / WEIGHTS).exists():
            weights = torch.load(folder / OLD_WEIGHTS, map_location="cpu", weights_only=True)
        else:
            weights = safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except (
        OSError,
        ValueError,
        RuntimeError,
        EOFError,
        SafetensorError,
        pickle.UnpicklingError,
    ) as error:
        raise SeqrlError(
            f"Cannot read a model in {folder}: {error!s:.200}. Name a folder that "
            "save_pretrained wrote."
        ) from None
    if not isinstance(config, dict) or config.get("model_type") != "decision_transformer":
        raise SeqrlError(f"{folder} is not a DecisionTransformerModel. Only those can be imported.")
    return config, {name: tensor.float() for name, tensor in weights.items()}


def _settings(config: dict[str, Any], theirs: Tensors, context: int | None) -> DT:
    width, hidden = theirs["encoder.h.0.mlp.c_fc.weight"].shape
    activation = config.get("activation_function", "relu")
    for unsupported, what, supported in (
        (activation not in ("relu", "gelu"), f"activation_function {activation}", "relu and gelu"),
        (hidden % width, f"n_inner {hidden}", "multiples of hidden_size"),
        (
            len(theirs["embed_timestep.weight"]) > TIMESTEP_ROWS,
            "its max_ep_len",
            f"up to {TIMESTEP_ROWS}",
        ),
    ):
        if unsupported:
            raise SeqrlError(f"Cannot import a model with {what}. Supported: {supported}.")
    return DT.paper().replace(
        width=width,
        layers=sum(name.endswith("ln_1.weight") for name in theirs),
        heads=config.get("n_head", 1),
        context=(config.get("max_length") or 20) if context is None else context,
        expansion=hidden // width,
        activation=activation,
        norm_eps=config.get("layer_norm_epsilon", 1e-5),
        head="tanh" if config.get("action_tanh", True) else "linear",
    )


def _task(theirs: Tensors, mean: Any, std: Any, bound: float) -> Task:
    states, actions = theirs["embed_state.weight"].shape[1], theirs["embed_action.weight"].shape[1]
    mean, std = np.ravel(mean).astype(float), np.ravel(std).astype(float)
    if not len(mean) == len(std) == states or not np.isfinite([mean, std]).all() or std.min() <= 0:
        raise SeqrlError(
            f"The model reads {states} state values, so give {states} finite means and {states} "
            f"deviations above 0. There are {len(mean)} and {len(std)}."
        )

    observation_space, action_space = (
        Space(leaves=(Leaf.of("box", (size,), "float32", -limit, limit),))
        for size, limit in ((states, math.inf), (actions, bound))
    )
    task = Task.unseen(observation_space, action_space, len(theirs["embed_timestep.weight"]))
    return task.replace(
        observations=task.observations.replace(mean=mean.tolist(), std=std.tolist())
    )


def _weights(config: dict[str, Any], theirs: Tensors, method: DT, bound: float) -> Tensors:
    ours = {"timesteps.table.weight": theirs["embed_timestep.weight"]}

    def copy(our: str, their: str, stored_as_conv: bool = False) -> None:
        weight = theirs[f"{their}.weight"]
        ours[f"{our}.weight"] = weight.T if stored_as_conv else weight
        ours[f"{our}.bias"] = theirs[f"{their}.bias"]

    def scale(layer: str, factor: float) -> None:
        for kind in ("weight", "bias"):
            ours[f"{layer}.{kind}"] = ours[f"{layer}.{kind}"] * factor

    copy("embed_state", "embed_state")
    copy("embed_action", "embed_action")
    copy("embed_condition", "embed_return")
    copy("timesteps.norm", "embed_ln")
    copy("backbone.norm", "encoder.ln_f")
    copy("head.output", "predict_action.0")
    # Their position ids are all zero, so the first position's vector is a bias on every token.
    ours["timesteps.norm.bias"] = ours["timesteps.norm.bias"] + theirs["encoder.wpe.weight"][0]
    ours["embed_action.weight"] = ours["embed_action.weight"] * bound
    scale("head.output", 1 / bound)
    for layer in range(method.layers):
        our, their = f"backbone.blocks.{layer}", f"encoder.h.{layer}"
        copy(f"{our}.mixer_norm", f"{their}.ln_1")
        copy(f"{our}.mlp_norm", f"{their}.ln_2")
        copy(f"{our}.mixer.output", f"{their}.attn.c_proj", stored_as_conv=True)
        copy(f"{our}.expand", f"{their}.mlp.c_fc", stored_as_conv=True)
        copy(f"{our}.contract", f"{their}.mlp.c_proj", stored_as_conv=True)
        weights, biases = (
            theirs[f"{their}.attn.c_attn.weight"].T,
            theirs[f"{their}.attn.c_attn.bias"],
        )
        for role, weight, bias in zip(
            ("query", "key", "value"), weights.chunk(3), biases.chunk(3), strict=True
        ):
            ours[f"{our}.mixer.{role}.weight"], ours[f"{our}.mixer.{role}.bias"] = weight, bias
        del ours[f"{our}.mixer.key.bias"]  # it shifts all of a query's scores alike
        if not config.get("scale_attn_weights", True):
            scale(f"{our}.mixer.query", math.sqrt(method.chosen("width") / method.heads))
        if config.get("scale_attn_by_inverse_layer_idx", False):
            scale(f"{our}.mixer.query", 1 / (layer + 1))
    return ours
