"""D4RL's normalised score, where Gymnasium's task can be counted the way that D4RL counts it."""

from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np

from seqrl.data.known_tasks import KnownTask, task_of_env
from seqrl.evaluation.environments import Environment

PEN_HEIGHT, PEN_DROPPED = 26, 0.075  # its place in the observation, and where D4RL ends the episode


@dataclass(frozen=True)
class D4rlRules:
    task: KnownTask
    flips_distance: bool

    @classmethod
    def of(cls, environment: Environment, horizon: int) -> Self | None:
        """There are none for an unknown task, a modified one, or another horizon."""
        spec = environment.spec
        if spec is None or (task := task_of_env(spec.id)) is None:
            return None
        registered = gymnasium.spec(spec.id)
        kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
        modified = kwargs != registered.kwargs or spec.additional_wrappers
        if modified or horizon not in (task.horizon, registered.max_episode_steps):
            return None
        return cls(task, task.name in ("door", "hammer", "relocate") and spec.version == 1)

    def reward(self, reward: float, observation: Any) -> float:
        """v1 Adroit tasks add a tenth of the palm's distance to the object; D4RL takes it off."""
        if not self.flips_distance:
            return reward
        match self.task.name:
            case "door":
                offset = observation[35:38]
            case "hammer":
                offset = observation[33:36] - observation[36:39]
            case _:
                offset = observation[30:33]
        return reward - 0.2 * float(np.linalg.norm(offset))

    def ends(self, steps: int, observation: Any) -> bool:
        dropped = self.task.name == "pen" and observation[PEN_HEIGHT] < PEN_DROPPED
        return dropped or steps >= self.task.horizon

    def score(self, returns: list[float]) -> float:
        random, expert = self.task.random_return, self.task.expert_return
        return 100 * (float(np.mean(returns)) - random) / (expert - random)

    @property
    def references(self) -> dict[str, float]:
        task = self.task
        return {"random": task.random_return, "expert": task.expert_return, "horizon": task.horizon}
