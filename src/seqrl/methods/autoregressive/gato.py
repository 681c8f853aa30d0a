"""Gato (Reed et al., 2022): next-token prediction over everything that a step holds.

    text bytes and image patches    observation's numbers    separator    action's numbers

No weight belongs to one task. Earlier steps, or a prompt before them, tell the tasks apart.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator
from seqrl.data.task import Task
from seqrl.data.windows import WindowSampler
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Model, Phase, Tensors, TrainingSetup
from seqrl.nn.attention import MASKED
from seqrl.nn.backbones import Backbone
from seqrl.nn.encoders import blank
from seqrl.nn.heads import WholeCounts
from seqrl.nn.optimizers import matrices
from seqrl.nn.sampling import draw
from seqrl.nn.tokens import BINS, SEPARATOR, VOCABULARY, Patches, Tokenizer
from seqrl.records import Record
from seqrl.shards import mean_of, uniform_like


class GatoSettings(Record):
    context_tokens: PositiveInt = 1024
    """The context length is the most scalar tokens in a window."""
    prompt_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    """Prompting begins this share of the windows of scalar tokens with part of another episode."""
    expert_share: Annotated[float, Field(ge=0, le=1)] = 0.8
    """Return filtering, for scalar tokens, drops episodes below this share of the expert's."""


class Steps(NamedTuple):
    """Each [B, K, ...], in raw units."""

    mask: Tensor
    observations: Tensor
    actions: Tensor
    media: list[Tensor]

    @classmethod
    def of(cls, parts: Iterable[Tensor]) -> "Steps":
        mask, observations, actions, *media = parts
        return cls(mask, observations, actions, media)

    @property
    def parts(self) -> list[Tensor]:
        return [self.mask, self.observations, self.actions, *self.media]

    def where(self, own: Tensor, other: "Steps") -> "Steps":
        """These steps where `own` [B, K], and elsewhere the other's."""
        pairs = zip(self.parts, other.parts, strict=True)
        return Steps.of(a.where(own.view(*own.shape, *[1] * (a.dim() - 2)), b) for a, b in pairs)


