"""Batches of windows and of transitions, gathered with one indexing operation an array.

A window is the K steps up to and including its last row. One that would reach back past the start
of its episode is padded on the left, and the mask is true for real steps:

    step   .  .  0  1  2
    mask   F  F  T  T  T
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.returns import running_total
from seqrl.data.sizes import thinned
from seqrl.shards import drawn, mean_of, own_count, uniform_like

WILD = 10  # times an element's logged range


class Windows(NamedTuple):
    """In raw units. Padding, and step 0's previous action, repeat the episode's first row."""

    observations: Tensor  # [B, K, O]
    media: list[Tensor]  # each [B, K, frames, *shape], zero before the episode began
    previous_actions: Tensor  # [B, K, A]
    actions: Tensor  # [B, K, A]
    legal: Tensor | None  # [B, K, L]
    labels: Tensor  # [B, K, C]
    steps: Tensor  # [B, K], negative in padding
    rows: Tensor  # [B, K], where the data is kept

    @property
    def mask(self) -> Tensor:
        return self.steps >= 0

    def mean(self, values: Tensor) -> Tensor:
        """Of `values` [B, K], over the real steps."""
        mask = self.mask
        return torch.where(mask, values, 0).sum() / mean_of(mask.sum())


class Transitions(NamedTuple):
    """From some rows [...] to n steps on, or to their episode's end. In raw units.

    The target of a value is rewards + γ^steps (1 − terminations) V(next_observations).
    """

    observations: Tensor  # [..., O]
    media: list[Tensor]  # each [..., frames, *shape]
    actions: Tensor  # [..., A]
    legal: Tensor | None  # [..., L]
    rewards: Tensor  # Σ γ^i r_{t+i} over the steps
    steps: Tensor  # n, or fewer at an episode's end
    terminations: Tensor
    next_observations: Tensor
    next_media: list[Tensor]
    observed: Tensor  # false where no final observation was logged, and the last row stands in


class WindowSampler:
    def __init__(self, data: Dataset, context: int, frames: int, device: torch.device) -> None:
        vectors = data.observation_space.vectors(data.observation_arrays)
        size = sum(array.nbytes for array in (*data.observation_arrays, *data.action_arrays))
        self.device, self.home = device, device if _fits(size, device) else torch.device("cpu")
        self.vectors = [self.tensor(array) for array in vectors]
        self.media = [self.tensor(array) for array in data.media_arrays.values()]
        self.actions = [self.tensor(array) for array in data.action_arrays]
        self.legal = None if data.legal_actions is None else self.tensor(data.legal_actions)
        self.starts, self.ends = self.tensor(data.starts), self.tensor(data.ends)
        self.offsets = torch.arange(1 - context, 1, device=self.home)
        self.frame_offsets = torch.arange(1 - frames, 1, device=self.home)
        self.context, self.rows = context, data.steps
        self.label(np.zeros((data.steps, 0), np.float32), None)

    def label(self, labels: np.ndarray, weights: np.ndarray | None) -> None:
        """`labels` [N, C] travel with the rows; `weights` [N] say how often each is drawn."""
        self.labels = self.tensor(labels)
        self.weigh(weights)

    def weigh(self, weights: np.ndarray | None) -> None:
        self.cumulative = None if weights is None else self.tensor(running_total(weights)[1:])
        # A walk through an episode counts by its length already, so it takes the mean weight.
        starts, ends = self.starts.cpu().numpy(), self.ends.cpu().numpy()
        means = np.ones(len(ends))
        if weights is not None:
            means = np.add.reduceat(weights, starts) / (ends - starts)
        self.episode_weights = self.tensor(means.cumsum(dtype=float))

    def draw_rows(self, count: int) -> Tensor:
        """This process's part of `count` rows."""
        count = own_count(count)
        if self.cumulative is None:
            return drawn(lambda n: torch.randint(self.rows, (n,), device=self.home), count)
        return _draw(self.cumulative, count)

    def episodes_of(self, rows: Tensor) -> Tensor:
        return torch.searchsorted(self.ends, rows.contiguous(), right=True)

    def any_windows(self, count: int) -> Tensor:
        """Last rows of random windows, of those that tile each episode back from its end."""
        return self._tile_of(self.draw_rows(count))

    def next_windows(self, last_rows: Tensor) -> Tensor:
        """The tiles that follow on, or the first of a new episode where one is finished."""
        finished = last_rows + 1 == self.ends[self.episodes_of(last_rows)]
        fresh = self._tile_of(self.starts[_draw(self.episode_weights, len(last_rows))])
        return torch.where(finished, fresh, last_rows + self.context)

    def observations(self, rows: Tensor) -> Tensor:
        return self._packed(self.vectors, rows)

    def actions_at(self, rows: Tensor) -> Tensor:
        return self._packed(self.actions, rows)

    def legal_at(self, rows: Tensor) -> Tensor | None:
        return None if self.legal is None else self.take(self.legal, rows)

    def media_at(self, rows: Tensor) -> list[Tensor]:
        starts = self.starts[self.episodes_of(rows)] if self.media else rows
        return [self._frames(media, starts, rows - starts) for media in self.media]

    def ahead(self, rows: Tensor, steps: Tensor | int) -> Tensor:
        """The rows that many steps on, or their episode's last."""
        return torch.minimum(rows + steps, self.ends[self.episodes_of(rows)] - 1)

    def gather(self, last_rows: Tensor) -> Windows:
        """The windows that end at `last_rows` [B]."""
        starts = self.starts[self.episodes_of(last_rows)][:, None]  # [B, 1]
        steps = last_rows[:, None] + self.offsets - starts  # [B, K]
        rows = starts + steps.clamp(min=0)
        return Windows(
            observations=self.observations(rows),
            media=[self._frames(media, starts, steps) for media in self.media],
            previous_actions=self.actions_at(starts + (steps - 1).clamp(min=0)),
            actions=self.actions_at(rows),
            legal=self.legal_at(rows),
            labels=self.take(self.labels, rows),
            steps=steps.to(self.device, non_blocking=True),
            rows=rows,
        )

    def _tile_of(self, rows: Tensor) -> Tensor:
        return rows + (self.ends[self.episodes_of(rows)] - 1 - rows) % self.context

    def _frames(self, media: Tensor, starts: Tensor, steps: Tensor) -> Tensor:
        steps = steps[..., None] + self.frame_offsets  # [B, K, frames]
        frames = self.take(media, starts[..., None] + steps.clamp(min=0))
        return frames * (steps >= 0).view(*steps.shape, *[1] * (media.dim() - 1)).to(self.device)

    def _packed(self, arrays: list[Tensor], rows: Tensor) -> Tensor:
        parts = [self.take(array, rows).reshape(*rows.shape, -1).float() for array in arrays]
        if len(parts) == 1:
            return parts[0]
        return torch.cat([torch.zeros(*rows.shape, 0, device=self.device), *parts], dim=-1)

    def take(self, array: Tensor, rows: Tensor) -> Tensor:
        taken = array.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return taken.to(self.device, non_blocking=True)

    def tensor(self, array: np.ndarray) -> Tensor:
        if array.dtype.kind == "u" and array.itemsize > 1:  # torch cannot index these
            array = array.astype(np.float32)
        with warnings.catch_warnings(action="ignore"):  # read-only arrays are only read
            return torch.from_numpy(np.ascontiguousarray(array)).to(self.home)


