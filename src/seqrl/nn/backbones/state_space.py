"""A selective state-space mixer: Mamba-2 in its chunked form (Dao and Gu, 2024)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.nn.backbones.convolution import convolve, new_filters
from seqrl.nn.backbones.stack import EVERY, Mixer, Shape, with_history
from seqrl.nn.precision import full_precision

STATE = 16  # S, the entries remembered for each channel
HEADS = 4
TAPS = 4
CHUNK = 32


class StateSpace(Mixer):
    reach = math.inf

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.inner = HEADS * math.ceil(2 * shape.width / HEADS)
        self.channels = self.inner + 2 * STATE
        self.memory_sizes = [(TAPS - 1) * self.channels, STATE * self.inner]
        self.memory_shape = (sum(self.memory_sizes),)
        self.project = nn.Linear(shape.width, self.channels + HEADS, bias=False)
        # Tokens start with widely different Δ, or a rare one would never stand out enough to learn.
        nn.init.normal_(self.project.weight[-HEADS:], std=2 / math.sqrt(shape.width))
        self.gate = nn.Linear(shape.width, self.inner, bias=False)
        self.filters = new_filters(1, TAPS, self.channels)
        self.filter_bias = nn.Parameter(torch.zeros(self.channels))
        # The heads start with memories from a thousand tokens down to one.
        self.interval_bias = nn.Parameter(torch.logspace(-3, -1, HEADS).expm1().log())
        self.log_rate = nn.Parameter(torch.linspace(0, math.log(16), HEADS))
        self.skip = nn.Parameter(torch.ones(HEADS, 1, 1))
        self.norm = nn.RMSNorm(self.inner, shape.norm_eps)
        self.output = nn.Linear(self.inner, shape.width, bias=False)

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: Tensor | None, wanted: slice
    ) -> tuple[Tensor, Tensor]:
        batch, count = x.shape[:2]
        if memory is None:
            memory = self.skip.new_zeros(batch, *self.memory_shape)
        recent, state = memory.split(self.memory_sizes, dim=1)
        streams, intervals = self.project(x).split([self.channels, HEADS], dim=-1)
        seen = with_history(streams, mask, recent.unflatten(1, (TAPS - 1, -1)), TAPS - 1)
        streams = F.silu(convolve(seen, self.filters, EVERY) + self.filter_bias.to(seen.dtype))
        inputs, writes, reads = streams.split([self.inner, STATE, STATE], dim=-1)
        inputs = inputs.unflatten(-1, (HEADS, -1)).transpose(1, 2)  # [B, H, T, P]
        intervals = F.softplus(intervals.float() + self.interval_bias)  # Δ, [B, T, H]
        if mask is not None:
            intervals = intervals * mask[..., None]  # no time passes in padding
        # In bfloat16, one token's trace would be rounded away among those of hundreds of others.
        with full_precision(x):
            outputs, state = scan(
                inputs * intervals.mT[..., None],
                (intervals * -self.log_rate.exp()).mT,
                writes[:, None].float(),
                reads[:, None].float(),
                state.unflatten(1, (HEADS, STATE, -1)),
            )
        outputs = (outputs + self.skip * inputs)[:, :, wanted].transpose(1, 2).flatten(2)
        outputs = self.norm(outputs * F.silu(self.gate(x[:, wanted])))
        memory = torch.cat([seen[:, count:].flatten(1).to(state.dtype), state.flatten(1)], dim=1)
        return self.output(outputs), memory


def scan(
    inputs: Tensor, log_decays: Tensor, writes: Tensor, reads: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """h_t = exp(a_t) h_{t−1} + B_t u_tᵀ and y_t = C_tᵀ h_t, a chunk at a time by matrix products.

    inputs u [B, H, T, P]; log_decays a [B, H, T]; writes B and reads C [B, 1, T, S];
    state h [B, H, S, P].
    """
    if inputs.shape[2] == 1:  # acting: a chunk of one token is the recurrence itself
        state = log_decays[..., None].exp() * state + writes.mT * inputs
        return reads @ state, state
    outputs = []
    pieces = (x.split(CHUNK, dim=2) for x in (inputs, log_decays, writes, reads))
    for u, a, write, read in zip(*pieces, strict=True):
        positions = torch.arange(a.shape[-1], device=a.device)
        later = positions[:, None] - positions  # [i, j]
        # Summing each segment j < m ≤ i directly is exact; a difference of long sums is not.
        segments = (a[..., None] * (later > 0)).cumsum(-2)
        decay = segments.exp() * (later >= 0)  # [B, H, i, j]
        since_start = a.cumsum(-1).exp()[..., None]  # [B, H, i, 1]
        outputs.append((decay * (read @ write.mT)) @ u + since_start * (read @ state))
        state = since_start[:, :, -1:] * state + (write * decay[:, :, -1, :, None]).mT @ u
    return torch.cat(outputs, dim=2), state
