"""One ONNX file that a program can act with, using nothing of seqrl."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.leaves import LARGEST_VALUE
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.files import write_atomically
from seqrl.methods.contract import Model, Tensors
from seqrl.nn.encoders import constant
from seqrl.policy.graphs import EXAMPLE_BATCH, to_onnx
from seqrl.policy.options import RateLimit
from seqrl.policy.request import Request
from seqrl.policy.view import TaskView
from seqrl.version import __version__

LIMITER_STATE = ("limiting", "acted", "last_action")


class Controller(nn.Module):
    """It wraps the model's step in the checks that the Python actor makes outside it.

    A graph cannot refuse, so a value that is not finite gives way to a fallback.
    """

    def __init__(
        self, model: Model, task: Task, limits: np.ndarray | None, initial: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.model, self.goal_space = model, task.goal_space
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.initial = {name: np.asarray(x, float).tolist() for name, x in initial.items()}
        self.mean = constant(task.observations.mean)
        self.least, self.most = constant(task.observations.min), constant(task.observations.max)
        space, whole = task.action_space, _whole(task.action_space)
        bounds = np.where(space.categories, [space.low, space.high], task.action_bounds())
        values = np.array([*bounds, np.clip(task.actions.mean, *bounds)])
        self.low, self.high, self.usual = map(constant, np.where(whole, values.round(), values))
        self.whole = constant(whole, torch.bool)
        self.limits = None if limits is None else constant(np.minimum(limits, LARGEST_VALUE))

    def inputs(self, batch: int) -> Tensors:
        limited = self.limits is not None
        previous = (
            {"previous_action": torch.zeros(batch, self.action_space.size)} if limited else {}
        )
        return self.model.inputs(batch) | previous

    def initial_state(self, batch: int) -> Tensors:
        sizes = {"limiting": 1, "acted": 1, "last_action": self.action_space.size}
        own = {} if self.limits is None else {k: torch.zeros(batch, n) for k, n in sizes.items()}
        return self.model.initial_state(batch) | own

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        observation = _recoded(inputs["observation"], self.observation_space, to_codes=True)
        outside = ~((observation >= self.least) & (observation <= self.most))  # NaN is outside
        previous = self._previous(state, inputs)
        inputs = {
            name: _finite(x, torch.tensor(self.initial.get(name, 0.0)))
            for name, x in inputs.items()
        }
        inputs["observation"] = _finite(observation, self.mean)
        if "previous_action" in inputs:
            inputs["previous_action"] = previous
        if self.goal_space:
            inputs["goal"] = _recoded(inputs["goal"], self.goal_space, True)

        remembered = {k: _finite(x, 0.0) for k, x in state.items() if k not in LIMITER_STATE}
        action, new = self.model.step(remembered, inputs)
        # Finite inputs can still overflow, and one such step must not stay in the state for good.
        action, new = _finite(action, previous), {k: _finite(x, 0.0) for k, x in new.items()}
        action = torch.where(self.whole, action.round(), action)
        if self.limits is not None:
            low, high = previous - self.limits, previous + self.limits
            low = torch.where(self.whole, low.ceil(), low)
            high = torch.where(self.whole, high.floor(), high)
            action = torch.where(state["limiting"] == 0, action, action.clamp(low, high))
        action = action.clamp(self.low, self.high)
        if self.limits is not None:
            new |= {name: torch.ones_like(state[name]) for name in ("limiting", "acted")}
            new["last_action"] = action
        return {"action": _recoded(action, self.action_space, False), "out_of_range": outside}, new

    def _previous(self, state: Tensors, inputs: Tensors) -> Tensor:
        """Return the previous action as it was read back, else our last one, else the usual."""
        if "previous_action" not in inputs:
            return self.usual
        given = _recoded(inputs["previous_action"], self.action_space, to_codes=True)
        valid, fallback = inputs["previous_action"].abs() < LARGEST_VALUE, self.usual
        if self.limits is not None:
            first = state["acted"] == 0
            fallback = torch.where(first, fallback, _finite(state["last_action"], fallback))
            # A reading such as −9999 would otherwise throw the action to its bound.
            near = (given - given.clamp(self.low, self.high)).abs() <= self.high - self.low
            valid = valid & (first | near)
        return torch.where(valid, given, fallback)


def _finite(x: Tensor, otherwise: Tensor | float) -> Tensor:
    return torch.where(x.abs() < LARGEST_VALUE, x, otherwise) if x.is_floating_point() else x


def _whole(space: Space) -> np.ndarray:
    """Return [A] which elements are counts or categories."""
    return np.array([not leaf.dtype.startswith("float") for leaf in space.leaves for _ in leaf.low])


def export_onnx(
    policy: TaskView, path: Path, request: Request, rate_limit: RateLimit | None
) -> dict[str, Any]:
    """Write the file, and return the description that it carries as metadata."""
    model, task = policy.model, policy.task
    if reason := model.cannot_export:
        raise SeqrlError(
            f"{policy.config.method} does not convert to ONNX: {reason}. Use policy.actor()."
        )
    limits = None if rate_limit is None else _limits(rate_limit, task.action_space)
    initial = policy.commands(request) | {"legal": 1}
    goals: Any = initial.get("goal")
    if goals is not None and task.goal_space:
        goals = _recoded(torch.tensor(goals), task.goal_space, to_codes=False).numpy()
        initial["goal"] = goals[0]
    controller = Controller(model, task, limits, initial)
    state, inputs = controller.initial_state(EXAMPLE_BATCH), controller.inputs(EXAMPLE_BATCH)
    description: dict[str, Any] = {
        "version": __version__,
        "inputs": {
            name: {
                "shape": list(example.shape[1:]),
                "dtype": example.numpy().dtype.name,
                "initial": np.asarray(initial.get(name, 0)).tolist(),
            }
            for name, example in (inputs | state).items()
        },
        "state": list(state),
        "observation": _columns(task.observation_space, "observation"),
        "action": _columns(task.action_space, "action"),
        "media": {name: x.title("observation") for name, x in task.observation_space.media.items()},
    }
    if task.goal_space:
        description["goal"] = _columns(task.goal_space, "goal")
    if goals is not None and len(goals) > 1:
        description["goal_by_step"] = goals.tolist()
    if task.skills:
        description["skills"] = list(task.skills)
    graph = to_onnx(controller, controller.step, state, inputs)
    graph.metadata_props.add(key="seqrl", value=json.dumps(description))
    write_atomically({path: graph.SerializeToString()})
    return description


def _columns(space: Space, role: str) -> list[dict[str, Any]]:
    """Name each element and, if it is text, list the labels whose positions stand for it."""
    text = {x.start: leaf.labels for leaf, x in space.packed if _has_text(leaf.labels)}
    return [
        {"name": name} | ({"labels": text[i]} if i in text else {})
        for i, name in enumerate(space.names(role))
    ]


def _has_text(labels: Sequence[Any]) -> bool:
    return any(isinstance(label, str) for label in labels)


def _recoded(x: Tensor, space: Space, to_codes: bool) -> Tensor:
    """Categories that are numbers, such as 18, 20 and 23, cross the boundary as themselves."""
    for leaf, place in space.packed:
        if leaf.labels and not _has_text(leaf.labels):
            values = torch.tensor(leaf.labels).float()
            codes = torch.arange(len(values)).float()
            old, new = (values, codes) if to_codes else (codes, values)
            # An unknown value becomes -1, which is no category.
            column = ((x[:, place] == old) * (new + 1)).sum(1, keepdim=True) - 1
            x = torch.cat([x[:, : place.start], column, x[:, place.stop :]], dim=1)
    return x


def _limits(limit: RateLimit, space: Space) -> np.ndarray:
    """Return [A] the most that each element of the action may change in a step."""
    names, discrete = space.names("action"), np.array(space.categories) > 0
    continuous = [name for name, skip in zip(names, discrete, strict=True) if not skip]
    if not isinstance(limit, Mapping):
        values = np.ravel(limit).tolist()
        if len(values) not in (1, len(continuous)) or not continuous:
            raise SeqrlError(
                f"There are {len(values)} rate limits for the continuous actions {continuous}. "
                "Give one for each, or one for all; discrete actions take none."
            )
        limit = dict(zip(continuous, np.resize(values, len(continuous)), strict=True))
    for name, value in limit.items():
        if name not in continuous:
            raise SeqrlError(f"'{name}' is not a continuous action. Choose from {continuous}.")
        if not value > 0:
            raise SeqrlError(f"The rate limit of {name} is {value}. Give a number above 0.")
        if value < 1 and _whole(space)[names.index(name)]:
            raise SeqrlError(
                f"{name} is a whole number, so under a rate limit of {value} it could never "
                "change. Give 1 or more."
            )
    return np.array([limit.get(name, math.inf) for name in names])