class TransitionSampler:
    """`rewards` [N] are the learner's: the logged ones, or a rescaling of them."""

    def __init__(self, sampler: WindowSampler, data: Dataset, rewards: np.ndarray) -> None:
        self.sampler, self.rewards = sampler, sampler.tensor(rewards)
        self.terminated, self.finals = sampler.tensor(data.terminated), []
        observed = np.zeros(data.episodes, bool)
        if data.final_observations is not None:
            finals = data.replace(observations=data.final_observations)
            vectors = finals.packed_observations(np.arange(data.episodes))
            # Nothing has mended spikes in these, so one that is far off counts as missing.
            usual = data.packed_observations(thinned(data.some_rows(), vectors.shape[1]))
            jumps = np.abs(vectors - data.packed_observations(data.ends - 1))
            observed = (jumps <= WILD * np.maximum(np.ptp(usual, axis=0), 1)).all(1)
            self.finals = [sampler.tensor(x) for x in (vectors, *finals.media_arrays.values())]
        self.observed = sampler.tensor(observed)

    def gather(self, rows: Tensor, steps: int = 1, discount: float = 1.0) -> Transitions:
        sampler, take = self.sampler, self.sampler.take
        episodes = sampler.episodes_of(rows)
        last = sampler.ends[episodes] - 1
        following, left = last.minimum(rows + steps), (last + 1 - rows).to(sampler.device)
        rewards, ended = take(self.rewards, rows), left <= steps
        for i in range(1, steps):
            reward = take(self.rewards, last.minimum(rows + i))
            rewards = rewards + discount**i * (i < left) * reward
        observations, media = sampler.observations(following), sampler.media_at(following)
        final = ended & take(self.observed, episodes)
        if self.finals:
            vectors, *images = (take(x, episodes) for x in self.finals)
            observations = vectors.float().where(final[..., None], observations)
            for i, (frames, image) in enumerate(zip(media, images, strict=True)):
                time = rows.dim()  # the axis of frames
                later = frames.roll(-1, time).select_scatter(image.to(frames.dtype), time, -1)
                media[i] = later.where(final.view(*rows.shape, *[1] * (later.dim() - time)), frames)
        return Transitions(
            observations=sampler.observations(rows),
            media=sampler.media_at(rows),
            actions=sampler.actions_at(rows),
            legal=sampler.legal_at(rows),
            rewards=rewards,
            steps=left.clamp(max=steps),
            terminations=ended & take(self.terminated, episodes),
            next_observations=observations,
            next_media=media,
            observed=final | ~ended,
        )


def _draw(cumulative: Tensor, count: int) -> Tensor:
    marks = uniform_like(cumulative[:1].expand(count)) * cumulative[-1]
    return torch.searchsorted(cumulative, marks)


def _fits(size: int, device: torch.device) -> bool:
    """Whether `size` bytes of data leave half of the device's memory for the model."""
    return device.type != "cuda" or 2 * size < torch.cuda.mem_get_info(device)[0]
