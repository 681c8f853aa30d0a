"""The demo: a policy beats the controller that made its log, and one earns what it is asked for."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.evaluation.collecting import collect
from seqrl.evaluation.scoring import evaluate
from seqrl.learning.job import Job
from seqrl.learning.offline import train_offline
from seqrl.methods.conditioned.slimdt import SlimDT

ENV, HORIZON = "CartPole-v1", 200
REQUESTED = (50.0, 200.0)
SHIFT = 120  # steps in an episode of the oven


class Oven(gymnasium.Env):
    """Its set point moves every 30 steps, and each step costs the degrees by which it is off."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0, 100, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.temperature, self.steps = self.np_random.uniform(150, 210), 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        settled = 80 + 2 * float(action[0])  # where this much power would leave it
        self.temperature += 0.08 * (settled - self.temperature) + self.np_random.normal(0, 0.3)
        reward, self.steps = -abs(self.temperature - self.set_point), self.steps + 1
        return self._observe(), reward, False, self.steps >= SHIFT, {}

    def _observe(self) -> np.ndarray:
        if self.steps % 30 == 0:
            self.set_point: float = self.np_random.uniform(150, 210)
        return np.array([self.temperature, self.set_point], np.float32)


def sluggish_controller(seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """It gives the power that will hold the set point in the end, and wavers a little."""
    rng = np.random.default_rng(seed)
    return lambda seen: np.clip((seen[1:] - 80) / 2 + rng.normal(0, 8), 0, 100)


def record_mixed_skill(episodes: int, seed: int) -> Dataset:
    """A controller that can balance the pole, with a sensor that is off by a little or a lot."""
    env, rng, rows = gymnasium.make(ENV, max_episode_steps=HORIZON), np.random.default_rng(seed), []
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        error = 1.4 * rng.random() ** 2.5
        for _ in range(HORIZON):
            push = observation @ [0.1, 0.3, 4.0, 1.0] + rng.normal(error, 0.15)
            action = int(push > 0)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated, truncated))
            observation = following
            if terminated:
                break
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return Dataset.from_arrays(**columns)  # type: ignore[arg-type]


def run_demo(seed: int, tell: Callable[[str], None]) -> dict[str, Any]:
    if seed < 0:
        raise SeqrlError(f"seed cannot be {seed}. Give 0 or more.")
    return {"oven": _beat_a_controller(seed, tell), **_obey_targets(seed, tell)}


def _beat_a_controller(seed: int, tell: Callable[[str], None]) -> dict[str, Any]:
    controller = sluggish_controller(seed)
    data = collect(Oven, controller, episodes=100, seed=seed, max_steps=SHIFT)
    tell(f"Recorded {data.episodes} episodes of an oven's sluggish controller. Training SlimDT.")
    policy = train_offline(data, SlimDT(width=32), (), Job(steps=2000, seed=seed, progress=True))
    players: dict[str, Any] = {"controller": controller, "policy": policy.with_runtime("torch")}
    errors = {
        f"{name}_error": -evaluate(x, Oven, episodes=20, seed=seed + data.episodes).mean_return
        / SHIFT
        for name, x in players.items()
    }
    return errors | {"reason": policy.config.provenance["improvement"]["reason"]}


def _obey_targets(seed: int, tell: Callable[[str], None]) -> dict[str, Any]:
    data = record_mixed_skill(300, seed)
    assert data.returns is not None
    tell(
        f"Recorded {data.episodes} episodes of {ENV}, with returns from {data.returns.min():.0f} "
        f"to {data.returns.max():.0f}. Training SlimDT."
    )
    policy = train_offline(data, SlimDT(), (), Job(steps=800, seed=seed, progress=True))
    results = [
        evaluate(policy, ENV, episodes=20, target_return=target, seed=seed, max_steps=HORIZON)
        for target in REQUESTED
    ]
    return {
        "env": ENV,
        "data_mean_return": float(data.returns.mean()),
        "requested": list(REQUESTED),
        "achieved": [result.mean_return for result in results],
    }
