"""An image task and a language task, with logs of scripted players."""

from collections import deque

import gymnasium
import minigrid  # noqa: F401 - registers its environments
import numpy as np
from gymnasium import spaces

import seqrl

FETCH = "MiniGrid-Fetch-5x5-N2-v0"
LEFT, RIGHT, FORWARD, PICK_UP = range(4)
HEADINGS = [(1, 0), (0, 1), (-1, 0), (0, -1)]


class Catch(gymnasium.Env):
    """Move a paddle under five balls that fall at a slant, seeing only 16 by 16 pixels."""

    observation_space = spaces.Box(0, 255, (16, 16), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.balls = 8, 0
        self.drop()
        return self.observe(), {}

    def drop(self):
        self.row, self.landing = 0, self.np_random.integers(2, 14)
        self.column = np.clip(self.landing + self.np_random.integers(-7, 8), 0, 15)
        self.drift = (self.landing - self.column) / 14

    def observe(self):
        image = np.zeros((16, 16), np.uint8)
        image[self.row, round(self.column + self.row * self.drift)] = 255
        image[15, self.paddle - 1 : self.paddle + 2] = 160
        return image

    def step(self, action):
        self.paddle, self.row, reward = np.clip(self.paddle + action - 1, 1, 14), self.row + 1, 0
        if self.row == 14:
            reward, self.balls = abs(self.paddle - self.landing) <= 1, self.balls + 1
            self.drop()
        return self.observe(), float(reward), False, self.balls == 5, {}


gymnasium.register("Catch-v0", Catch, max_episode_steps=70)


def chase(env):
    return 1 + np.sign(round(env.column + env.row * env.drift) - env.paddle)


def fetch(env):
    """Turn left until the object is in view, then take the shortest way. It sees no more than a
    policy does."""
    objects = {(x, y): env.grid.get(x, y) for x in range(env.width) for y in range(env.height)}
    wanted = (env.targetType, env.targetColor)
    goals = {place for place, x in objects.items() if x and (x.type, x.color) == wanted}
    goals = {place for place in goals if env.in_view(*place)}
    start = (*env.agent_pos, env.agent_dir)
    waiting, seen = deque([(start, None)]), {start}
    while goals and waiting:
        (x, y, heading), first = waiting.popleft()
        ahead = x + HEADINGS[heading][0], y + HEADINGS[heading][1]
        if ahead in goals:
            return PICK_UP if first is None else first
        moves = {FORWARD: (*ahead, heading)} if objects[ahead] is None else {}
        moves |= {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        for action, state in moves.items():
            if state not in seen:
                seen.add(state)
                waiting.append((state, action if first is None else first))
    return LEFT


def record(env_id, player, episodes, most_slips):
    """Each episode's player slips into a random move at a rate of its own."""
    env, rng, rows = gymnasium.make(env_id, disable_env_checker=True), np.random.default_rng(0), []
    for episode in range(episodes):
        (observation, _), ended, slips = (
            env.reset(seed=10**7 + episode),
            False,
            most_slips * rng.random(),
        )
        while not ended:
            action = rng.integers(3) if rng.random() < slips else player(env.unwrapped)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated, truncated))
            observation, ended = following, terminated or truncated
    seen, *others = zip(*rows, strict=True)
    seen = (
        {k: np.array([x[k] for x in seen]) for k in seen[0]} if env_id == FETCH else np.array(seen)
    )
    names = ("actions", "rewards", "terminations", "truncations")
    return seqrl.Dataset.from_arrays(
        observations=seen,
        **dict(zip(names, map(np.array, others), strict=True)),
        observation_space=env.observation_space,
        action_space=env.action_space,
    )


class ShuffledMissions(gymnasium.Wrapper):
    """Shows the mission of another seed's episode."""

    def reset(self, *, seed=None, options=None):
        self.mission = self.env.reset(seed=seed + 10**6)[0]["mission"]
        observation, info = self.env.reset(seed=seed)
        return observation | {"mission": self.mission}, info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation | {"mission": self.mission}, *rest
