"""transformers' side of the speed benchmark: its Decision Transformer at the paper's size."""

import time

import gymnasium
import numpy as np
import torch
from timing import median_seconds
from transformers import DecisionTransformerConfig, DecisionTransformerModel

CONTEXT, BATCH = 20, 128


def new_model():
    config = DecisionTransformerConfig(state_dim=11, act_dim=3, max_ep_len=1000, use_cache=False)
    return DecisionTransformerModel(config)


def action_seconds(model):
    actor, observation = Actor(model.cpu().eval(), 1), np.zeros((1, 11))
    return median_seconds(lambda: actor.act(observation, np.ones(1)), warmup=30)


def speed(data, device):
    model = new_model().to(device)
    train = median_seconds(updater(model, data, device))
    return {
        "train": train,
        "act": action_seconds(model),
        "evaluate": rollout(model, 1),
        "batched": rollout(model, 100),
    }


def updater(model, data, device):
    """The library has no sampler, so it gets the cheapest one possible: an indexed gather."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=1e-4)
    arrays = data.observations, data.actions, data.rewards[:, None], np.arange(data.steps) % 1000
    arrays = [torch.from_numpy(array).to(device) for array in arrays]

    def update():
        rows = torch.randint(data.steps - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT)
        states, actions, returns, steps = (array[rows] for array in arrays)
        loss = (model(states, actions, None, returns, steps).action_preds - actions).square().mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        loss.item()

    return update


class Actor:
    def __init__(self, model, batch):
        self.model, self.step, self.remaining = model, 0, np.full(batch, 3600.0)
        self.history = torch.zeros(batch, 0, 11 + 3 + 1)

    @torch.inference_mode()
    def act(self, observations, rewards):
        self.remaining -= rewards
        new = np.hstack([observations, np.zeros((len(rewards), 3)), self.remaining[:, None] / 1000])
        self.history = torch.cat([self.history, torch.tensor(new).float()[:, None]], 1)[
            :, -CONTEXT:
        ]
        states, actions, returns = self.history.split([11, 3, 1], -1)
        self.step += 1
        steps = torch.arange(self.step - states.shape[1], self.step).clamp(max=999)
        outputs = self.model(states, actions, None, returns, steps.expand(len(rewards), -1))
        actions[:, -1] = outputs.action_preds[:, -1]
        return actions[:, -1].numpy()


def rollout(model, batch):
    """Seconds for each environment step, once the window is full. Falls do not end the run."""
    envs = gymnasium.make_vec("Hopper-v5", batch, "sync", terminate_when_unhealthy=False)
    actor, (observations, _), rewards = Actor(model, batch), envs.reset(seed=0), np.zeros(batch)
    steps = max(30, 900 // batch)
    for step in range(CONTEXT + steps):
        if step == CONTEXT:
            began = time.perf_counter()
        observations, rewards, *_ = envs.step(actor.act(observations, rewards))
    return (time.perf_counter() - began) / (steps * batch)
