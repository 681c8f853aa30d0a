"""How abruptly the rewards seen so far have changed. It opens the hybrid injector's gate."""

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods.contract import Tensors
from seqrl.nn.encoders import constant

JUMPS = 10  # how many are remembered
FADING = 0.8


class RewardJump(nn.Module):
    """max_j 0.8^j |r_{t−1−j} − r_{t−2−j}|, in standard deviations of the data's rewards."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.ones(1))
        self.lags = constant(np.arange(JUMPS + 1, 0, -1), torch.long)
        self.fading = constant(FADING ** np.arange(JUMPS - 1, -1, -1))

    def prepare(self, data: Dataset, sampler: WindowSampler) -> None:
        assert data.rewards is not None
        spread = float(data.rewards.std())
        self.scale.fill_(1 / spread if spread else 0)
        self.sampler, self.rewards = sampler, sampler.tensor(data.rewards)

    def forward(self, windows: Windows) -> Tensor:
        rows = (windows.rows[..., None] - self.lags.to(windows.rows)).clamp(min=0)
        return self._of(self.sampler.take(self.rewards, rows).float(), windows.steps[..., None])

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        rewards = torch.cat([state["rewards"], inputs["reward"]], dim=1)
        return self._of(rewards, state["step"]), {"rewards": rewards[:, 1:]}

    def initial_state(self, batch: int) -> Tensors:
        return {"rewards": torch.zeros(batch, JUMPS)}

    def _of(self, rewards: Tensor, steps: Tensor) -> Tensor:
        """[..., 1] From the rewards [..., JUMPS + 1] before each of `steps` [..., 1]."""
        jumps = (rewards[..., 1:] - rewards[..., :-1]).abs() * (steps >= self.lags[:-1])
        return (jumps * self.fading).amax(-1, keepdim=True) * self.scale
