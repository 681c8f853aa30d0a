"""The one model behind SlimDT, the Decision Transformer and every other conditioned method.

Each step contributes up to three tokens, and its action is read at the last of them:

    previous action    condition (DT only)    state
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import check_batch, step_numbers
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods.conditioned.abruptness import RewardJump
from seqrl.methods.contract import Model, Phase, Tensors
from seqrl.nn.dropout import Dropout
from seqrl.nn.encoders import (
    MEDIA_FEATURES,
    ImageEncoder,
    TextEncoder,
    VectorEncoder,
    blank,
    constant,
)
from seqrl.nn.heads import ActionHead, Prediction, WholeCounts
from seqrl.nn.optimizers import matrices
from seqrl.shards import normal_like

if TYPE_CHECKING:
    from seqrl.methods.conditioned.settings import Conditioned

TIMESTEP_ROWS = 4096


class ConditionedModel(Model):
    def __init__(self, settings: "Conditioned", task: Task, stochastic: bool = False) -> None:
        super().__init__()
        self.settings, self.task = settings, task
        self.context, self.frames = settings.chosen("context"), settings.frames
        width, seen, chosen = settings.chosen("width"), task.observation_space, task.action_space
        self.encode = VectorEncoder.of(task.observation_space, task.observations)
        self.least, self.most = constant(task.observations.min), constant(task.observations.max)
        self.see = nn.ModuleList(
            TextEncoder() if leaf.kind == "text" else ImageEncoder(leaf, self.frames)
            for leaf in seen.media.values()
        )
        self.head = ActionHead(
            width,
            settings.head,
            chosen.categories,
            chosen.low,
            *task.action_bounds(),
            stochastic,
        )
        self.whole = WholeCounts(chosen)
        self.condition = settings.build_condition(task, self.encode.size)
        state_size = self.encode.size + MEDIA_FEATURES * len(self.see)
        action_size = self.head.encode.size * settings.action_tokens
        self.abruptness = RewardJump() if settings.watches_rewards else None
        self.sizes = [state_size, action_size, self.condition.size + settings.watches_rewards]

        self.before = settings.build_injector("before", state_size, self.condition.size)
        self.after = settings.build_injector("after", width, self.condition.size)
        if not self.before:
            self.embed_state = nn.Linear(state_size, width)
        self.embed_action = nn.Linear(action_size, width) if action_size else None
        self.embed_condition = nn.Linear(self.condition.size, width) if settings.own_token else None
        self.timesteps = Timesteps(task, width) if settings.timestep_embedding else None
        self.dropout = Dropout(settings.dropout)
        self.backbone = settings.build_backbone()

        self.recalled = settings.steps_recalled
        reach, window = self.backbone.reach, self.recalled * settings.tokens_per_step
        pointwise = all(injector.pointwise for injector in (self.before, self.after) if injector)
        self.recurrent = pointwise and reach == math.inf
        self.streams = self.recurrent or (
            pointwise and reach is not None and reach < window - settings.action_tokens
        )

    def forward(
        self,
        parts: list[Tensor],
        steps: Tensor,
        memory: list[Tensor] | None = None,
        acting: bool = False,
    ) -> tuple[Tensor, list[Tensor]]:
        """What the head reads, [B, K, D], from the features of states, actions and conditions.

        When `acting` it may hold the last step alone.
        """
        states, actions, conditions = parts
        mask = steps >= 0
        state = self.before(states, conditions, mask) if self.before else self.embed_state(states)
        kinds = [(state, steps)]
        if self.embed_condition:
            kinds.insert(0, (self.embed_condition(conditions), steps))
        if self.embed_action:
            kinds.insert(0, (self.embed_action(actions), steps - 1))
        tokens = torch.stack([token for token, _ in kinds], dim=2).flatten(1, 2)  # [B, T, D]
        token_steps = torch.stack([step for _, step in kinds], dim=2).flatten(1, 2)
        if self.embed_action and memory is None:  # the action before the window is not in it
            tokens, token_steps = tokens[:, 1:], token_steps[:, 1:]
        if self.timesteps:
            tokens = self.timesteps(tokens, token_steps)

        last_only = acting and (self.after is None or self.after.pointwise)
        first = tokens.shape[1] - 1 if last_only else (tokens.shape[1] - 1) % len(kinds)
        unpadded = acting and self.streams and not self.embed_action
        hidden, memory = self.backbone(
            self.dropout(tokens),
            None if unpadded else token_steps >= 0,
            memory,
            slice(first, None, len(kinds)),
        )
        if self.after:
            hidden = self.after(hidden, conditions[:, -hidden.shape[1] :], mask)
        return hidden, memory

    def states(self, vectors: Tensor, media: list[Tensor]) -> Tensor:
        seen = [encoder(frames) for encoder, frames in zip(self.see, media, strict=True)]
        return torch.cat([vectors, *seen], dim=-1) if seen else vectors

    def features(self, windows: Windows) -> list[Tensor]:
        """Of states, previous actions and conditions, each [B, K, ·]."""
        vectors = self.encode(windows.observations)
        if self.training and (noise := self.settings.chosen("input_noise")):
            continuous = vectors[..., : self.encode.continuous_size]
            continuous += noise * normal_like(continuous)
        states, conditions = self.states(vectors, windows.media), self.condition(windows.labels)
        if self.abruptness:
            conditions = torch.cat([conditions, self.abruptness(windows)], dim=-1)
        acted = self.head.encode(windows.previous_actions) if self.embed_action else states[..., :0]
        return [states, acted, conditions]

    def prepare(self, data: Dataset) -> None:
        device = self.head.low.device
        if device.type == "cpu":
            step = step_numbers(data.observation_space, data.action_space, self.frames)
            check_batch(self.settings.chosen("batch_size"), self.context * step)
        self.sampler = sampler = WindowSampler(data, self.context, self.frames, device)

        def features(rows: np.ndarray) -> Tensor:
            return self.encode(sampler.observations(torch.from_numpy(rows).to(sampler.home)))

        sampler.label(*self.condition.fit(data, features))
        if self.abruptness:
            self.abruptness.prepare(data, sampler)
        self.capturable = sampler.home == device
        if self.recurrent:
            # A recurrent model acts on whole episodes, so each lane of the batch walks through one.
            count = self.settings.chosen("batch_size")
            self.lanes = nn.Buffer(sampler.any_windows(count), persistent=False)
            self.carried = nn.Module()
            for i, memory in enumerate(self.backbone.empty_memory(len(self.lanes))):
                self.carried.register_buffer(str(i), memory, persistent=False)

    def sample(self) -> Windows:
        sampler = self.sampler
        if self.recurrent:
            windows = sampler.gather(self.lanes)
            self.lanes.copy_(sampler.next_windows(self.lanes))
        else:
            windows = sampler.gather(sampler.draw_rows(self.settings.chosen("batch_size")))
        return self.condition.relabel(windows, sampler)

    def loss(self, windows: Windows) -> tuple[Tensor, Tensors]:
        parts = self.features(windows)
        if self.recurrent:
            carried, continues = list(self.carried.buffers()), windows.steps[:, 0] > 0
            memory = [x * continues.view(-1, *[1] * (x.dim() - 1)) for x in carried]
            hidden, memory = self(parts, windows.steps, memory)
            for old, new in zip(carried, memory, strict=True):
                old.copy_(new.detach())
        else:
            hidden, _ = self(parts, windows.steps)
        loss, metrics = self.action_loss(windows, self.head(hidden, windows.legal))
        for name, losses in self.condition.loss(windows, parts[0]).items():
            metrics[name] = windows.mean(losses)
            loss = loss + metrics[name]
        return loss, metrics

    def action_loss(self, windows: Windows, prediction: Prediction) -> tuple[Tensor, Tensors]:
        return windows.mean(self.head.loss(prediction, self.head.encode(windows.actions))), {}

    def phases(self) -> list[Phase]:
        return [self.phase_of(self.parameters())]

    def phase_of(self, weights: Iterable[Tensor]) -> Phase:
        hidden = matrices(self.backbone)
        return self.settings.phase(self.loss, weights, hidden)

    def shared_parts(self) -> list[tuple[str, str]]:
        names = [x for x in ("backbone", "after", "embed_condition") if getattr(self, x)]
        texts = [f"see.{i}" for i, x in enumerate(self.see) if isinstance(x, TextEncoder)]
        return [*zip(names, names, strict=True), *(("text", path) for path in texts)]

    def goals(self, demonstration: Dataset) -> np.ndarray:
        return self.condition.goals(demonstration)

    def inputs(self, batch: int) -> Tensors:
        inputs = self.inputs_for(self.task, batch)
        if self.embed_action:
            inputs["previous_action"] = torch.zeros(batch, self.task.action_space.size)
        if self.abruptness:
            inputs["reward"] = torch.zeros(batch, 1)
        return inputs | self.condition.inputs(batch)

    def initial_state(self, batch: int) -> Tensors:
        state = {"step": torch.zeros(batch, 1)} | self.condition.initial_state(batch)
        state |= self.abruptness.initial_state(batch) if self.abruptness else {}
        for i, leaf in enumerate(
            self.task.observation_space.media.values() if self.frames > 1 else []
        ):
            state[f"frames_{i}"] = blank(leaf, batch, self.frames - 1)
        if self.streams:
            state |= {f"memory_{i}": x for i, x in enumerate(self.backbone.empty_memory(batch))}
        elif self.recalled > 1:
            state["window"] = torch.zeros(batch, self.recalled - 1, sum(self.sizes))
        return state

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        new, media = {"step": state["step"] + 1}, []
        for i, name in enumerate(self.task.observation_space.media):
            frames = inputs[name][:, None]
            if self.frames > 1:
                frames = torch.cat([state[f"frames_{i}"], frames], dim=1)
                new[f"frames_{i}"] = frames[:, 1:]
            media.append(frames[:, None])
        observation = inputs["observation"]
        if (
            self.task.continuing
        ):  # nothing resets a plant, so a wrong guess past the log feeds itself
            observation = torch.minimum(torch.maximum(observation, self.least), self.most)
        vectors = self.encode(observation)
        seen = self.states(vectors[:, None], media)[:, 0] if media else vectors
        condition, remembered = self.condition.step(state, inputs, seen)
        if self.abruptness:
            abruptness, rewards = self.abruptness.step(state, inputs)
            condition, remembered = torch.cat([condition, abruptness], 1), remembered | rewards
        acted = self.head.encode(inputs["previous_action"]) if self.embed_action else seen[:, :0]
        parts, new = [x[:, None] for x in (seen, acted, condition)], new | remembered

        if self.streams:
            names = [name for name in state if name.startswith("memory_")]
            hidden, memory = self(
                parts, state["step"], [state[name] for name in names], acting=True
            )
            new |= dict(zip(names, memory, strict=True))
        else:
            if self.recalled > 1:
                window = torch.cat([state["window"], torch.cat(parts, dim=-1)], dim=1)
                new["window"], parts = window[:, 1:], list(window.split(self.sizes, dim=-1))
            steps = state["step"] + torch.arange(1.0 - self.recalled, 1.0)
            hidden, _ = self(parts, steps, acting=True)
        prediction = self.head(hidden[:, -1], inputs.get("legal"))
        return self.whole(self.act(prediction, seen, inputs)), new

    def act(self, prediction: Prediction, states: Tensor, inputs: Tensors) -> Tensor:
        return self.head.act(prediction)


class Timesteps(nn.Module):
    """The Decision Transformer's learned vector for each step of an episode, then a layer norm.

    The table covers the longest episode in the data; very long ones share a row between
    neighbouring steps. Nothing was learned about later steps, so they read as the last.
    """

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.stride = math.ceil(task.longest_episode / TIMESTEP_ROWS)
        self.table = nn.Embedding(math.ceil(task.longest_episode / self.stride), width)
        nn.init.normal_(self.table.weight, std=0.02)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, steps: Tensor) -> Tensor:
        rows = steps / self.stride if self.stride > 1 else steps
        rows = rows.clamp(0, self.table.num_embeddings - 1).long()
        return self.norm(tokens + self.table(rows).to(tokens.dtype))
