"""Asking a policy's critic what states and actions are worth."""

from collections.abc import Sequence

import numpy as np
import torch

from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.policy.view import TaskView


@torch.no_grad()
def critic_values(
    policy: TaskView, observations: Sequence[Tree], actions: Sequence[Tree] | None
) -> np.ndarray:
    """Return [n] V(s) or, given `actions`, Q(s, a), for values in raw units."""
    task, inputs = policy.task, policy.model.inputs(len(observations))
    vectors = inputs["observation"].numpy()
    media = [inputs[name].numpy() for name in task.observation_space.media]
    packed = torch.zeros(len(observations), task.action_space.size)
    for i, observation in enumerate(observations):
        task.observation_space.pack(observation, vectors[i], [x[i] for x in media], "observation")
        if actions is not None:
            task.action_space.pack(actions[i], packed[i].numpy(), (), "action")
    values = policy.model.values(inputs, None if actions is None else packed)
    if values is None:
        raise SeqrlError(
            "This policy has no critic, so it has no values. Train it with --critic (critic=True)."
        )
    return values.numpy()
