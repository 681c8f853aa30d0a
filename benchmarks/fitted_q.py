"""Fitted Q evaluation (Le et al., 2019), the alternative that `estimates.py` compares with."""

import copy

import numpy as np
import torch

from seqrl.data.chunking import rows_of
from seqrl.nn.mlp import Mlp, hidden_matrices
from seqrl.nn.optimizers import optimizers
from seqrl.policy.replay import replay
from seqrl.policy.request import Request

DISCOUNT, UPDATES, EPISODES = 0.995, 3000, 200


def fitted_q(policy, data, wish):
    """The discounted value of the first steps. The policy is shown each logged history, so its
    next action reflects its memory and what is left of its target."""
    chosen = np.unique(np.linspace(0, data.episodes - 1, EPISODES).astype(int))
    starts, lengths = data.starts[chosen], data.lengths[chosen]
    own = replay(policy, data, starts, lengths, [policy.commands(Request(**wish))] * len(starts))
    rows = rows_of(starts, lengths)
    states, logged = data.packed_observations(rows), data.packed_actions(rows)
    known, wanted = (np.hstack([states, x]) for x in (logged, own))
    known, wanted = (
        torch.tensor((x - known.mean(0)) / (known.std(0) + 1e-9)).float() for x in (known, wanted)
    )
    rewards = torch.tensor(data.rewards[rows] / np.abs(data.rewards).mean() * 0.01).float()
    goes_on = torch.tensor(~np.isin(rows, data.ends[data.terminated] - 1))
    following = torch.arange(len(rows)) + torch.tensor(~np.isin(rows, data.ends - 1))

    torch.manual_seed(0)
    slow = copy.deepcopy(q := Mlp(known.shape[1], 1))
    trainers = optimizers(q.parameters(), hidden_matrices(q), 2e-3, 0.1)
    for _ in range(UPDATES):
        batch = torch.randint(len(rows), (256,))
        with torch.no_grad():
            targets = (
                rewards[batch] + DISCOUNT * goes_on[batch] * slow(wanted[following[batch]])[:, 0]
            )
        q.zero_grad()
        (q(known[batch])[:, 0] - targets).square().mean().backward()
        for trainer in trainers:
            trainer.step()
        for old, new in zip(slow.parameters(), q.parameters(), strict=True):
            old.data.lerp_(new.data, 0.1)
    firsts = slice(None) if data.continuing else np.isin(rows, starts)
    return float(slow(wanted[firsts]).detach().mean())
