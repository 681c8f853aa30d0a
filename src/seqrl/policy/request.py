"""What a user asks of a policy, and the inputs that tell it so."""

from collections.abc import Container, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt

from seqrl.data.naming import key_of
from seqrl.data.spaces import LARGEST_VALUE, Space, Tree, walk
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.records import Record

Commands = dict[str, Any]  # by input; a goal has one row for each step, and the last one stays

Target = Annotated[FiniteFloat, Field(gt=-LARGEST_VALUE, lt=LARGEST_VALUE)]

NEGATION = "not "


def _listed(skills: Any) -> Any:
    return skills.split(",") if isinstance(skills, str) else () if skills is None else skills


class Request(Record):
    target_return: Target | None = None
    target_reward: Target | None = None
    horizon: PositiveInt | None = None
    goal: Any = None
    goal_rows: Any = None
    """[T, G] Instead of one goal: those that a demonstration gives, step by step."""
    skills: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()

    @property
    def is_default(self) -> bool:
        return not self.skills and all(x is None for name, x in self if name != "skills")

    def commands(self, task: Task, accepted: Container[str], cap: int | None = None) -> Commands:
        """The value of each input among `accepted` that the episode itself does not supply.

        `cap` is the time limit of the place where the policy will run.
        """
        self._check_accepted(accepted)
        horizon = self.horizon or cap or task.horizon
        duration = self.horizon if "duration" in accepted else None
        target = task.target_return if self.target_return is None else self.target_return
        automatic = target is None and self.target_reward is None and duration is None
        if target is None and "target_return" in accepted:
            if not task.best_returns:
                raise SeqrlError("This policy has no default target. Give target_return.")
            target = task.best_return(horizon)
        goals = self.goal_rows if self.goal is None else packed_goal(task, self.goal)[None]
        numbers = {
            "target_return": target,
            "target_reward": self.target_reward,
            "horizon": task.deadline((cap or task.horizon) if duration else horizon),
            "duration": duration,
            "automatic": automatic,
            "targeted": not automatic or goals is not None,
        }
        commands: Commands = {name: float(x or 0) for name, x in numbers.items()}
        commands |= {"goal": goals, "skills": self._skill_signs(task)}
        return {name: x for name, x in commands.items() if name in accepted and x is not None}

    def _check_accepted(self, accepted: Container[str]) -> None:
        hints = {
            "target_return": "It learned a task with episodes, so give target_return, a total.",
            "target_reward": "It learned a task that never ends, so give target_reward, per step.",
            "goal": "It takes a goal.",
            "skills": "It takes skills.",
        }
        for name in hints:
            given = self.skills if name == "skills" else getattr(self, name) is not None
            if given and name not in accepted:
                hint = next((hints[x] for x in hints if x in accepted), "It has no target at all.")
                raise SeqrlError(f"This policy takes no {name}. {hint}")

    def _skill_signs(self, task: Task) -> np.ndarray:
        known, signs = list(map(key_of, task.skills)), np.zeros(len(task.skills), np.float32)
        for item in self.skills:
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
    """[G] A goal that a user or an environment gave: its values in order, or a dict by name."""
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
