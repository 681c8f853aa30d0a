"""Goals in a maze, learned from aimless wandering: Diffuser's plans beside SlimDT's rollouts.

It needs the robotics extra and matplotlib. Run it with: python examples/maze.py PICTURE.png
"""

import sys
from collections import deque

import gymnasium
import gymnasium_robotics
import numpy as np

import seqrl

ENV = "PointMaze_UMaze-v3"
gymnasium.register_envs(gymnasium_robotics)


def route(walls, start, end):
    """The cells of a shortest way from `start` to `end`, without the first."""
    ways, frontier = {start: []}, deque([start])
    while end not in ways:
        row, column = cell = frontier.popleft()
        for near in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if not walls[near] and near not in ways:
                ways[near] = [*ways[cell], near]
                frontier.append(near)
    return ways[end]


def wander(env_id=ENV, steps=200_000, seed=0):
    """A noisy controller goes from one random cell to the next, and ignores the episode's goal.

    The rewards are the environment's: 1 on each step that it happens to be at that goal.
    """
    env, rng, rows = gymnasium.make(env_id), np.random.default_rng(seed), []
    maze = env.unwrapped.maze
    walls = np.array(maze.maze_map, object) == 1
    cells = [tuple(cell) for cell in np.argwhere(~walls)]
    while len(rows) < steps:
        (observation, _), waypoints, ended = env.reset(seed=int(rng.integers(2**31))), [], False
        while not ended and len(rows) < steps:
            position, velocity = observation["observation"].reshape(2, 2)
            while not waypoints:
                here, there = maze.cell_xy_to_rowcol(position), cells[rng.integers(len(cells))]
                way = route(walls, tuple(here), there)
                waypoints = [maze.cell_rowcol_to_xy(x) + rng.uniform(-0.2, 0.2, 2) for x in way]
            push = 10 * (waypoints[0] - position) - velocity
            action = np.clip(push.clip(-1, 1) + rng.normal(0, 0.5, 2), -1, 1).astype("f4")
            if np.linalg.norm(waypoints[0] - position) < 0.25:
                waypoints.pop(0)
            following, reward, _, ended, _ = env.step(action)
            rows.append((observation, action, reward, ended))
            observation = following
    observations, actions, rewards, ends = zip(*rows, strict=True)
    return seqrl.Dataset.from_arrays(
        observations={key: np.array([x[key] for x in observations]) for key in observations[0]},
        actions=np.array(actions),
        rewards=np.array(rewards),
        truncations=np.array(ends),
        action_space=env.action_space,
    )


def play(policy, env, seed):
    """The goal, the path until it is reached, and a planner's plan at every 25th step."""
    actor, (observation, _), reward = policy.actor(seed=seed), env.reset(seed=seed), None
    path, plans, ended = [observation["achieved_goal"]], [], False
    while not ended:
        action = actor.act(observation, reward)
        if policy.config.method == "diffuser" and len(path) % 25 == 1:
            plans.append(actor.plan().observations["achieved_goal"])
        observation, reward, _, truncated, info = env.step(action)
        path.append(observation["achieved_goal"])
        ended = truncated or info["success"]
    return observation["desired_goal"], np.array(path), plans


def main(picture, steps=200_000, updates=3000, episodes=50):
    from matplotlib.figure import Figure

    data, env = wander(steps=steps), gymnasium.make(ENV)
    policies = {
        "Diffuser": seqrl.train(data.replace(rewards=None), "diffuser", steps=updates),
        "SlimDT": seqrl.train(data, "slimdt", steps=updates),
    }
    walls = np.array(env.unwrapped.maze.maze_map, object) == 1
    edges = np.array([-1, 1, -1, 1]) * np.repeat(walls.shape[::-1], 2) / 2

    def distance(seed):
        start = env.reset(seed=seed)[0]
        return np.linalg.norm(start["achieved_goal"] - start["desired_goal"])

    seeds = sorted(range(12), key=distance)[-4:]
    figure = Figure(figsize=(9, 5.1), layout="constrained")
    for axes, (name, policy) in zip(figure.subplots(2, 4), policies.items(), strict=True):
        for axis, seed in zip(axes, seeds, strict=True):
            goal, path, plans = play(policy, env, seed)
            axis.imshow(walls, cmap="Greys", vmax=4, extent=edges)
            for plan in plans:
                axis.plot(*plan.T, ".--", color="tab:orange", linewidth=0.8, label="plans")
            axis.plot(*path.T, color="tab:blue", label="path taken")
            axis.plot(*path[0], "ko", label="start")
            axis.plot(*goal, "*", color="tab:green", markersize=14, label="goal")
            axis.set(title=f"{name}, {len(path) - 1} steps", xticks=[], yticks=[])
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(picture, dpi=90)
    return {
        name: seqrl.evaluate(x, ENV, episodes=episodes).success_rate for name, x in policies.items()
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    for name, rate in main(sys.argv[1]).items():
        print(f"{name} reached the goal in {rate:.0%} of episodes")
