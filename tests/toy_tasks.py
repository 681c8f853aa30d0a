"""Tasks small enough to learn in a second, and logs of them."""

import gymnasium
import numpy as np
from gymnasium import spaces

import seqrl

TINY = {"width": 16, "batch_size": 32}

ACTION_SPACES = {
    "continuous": spaces.Box(np.float32([10, -3]), np.float32([30, 3])),
    "discrete": spaces.Discrete(3, start=5),
    "mixed": spaces.Dict(side=spaces.Discrete(3, start=5), push=spaces.Box(10, 30, (2,))),
}


class FollowTheSign(gymnasium.Env):
    """Each step earns 1 for an action on the side that the observation shows.

    Units are awkward on purpose: the sign reads 1000 ± 50, beside a constant and some noise.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, actions="continuous", length=12):
        self.action_space, self.actions, self.length = ACTION_SPACES[actions], actions, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return self.observe(), {}

    def observe(self):
        return np.float32([1000 + 50 * self.sign, 7, self.np_random.normal()])

    def step(self, action):
        assert self.action_space.contains(action)
        if self.actions == "mixed":
            sides = {np.sign(action["push"][0] - 20), action["side"] - 6}
        else:
            sides = {np.sign(action[0] - 20) if self.actions == "continuous" else action - 6}
        self.steps += 1
        return self.observe(), float(sides == {self.sign}), False, self.steps >= self.length, {}

    def action_for(self, side):
        push = np.float32([20 + 8 * side, self.np_random.uniform(-3, 3)])
        mixed = {"side": 6 + side, "push": np.float32([push[0], 20 + push[1]])}
        return {"continuous": push, "discrete": 6 + side, "mixed": mixed}[self.actions]


class Reach(gymnasium.Env):
    """A point on a plane, in awkward units, that succeeds within 15 of its goal."""

    place = spaces.Box(-np.inf, np.inf, (2,))
    observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
    action_space = spaces.Box(-10, 10, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(950, 1050, (2, 2)).astype("f4")
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def step(self, action):
        self.point, self.steps = self.point + np.float32(action), self.steps + 1
        success = np.linalg.norm(self.point - self.goal) < 15
        return self.observe(), float(success), False, self.steps >= 20, {"success": success}


class Tank(gymnasium.Env):
    """Each step earns the level, which follows the valve slowly. Past 9 the tank bursts."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 12, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(2, 4), 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.level, self.np_random.normal()])

    def step(self, action):
        self.level, self.steps = self.level + 0.3 * (float(action[0]) - self.level), self.steps + 1
        return self.observe(), self.level, self.level > 9, self.steps >= 25, {}


def tank_data(episodes=80, noise=1.0, seed=0):
    """Each episode holds the valve near a setting of its own."""
    rng = np.random.default_rng(seed)
    settings = rng.uniform(0.5, 9.5, episodes)

    def controller(episode, observation):
        return np.float32([settings[episode] + noise * rng.normal()]).clip(0, 12)

    return record(Tank(), controller, episodes, horizon=25)


def reach_data(episodes=150):
    """Each episode heads for a place of its own, and not for the goal. There are no rewards."""
    env, rng = Reach(), np.random.default_rng(0)
    places = rng.uniform(940, 1060, (episodes, 2))

    def controller(episode, observation):
        push = places[episode] - observation["observation"] + rng.normal(0, 3, 2)
        return push.clip(-10, 10).astype("f4")

    return record(env, controller, episodes).replace(rewards=None)


def record(env, controller, episodes, **fields):
    """A dataset of `controller(episode, observation)`, built by hand from a plain loop."""
    rows = []
    for episode in range(episodes):
        (observation, info), ended = env.reset(seed=10_000 + episode), False
        while not ended:
            action, mask = controller(episode, observation), info.get("action_mask")
            following, reward, terminated, truncated, info = env.step(action)
            rows.append((observation, action, reward, terminated, truncated, mask))
            observation, ended = following, terminated or truncated
    observations, actions, rewards, terminations, truncations, masks = zip(*rows, strict=True)
    return seqrl.Dataset.from_arrays(
        observations=stack(observations),
        actions=stack(actions),
        rewards=np.array(rewards),
        terminations=np.array(terminations),
        truncations=np.array(truncations),
        legal_actions=None if masks[0] is None else np.array(masks),
        observation_space=env.observation_space,
        action_space=env.action_space,
        **fields,
    )


def stack(values):
    if isinstance(values[0], dict):
        return {key: stack([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(map(stack, zip(*values, strict=True)))
    return np.array(values)


def row(tree, index):
    return {key: x[index] for key, x in tree.items()} if isinstance(tree, dict) else tree[index]


def sign_data(actions="continuous", length=12, episodes=60, good_share=0.7):
    """Good episodes follow the sign throughout, and the others oppose it."""
    env = FollowTheSign(actions, length)

    def controller(episode, observation):
        return env.action_for(env.sign if episode % 10 < 10 * good_share else -env.sign)

    return record(env, controller, episodes)


def episodes_of(rewards, terminated=(), **fields):
    """A dataset with the given rewards, a list for each episode. Observations count the rows."""
    ends = np.cumsum([len(episode) for episode in rewards]) - 1
    rows = np.arange(ends[-1] + 1)
    return seqrl.Dataset.from_arrays(
        observations=rows[:, None].astype("f4"),
        actions=-rows[:, None].astype("f4"),
        rewards=np.concatenate(rewards).astype(float),
        terminations=np.isin(rows, ends[list(terminated)]),
        truncations=np.isin(rows, ends),
        **fields,
    )


def save_d4rl(data, path):
    import h5py

    last = np.isin(np.arange(data.steps), data.ends - 1)
    terminals = last & np.repeat(data.terminated, data.lengths)
    with h5py.File(path, "w") as file:
        file.update(observations=data.observations, actions=data.actions, rewards=data.rewards)
        file.update(terminals=terminals, timeouts=last & ~terminals)
    return path


def read(model, windows, memory=None):
    """A conditioned model's training forward pass."""
    return model(model.features(windows), windows.steps, memory)


def prepared(method, data):
    data = method.reading(data)
    method = method.fitted_to(data)
    model = method.build(method.task_of(data))
    model.prepare(data)
    return model


def through_torch(policy):
    """The same policy acting through PyTorch, which spares a test the export."""
    policy.model.exports = False
    return policy


gymnasium.register("FollowTheSign-v0", FollowTheSign, max_episode_steps=12)
gymnasium.register("Reach-v0", Reach, max_episode_steps=20)
gymnasium.register("Tank-v0", Tank, max_episode_steps=25)
