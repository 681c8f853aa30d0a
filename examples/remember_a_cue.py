"""A cue comes 200 steps before the decision. Which backbone remembers it, and at what cost?

Run it with: python examples/remember_a_cue.py
"""

import time

import gymnasium
import numpy as np

import seqrl

DELAY = 200


class RememberTheCue(gymnasium.Env):
    """The observation is (cue, time to decide, noise). Only the last action earns anything."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.observe(), {}

    def observe(self):
        cue = (2 * self.cue - 1) * (self.steps == 0)
        return np.float32([cue, self.steps == DELAY, self.np_random.normal()])

    def step(self, action):
        decided = self.steps == DELAY
        self.steps += 1
        return self.observe(), float(decided and action == self.cue), decided, False, {}


def logs(episodes=100):
    """An expert who waits with action 0, so that nothing on the way repeats the cue."""
    env, rows = RememberTheCue(), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=10_000 + episode)
        for step in range(DELAY + 1):
            action = env.cue * (step == DELAY)
            following, reward, terminated, _, _ = env.step(action)
            rows.append((observation, action, reward, terminated))
            observation = following
    observations, actions, rewards, terminations = map(np.array, zip(*rows, strict=True))
    return seqrl.Dataset.from_arrays(
        observations=observations, actions=actions, rewards=rewards, terminations=terminations
    )


def microseconds_per_action(policy, repeats=2000):
    actor, observation, began = policy.actor(), np.zeros(3), time.perf_counter()
    for _ in range(repeats):
        actor.act(observation, 0.0)
    return (time.perf_counter() - began) / repeats * 1e6


if __name__ == "__main__":
    data = logs()
    print(
        "| Backbone | Context | Success | µs per action | Bytes remembered |\n|---|---|---|---|---|"
    )
    for backbone, context in (("state-space", 201), ("attention", 201), ("attention", 20)):
        size = {"width": 32, "batch_size": 8, "learning_rate": 0.02, "timestep_embedding": False}
        method = seqrl.SlimDT(backbone=backbone, context=context, **size)
        policy = seqrl.train(data, method, steps=1500, seed=100)
        success = seqrl.evaluate(policy, RememberTheCue, episodes=100).mean_return
        memory = sum(x.nbytes for x in policy.model.initial_state(1).values())
        cost = microseconds_per_action(policy)
        print(f"| {backbone} | {context} | {success:.0%} | {cost:.0f} | {memory:,} |")