class Gato(Model):
    exports = False

    def __init__(
        self,
        task: Task,
        gato: GatoSettings,
        setup: TrainingSetup,
        width: int,
        build_backbone: Callable[[], Backbone],
    ) -> None:
        super().__init__()
        space, actions = task.observation_space, task.action_space
        self.task, self.gato, self.setup, self.media = task, gato, setup, list(space.media.values())
        if max(*space.categories, *actions.categories, 0) > BINS:
            raise SeqrlError(f"Scalar tokens take at most {BINS} categories in an element.")
        sizes = [x.size if x.kind == "text" else Patches.count(x.shape) for x in self.media]
        self.length = sum(sizes) + space.size + 1 + actions.size
        self.context = min(gato.context_tokens // self.length, task.longest_episode + 1)
        if not self.context:
            raise SeqrlError(f"One step takes {self.length} tokens. Raise context_tokens.")
        self.tokenize = Tokenizer(space.categories, space.low)
        self.tokenize_action = Tokenizer(actions.categories, actions.low, task.action_bounds())
        self.whole = WholeCounts(actions)
        self.embed = nn.Embedding(VOCABULARY, width)
        self.places = nn.Embedding(2 * gato.context_tokens, width)  # in a step; then steps back
        self.patches = Patches(width) if any(x.kind == "image" for x in self.media) else None
        self.backbone, self.output = build_backbone(), nn.Linear(width, VOCABULARY)

        self.prompt = nn.Module()
        empty = {
            "mask": torch.tensor(False),
            "observations": torch.zeros(space.size),
            "actions": torch.zeros(actions.size),
        }
        empty |= {name: blank(x) for name, x in space.media.items()}
        for name, step in empty.items():
            self.prompt.register_buffer(name, step.expand(1, self.context, *step.shape).clone())

    def shared_parts(self) -> list[tuple[str, str]]:
        names = ("embed", "places", "patches", "backbone", "output")
        return [(name, name) for name in names if getattr(self, name)]

    def forward(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
        """Embeddings [B, T, D], their mask [B, T], and the ids to predict, or −1 [B, T]."""
        count, device = steps.mask.shape[1], steps.mask.device
        embedded, ids, masks = [], [], []

        def add(
            tokens: Tensor, predicted: Tensor | None = None, real: Tensor | None = None
        ) -> None:
            everywhere = steps.mask[..., None].expand(tokens.shape[:3])
            embedded.append(tokens.float())
            masks.append(everywhere if real is None else everywhere & real)
            ids.append(torch.where(masks[-1], -1 if predicted is None else predicted, -1))

        for leaf, values in zip(self.media, steps.media, strict=True):
            if self.patches and leaf.kind == "image":
                add(self.patches(values.flatten(0, 1), leaf.levels).unflatten(0, values.shape[:2]))
            else:
                add(self.embed(values.long()), values.long(), values > 0)
        add(self.embed(F.pad(self.tokenize(steps.observations), (0, 1), value=SEPARATOR)))
        actions = self.tokenize_action(steps.actions)
        add(self.embed(actions), actions)
        back = self.gato.context_tokens + torch.arange(count - 1, -1, -1, device=device)
        tokens = (
            torch.cat(embedded, 2) + self.places.weight[: self.length] + self.places(back)[:, None]
        )
        return tokens.flatten(1, 2), torch.cat(masks, 2).flatten(1), torch.cat(ids, 2).flatten(1)

    def prepare(self, data: Dataset) -> None:
        self.sampler = WindowSampler(data, self.context, 1, self.output.weight.device)
        best = 0
        if data.returns is not None and not data.continuing:
            extrapolator = ReturnExtrapolator(data, self.task.horizon)
            returns = extrapolator.returns
            returns = np.where(extrapolator.reliable, returns, returns.min())
            kept, best = _expert_episodes(returns, self.gato.expert_share), int(returns.argmax())
            self.sampler.weigh(np.repeat(1.0 * kept, data.lengths))
        self._set_prompt(data.episode(best))

    def prompted(self, episode: Dataset) -> Self:
        model = copy.copy(self)
        model._modules = self._modules | {"prompt": copy.deepcopy(self.prompt)}
        model._set_prompt(episode)
        return model

    def sample(self) -> Steps:
        """A prompt fills a window's first steps. Half of the prompts are an episode's end."""
        sampler, count = self.sampler, self.setup.batch_size
        rows, others = sampler.draw_rows(count), sampler.draw_rows(count)
        chance, kind, length = uniform_like(rows[:, None].expand(-1, 3), torch.float32).T
        others = torch.where(kind < 0.5, sampler.ahead(others, sampler.rows), others)
        own = _steps(sampler, rows)
        places = torch.arange(self.context, device=rows.device)
        late = (places >= (length * self.context).floor()[:, None]).to(sampler.device)
        plain = (chance >= self.gato.prompt_share)[:, None].to(sampler.device)
        return own.where(plain | (late & own.mask), _steps(sampler, others))

    def loss(self, steps: Steps) -> tuple[Tensor, Tensors]:
        tokens, mask, ids = self(steps)
        hidden, _ = self.backbone(tokens, mask, None, slice(None))
        wanted = ids[:, 1:] >= 0
        logits = self.output(hidden[:, :-1][wanted]).float()
        total = F.cross_entropy(logits, ids[:, 1:][wanted], reduction="sum")
        return total / mean_of(wanted.sum()), {}

    def phases(self) -> list[Phase]:
        hidden = matrices(self.backbone)
        return [self.setup.phase(self.loss, self.parameters(), hidden)]

    def inputs(self, batch: int) -> Tensors:
        size = self.task.action_space.size
        drawn = {name: torch.zeros(batch, size) for name in ("previous_action", "noise")}
        return self.inputs_for(self.task, batch) | drawn

    def initial_state(self, batch: int) -> Tensors:
        window = {k: x.new_zeros(batch, *x.shape[1:]) for k, x in self.prompt.named_buffers("last")}
        return {"step": torch.zeros(batch, 1)} | window

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        """An episode starts with the prompt in its window, and pushes it out step by step."""
        begun, previous = (state["step"] > 0).expand(-1, self.context), inputs["previous_action"]
        names = [name for name in state if name != "step"]
        window = Steps.of(state[name] for name in names)
        window = window._replace(actions=torch.cat([window.actions[:, :-1], previous[:, None]], 1))
        past = window.where(begun, Steps.of(self.prompt.buffers()))
        media = [inputs[name] for name in self.task.observation_space.media]
        now = Steps(torch.ones_like(begun[:, 0]), inputs["observation"], previous, media)
        pairs = zip(past.parts, now.parts, strict=True)
        parts = [torch.cat([old[:, 1:], new[:, None]], 1) for old, new in pairs]
        new = {"step": state["step"] + 1} | dict(zip(names, parts, strict=True))
        return self.whole(self._sampled_action(Steps.of(parts), inputs)), new

    def _sampled_action(self, steps: Steps, inputs: Tensors) -> Tensor:
        """One token at a time, from among the ids that are valid for that element."""
        categories, (tokens, mask, _) = self.task.action_space.categories, self(steps)
        size, ids, offset = len(categories), [], 0
        tokens, memory = tokens[:, :-size], self.backbone.empty_memory(len(mask))
        for i, count in enumerate(categories):
            hidden, memory = self.backbone(
                tokens, None if i else mask[:, :-size], memory, slice(-1, None)
            )
            first, last = (0, count) if count else (BINS, SEPARATOR)
            logits = self.output(hidden[:, 0])[:, first:last]
            if count:
                logits = torch.where(inputs["legal"][:, offset : offset + count], logits, MASKED)
            ids.append(first + draw(logits.softmax(-1), inputs["noise"][:, i]))
            places = self.places.weight[[self.length - size + i, self.gato.context_tokens]]
            tokens, offset = (self.embed(ids[-1]) + places.sum(0))[:, None], offset + count
        return self.tokenize_action.decode(torch.stack(ids, 1))

    def _set_prompt(self, episode: Dataset) -> None:
        sampler = WindowSampler(episode, self.context, 1, torch.device("cpu"))
        steps = _steps(sampler, torch.tensor([episode.steps - 1]))
        for buffer, values in zip(self.prompt.buffers(), steps.parts, strict=True):
            buffer.copy_(values)


def _steps(sampler: WindowSampler, last_rows: Tensor) -> Steps:
    windows = sampler.gather(last_rows)
    media = [frames[:, :, 0] for frames in windows.media]
    return Steps(windows.mask, windows.observations, windows.actions, media)


def _expert_episodes(returns: np.ndarray, share: float) -> np.ndarray:
    """The expert's return is the best mean over a run of episodes. Costs count from the worst."""
    run = max(1, min(1000, len(returns) // 10))
    expert, floor = np.convolve(returns, np.ones(run) / run, "valid").max(), min(0, returns.min())
    return returns >= min(floor + share * (expert - floor), returns.max())
