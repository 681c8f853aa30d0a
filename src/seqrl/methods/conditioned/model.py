"""The SlimDT model, which is also the Decision Transformer and every other conditioned method.

    observation → encoders → injector (before) → backbone → injector (after) → pull → head → action
                                 └────────── condition ─────────┘

Each step contributes up to three tokens, and its action is read at the last of them:

    previous action    condition (DT only)    state
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import check_batch, step_numbers
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods import recipe
from seqrl.methods.conditioned.conditions import Condition, RewardJump
from seqrl.methods.contract import Model, Phase, Tensors, TrainingSetup
from seqrl.methods.value.critic import Critic
from seqrl.methods.value.from_log import FromLog
from seqrl.methods.value.saved_critic import SavedCritic
from seqrl.nn.backbones import Backbone
from seqrl.nn.dropout import Dropout
from seqrl.nn.encoders import MEDIA_FEATURES, InputNoise, VectorEncoder, blank, constant
from seqrl.nn.encoders.media import TextEncoder
from seqrl.nn.heads import Head, WholeCounts
from seqrl.nn.heads.regression import EntropyFloor
from seqrl.nn.injectors import Pull
from seqrl.nn.optimizers import matrices
from seqrl.nn.parts import main_weights
from seqrl.shards import normal_like

TIMESTEP_ROWS = 4096


class Layout(NamedTuple):
    width: int
    context: int  # the steps in a training window
    steps_recalled: int  # and in the actor's
    frames: int
    own_token: bool  # whether the condition has one
    action_tokens: bool
    timestep_embedding: bool
    dropout: float


class ConditionedModel(Model):
    exploring = False
    """Whether `step` samples its action. Only online learning sets it."""

    def __init__(
        self,
        task: Task,
        layout: Layout,
        setup: TrainingSetup,
        *,
        noise_by_column: bool,
        encode: VectorEncoder,
        encoders: list[nn.Module],
        head: Head,
        condition: Condition,
        reward_jump: RewardJump | None,
        before: nn.Module | None,
        after: nn.Module | None,
        build_backbone: Callable[[], Backbone],  # a seed's numbers go to the embeddings first
    ) -> None:
        super().__init__()
        self.task, self.setup, width = task, setup, layout.width
        self.context, self.recalled = layout.context, layout.steps_recalled
        self.encode, self.see, self.frames = encode, nn.ModuleList(encoders), layout.frames
        self.least, self.most = constant(task.observations.min), constant(task.observations.max)
        self.input_noise = InputNoise(setup.input_noise, encode.continuous_size)
        self.noise_by_column = noise_by_column
        self.head, self.whole = head, WholeCounts(task.action_space)
        self.condition, self.abruptness = condition, reward_jump
        self.always_reads_rewards = reward_jump is not None
        self.before, self.after = before, after

        state_size = encode.size + MEDIA_FEATURES * len(encoders)
        action_size = head.encode.size * layout.action_tokens
        self.sizes = [state_size, action_size, condition.size + bool(reward_jump)]
        if not before:
            self.embed_state = nn.Linear(state_size, width)
        self.embed_action = nn.Linear(action_size, width) if action_size else None
        self.embed_condition = nn.Linear(condition.size, width) if layout.own_token else None
        self.timesteps = Timesteps(task, width) if layout.timestep_embedding else None
        self.dropout, self.backbone = Dropout(layout.dropout), build_backbone()
        self.pull: Pull | None = None
        self.critic: Critic | SavedCritic | None = None
        self.strength = 1.0  # the user's pull
        self.floor: EntropyFloor | None = None

        reach = self.backbone.reach
        window = self.recalled * (1 + layout.own_token + layout.action_tokens)
        pointwise = all(injector.pointwise for injector in (before, after) if injector)
        self.recurrent = pointwise and reach == math.inf
        self.streams = self.recurrent or (
            pointwise and reach is not None and reach < window - layout.action_tokens
        )
        memories = self.backbone.empty_memory(1) if self.streams else []
        self.memory_names = [f"memory_{i}" for i in range(len(memories))]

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
        unpadded = acting and memory is not None and not self.embed_action
        hidden, memory = self.backbone(
            self.dropout(tokens),
            None if unpadded else token_steps >= 0,
            memory,
            slice(first, None, len(kinds)),
        )
        if self.after:
            hidden = self.after(hidden, conditions[:, -hidden.shape[1] :], mask)
        return hidden, memory

    def states(self, observations: Tensor, media: list[Tensor]) -> Tensor:
        """[B, K, S] The features of the packed observation, then those of its media."""
        parts = [encoder(frames) for encoder, frames in zip(self.see, media, strict=True)]
        vectors = self.encode(observations)
        return torch.cat([vectors, *parts], dim=-1) if parts else vectors

    def features(self, windows: Windows) -> list[Tensor]:
        """Of states, previous actions and conditions, each [B, K, ·]."""
        states = self.states(windows.observations, windows.media)
        if self.training and self.setup.input_noise:
            self.input_noise.add_to(states, normal_like(states[..., : self.input_noise.size]))
        conditions = self.condition(windows.labels)
        if self.abruptness:
            conditions = torch.cat([conditions, self.abruptness(windows)], dim=-1)
        acted = self.head.encode(windows.previous_actions) if self.embed_action else states[..., :0]
        return [states, acted, conditions]

    def prepare(self, data: Dataset) -> None:
        device = self.head.low.device
        if device.type == "cpu":
            step = step_numbers(data.observation_space, data.action_space, self.frames)
            check_batch(self.setup.batch_size, self.context * step)
        self.sampler = sampler = WindowSampler(data, self.context, self.frames, device)

        def features(rows: np.ndarray) -> Tensor:
            return self.encode(sampler.observations(torch.from_numpy(rows).to(sampler.home)))

        if self.noise_by_column:
            caps = torch.from_numpy(recipe.noise_limits(data)).float().to(device)
            self.input_noise = self.input_noise._replace(
                deviation=caps.clamp(max=self.setup.input_noise)
            )
        sampler.label(*self.condition.fit(data, features))
        if self.abruptness:
            self.abruptness.prepare(data, sampler)
        if self.pull and isinstance(self.critic, Critic):
            self.critic.prepare(data, sampler, self.states, self.input_noise)
        self.capturable = sampler.home == device
        if self.recurrent:
            # A recurrent model acts on whole episodes, so each lane of the batch walks through one.
            self.lanes = nn.Buffer(sampler.any_windows(self.setup.batch_size), persistent=False)
            self.carried = nn.Module()
            for i, memory in enumerate(self.backbone.empty_memory(len(self.lanes))):
                self.carried.register_buffer(str(i), memory, persistent=False)

    def sample(self) -> Windows:
        sampler = self.sampler
        if self.recurrent:
            windows = sampler.gather(self.lanes)
            self.lanes.copy_(sampler.next_windows(self.lanes))
        else:
            windows = sampler.gather(sampler.draw_rows(self.setup.batch_size))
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
        prediction = self.head(hidden, windows.legal)
        loss = windows.mean(self.head.loss(prediction, self.head.encode(windows.actions)))
        metrics: Tensors = {}
        if self.floor:
            term, metrics = self.floor(self.head, prediction, windows.mean)
            loss = loss + term
        for name, losses in self.condition.loss(windows, parts[0]).items():
            metrics[name] = windows.mean(losses)
            loss = loss + metrics[name]
        return loss, metrics

    def phases(self) -> list[Phase]:
        policy = self.setup.phase(self.loss, main_weights(self), matrices(self.backbone))
        if self.pull and isinstance(self.critic, Critic):
            return [policy, *FromLog(self, self.pull, self.critic).phases()]
        return [policy]

    def automatic(self, windows: Windows) -> Tensor:
        """[B, K, C] The conditions with which it would act in `windows`, given no target."""
        conditions = self.condition.automatic(windows, self.sampler)
        return (
            torch.cat([conditions, self.abruptness(windows)], -1) if self.abruptness else conditions
        )

    @torch.no_grad()
    def imitation(
        self, states: Tensor, previous: Tensor, conditions: Tensor, steps: Tensor
    ) -> Tensor:
        """[B, D] What the pull is injected into, at the last step of windows."""
        acted = self.head.encode(previous) if self.embed_action else states[..., :0]
        training, parts = self.training, [states, acted, conditions]
        if self.dropout.rate:
            self.eval()
        hidden, _ = self(parts, steps, acting=True)
        if self.dropout.rate:
            self.train(training)
        return hidden[:, -1].float()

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
        inputs |= self.condition.inputs(batch)
        if self.head_noise:  # after any noise that the condition reads
            own = inputs.get("noise", torch.zeros(batch, 0))
            inputs["noise"] = F.pad(own, (0, self.head_noise))
        return inputs

    @property
    def head_noise(self) -> int:
        return self.head.noise_size or self.exploring * self.head.encode.size

    def initial_state(self, batch: int) -> Tensors:
        state = {"step": torch.zeros(batch, 1)} | self.condition.initial_state(batch)
        state |= self.abruptness.initial_state(batch) if self.abruptness else {}
        state |= self.head.initial_state(batch)
        if self.frames > 1:
            for i, leaf in enumerate(self.task.observation_space.media.values()):
                state[f"frames_{i}"] = blank(leaf, batch, self.frames - 1)
        if self.streams:
            state |= dict(zip(self.memory_names, self.backbone.empty_memory(batch), strict=True))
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
        if self.task.continuing:  # nothing resets a plant, so a wrong guess would feed itself
            observation = torch.minimum(torch.maximum(observation, self.least), self.most)
        now = self.states(observation[:, None], media)[:, 0] if media else self.encode(observation)
        condition, remembered = self.condition.step(state, inputs, now)
        if self.abruptness:
            abruptness, rewards = self.abruptness.step(state, inputs)
            condition, remembered = torch.cat([condition, abruptness], 1), remembered | rewards
        acted = self.head.encode(inputs["previous_action"]) if self.embed_action else now[:, :0]
        parts, new = [x[:, None] for x in (now, acted, condition)], new | remembered

        if self.streams:
            memory = [state[name] for name in self.memory_names]
            hidden, memory = self(parts, state["step"], memory, acting=True)
            new |= dict(zip(self.memory_names, memory, strict=True))
        else:
            if self.recalled > 1:
                window = torch.cat([state["window"], torch.cat(parts, dim=-1)], dim=1)
                new["window"], parts = window[:, 1:], list(window.split(self.sizes, dim=-1))
            steps = state["step"] + torch.arange(1.0 - self.recalled, 1.0)
            hidden, _ = self(parts, steps, acting=True)
        prediction = self._prediction(hidden[:, -1], now, inputs)
        noise = inputs["noise"][:, -self.head_noise :] if self.head_noise else None
        action, remembered = self.head.step(state, prediction, noise)
        return self.whole(action), new | remembered

    def _prediction(self, hidden: Tensor, states: Tensor, inputs: Tensors) -> Any:
        """The pull acts only when the user gives no target, so that a target is obeyed."""
        legal = inputs.get("legal")
        if isinstance(self.critic, SavedCritic):
            pulls = self.strength * inputs["automatic"]
            return self.critic.shifted(self.head(hidden, legal), states, pulls)
        if not self.pull:
            return self.head(hidden, legal)
        pulls = self.strength * self.pull.reach * inputs["automatic"]
        pulled = self.head(self.pull(hidden, states, pulls), legal)
        if self.exploring:  # only imitation learns how far to explore
            return pulled._replace(log_stds=self.head(hidden, legal).log_stds)
        return pulled

    def values(self, inputs: Tensors, actions: Tensor | None = None) -> Tensor | None:
        if not self.critic:
            return None
        # With no history, an image stands for all of its frames, as in a scene at rest.
        media = [inputs[name][:, None, None] for name in self.task.observation_space.media]
        media = [x.repeat_interleave(self.frames, dim=2) for x in media]
        states = self.states(inputs["observation"][:, None], media)
        return self.critic.estimate(states[:, 0], actions)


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
