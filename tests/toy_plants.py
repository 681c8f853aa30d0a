"""Small plants under one mediocre controller, in which the best policy is known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_tasks import record

import seqrl

SMALL = {"width": 16, "layers": 1, "batch_size": 32}
ACTIONS = {
    "continuous": spaces.Box(-1, 1, (1,)),
    "discrete": spaces.Discrete(3),
    "mixed": spaces.Dict(push=spaces.Box(-1, 1, (1,)), side=spaces.Discrete(3)),
}


class Follow(gymnasium.Env):
    """A point that is pushed towards a mark, which jumps. Each step costs the distance."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions="continuous"):
        self.action_space, self.actions = ACTIONS[actions], actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.point, self.mark), self.steps = self.np_random.uniform(-1, 1, 2), 0
        return np.float32([self.point, self.mark]), {}

    def step(self, action):
        if self.actions == "mixed":
            push = (action["push"][0] + action["side"] - 1) / 2
        else:
            push = action - 1 if self.actions == "discrete" else action[0]
        self.point, self.steps = self.point + 0.3 * push, self.steps + 1
        reward = -abs(self.point - self.mark)
        if self.steps == 10:
            self.mark = self.np_random.uniform(-1, 1)
        return np.float32([self.point, self.mark]), reward, False, self.steps >= 20, {}


def sluggish_log(actions="continuous", episodes=150):
    """It pushes gently, and for a discrete action mostly waits."""
    rng = np.random.default_rng(0)

    def controller(_, seen):
        error = seen[1] - seen[0]
        push = np.float32([0.3 * error + rng.normal(0, 0.3)]).clip(-1, 1)
        side = rng.choice([1, 1 + int(np.sign(error)), rng.integers(3)], p=[0.5, 0.15, 0.35])
        return {"continuous": push, "discrete": side, "mixed": {"push": push, "side": side}}[
            actions
        ]

    return record(Follow(actions), controller, episodes)


def endless_log(step, size, steps=3000, controller=None):
    """`step(state, actions so far, rng)` gives the next state and the reward."""
    rng, state, states, actions, rewards = np.random.default_rng(0), np.zeros(size), [], [], []
    for _ in range(steps):
        states.append(state)
        actions.append(controller(states, rng) if controller else rng.normal())
        state, reward = step(state, actions, rng)
        rewards.append(reward)
    arrays = {"observations": states, "actions": actions, "rewards": rewards}
    return seqrl.Dataset.from_arrays(
        **{k: np.float32(x) for k, x in arrays.items()}, continuing=True
    )


def confounded_log():
    """Acting costs, but the operator acts more when an unlogged cause also raises the reward."""
    rng = np.random.default_rng(0)
    cause = rng.normal(size=60).repeat(25)
    actions = cause + 0.3 * rng.normal(size=1500)
    return seqrl.Dataset.from_arrays(
        observations=rng.normal(size=(1500, 1)),
        actions=actions,
        rewards=100 + 2 * cause - 0.7 * actions,
        truncations=np.arange(1500) % 25 == 24,
    )


class Loaded(gymnasium.Env):
    """A hidden load pushes the level up. The operator feels it, and pushes back with the valve."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.level, self.load), self.steps = self.np_random.normal(size=2), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level = 0.7 * self.level + 0.5 * (self.load + action[0])
        self.load, self.steps = 0.5 * self.load + 0.87 * self.np_random.normal(), self.steps + 1
        return np.float32([self.level]), -abs(self.level), False, self.steps >= 20, {}


def dithered_log(episodes=200, feel=1.0):
    """The operator cancels a share `feel` of the load, and does nothing about the level."""
    env, rng, dither = Loaded(), np.random.default_rng(0), []

    def operator(*_):
        dither.append(rng.normal(0, 0.3))
        return np.float32([dither[-1] - feel * env.load])

    return record(env, operator, episodes).replace(dither=np.float32(dither)[:, None])
