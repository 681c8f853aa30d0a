"""From a request to the values of the inputs that tell a model of it."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from seqrl.data.naming import key_of
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.trees import Tree, walk
from seqrl.errors import SeqrlError
from seqrl.policy.request import Request

Commands = dict[str, Any]  # by input; a goal has one row for each step, and the last one stays

NEGATION = "not "
HINTS = {
    "target_return": "It learned a task with episodes, so give target_return, a total.",
    "target_reward": "It learned a task that never ends, so give target_reward, per step.",
    "goal": "It takes a goal.",
    "skills": "It takes skills.",
}


def commands_for(
    request: Request,
    task: Task,
    accepted: Container[str],
    step_cap: int | None = None,
    goals: np.ndarray | None = None,
) -> Commands:
    """Return the value of each input among `accepted` that the episode itself does not supply.

    `step_cap` is the time limit where the policy will run, and `goals` [T, G] are a
    demonstration's.
    """
    for name in HINTS:
        given = request.skills if name == "skills" else getattr(request, name) is not None
        if given and name not in accepted:
            hint = next((HINTS[x] for x in HINTS if x in accepted), "It has no target at all.")
            raise SeqrlError(f"This policy takes no {name}. {hint}")
    horizon = request.horizon or step_cap or task.horizon
    duration = request.horizon if "duration" in accepted else None
    target = task.target_return if request.target_return is None else request.target_return
    automatic = target is None and request.target_reward is None and duration is None
    if target is None and "target_return" in accepted:
        if not task.best_returns:
            raise SeqrlError("This policy has no default target. Give target_return.")
        target = task.best_return(horizon)
    goals = goals if request.goal is None else packed_goal(task, request.goal)[None]
    numbers = {
        "target_return": target,
        "target_reward": request.target_reward,
        "horizon": task.deadline((step_cap or task.horizon) if duration else horizon),
        "duration": duration,
        "automatic": automatic,
        "targeted": not automatic or goals is not None,
    }
    commands: Commands = {name: float(x or 0) for name, x in numbers.items()}
    commands |= {"goal": goals, "skills": _skill_signs(request.skills, task)}
    return {name: x for name, x in commands.items() if name in accepted and x is not None}


def target_of(commands: Commands, name: str = "target_return") -> float | None:
    """Return the target of this name, unless the policy is left to act without one."""
    return commands.get(name) if commands.get("targeted", 1) else None


def _skill_signs(skills: tuple[str, ...], task: Task) -> np.ndarray:
    known, signs = list(map(key_of, task.skills)), np.zeros(len(task.skills), np.float32)
    for item in skills:
        name, sign = item.strip().casefold(), 1
        if key_of(name) not in known and name.startswith(NEGATION):
            name, sign = name.removeprefix(NEGATION), -1
        if (name := key_of(name)) not in known:
            raise SeqrlError(
                f"There is no skill '{item.strip()}'. Choose from {', '.join(task.skills)}, "
                f"or write '{NEGATION}NAME' to avoid one."
            )
        if signs[known.index(name)] == -sign:
            raise SeqrlError(f"skills asks both for '{name}' and against it. Choose one.")
        signs[known.index(name)] = sign
    return signs


def packed_goal(task: Task, goal: Tree) -> np.ndarray:
    """Pack [G] a goal that a user or an environment gave as values in order, or by name."""
    space: Space | None = task.goal_space
    if space is None:
        raise SeqrlError("This policy takes no goal. To reach goals, train the method goal.")
    if not isinstance(goal, Mapping):
        goal = goal.ravel() if isinstance(goal, np.ndarray) else np.array(goal, object).ravel()
        if len(goal) != space.size:
            raise SeqrlError(
                f"The goal has {len(goal)} values, but this policy's has {space.size}: "
                f"{', '.join(space.names('goal'))}."
            )
        goal = goal[0] if space.size == 1 else goal
    else:
        goal = _by_name(goal, space.names("goal"))
    packed = np.empty(space.size, np.float32)
    space.pack(goal, packed, (), "goal")
    if (packed < space.low).any():
        raise SeqrlError(f"The goal is {packed}. A histogram cannot have a share below 0.")
    return packed


def _by_name(goal: Mapping[Any, Any], names: list[str]) -> dict[str, Any]:
    """Arrays under keys, however nested, become one value for each name that ends in their key."""
    cells: dict[str, Any] = {}
    for path, value in walk(goal):
        key = key_of(".".join(map(str, path)))
        cells |= (
            {f"{key}_{i}": x for i, x in enumerate(np.ravel(value))}
            if np.ndim(value)
            else {key: value}
        )
    by_key = {x: cells[k] for x in names for k in cells if key_of(x).endswith(f".{k}")}
    return by_key | cells
