"""The Trajectory Transformer (Janner et al., 2021): a model of whole steps, and a search."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import thinned
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.autoregressive.beam_search import Beams, Search, search
from seqrl.methods.autoregressive.trajectory_model import STATE, VALUE, TrajectoryModel
from seqrl.methods.contract import Model, Phase, Tensors, TrainingSetup
from seqrl.methods.planning import LARGEST_ADVANTAGE, Planner, PlanningModel, PlanValue, Ranking
from seqrl.methods.settings import BackboneName, Blocks, Needs
from seqrl.nn.encoders import constant
from seqrl.nn.optimizers import cosine, matrices
from seqrl.nn.parts import main_weights
from seqrl.shards import normal_like

ACTION_WEIGHT = 5.0
FINEST = 0.03  # bins of advantages are even within this, and grow geometrically beyond
MOST_BINS, MOST_CLASSES = 1000, 100_000


class TrajectoryTransformer(Search, Ranking, Blocks, Planner):
    """Predicts states, actions, rewards and values, and searches for the best of those futures."""

    name = "trajectory-transformer"
    acting_fields = tuple(Search.model_fields)

    tokens: Literal["grouped", "scalar"] = "grouped"
    """Tokenisation gives a step two tokens, for its state and action, or one for each number."""
    bins: Annotated[int, Field(ge=4, le=MOST_BINS)] = 32
    """Bins are the classes of each number. The default is raised to fit a categorical one."""
    backbone: BackboneName = "local-attention"
    """The backbone mixes the tokens over time."""
    width: PositiveInt = 128
    """The model width is the size of each token."""
    gpt_schedule: bool = False
    """GPT's schedule has AdamW's second moment at 0.95, and a cosine decay to a tenth."""
    context: Annotated[int, Field(ge=2)] = 3
    """The context length is the steps in a training window."""
    history: NonNegativeInt = 1
    """The history is the past steps that a search starts from."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.history > self.context - 2:
            raise SeqrlError(
                f"context ({self.context}) must hold the history ({self.history}), this step "
                "and the next. Raise it, or lower history."
            )
        return self

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        network = {"backbone": "attention", "layers": 4, "heads": 4, "expansion": 4, "dropout": 0.1}
        tokens = {"tokens": "scalar", "bins": 100, "context": 10, "activation": "gelu"}
        training = {"batch_size": 256, "learning_rate": 6e-4, "weight_decay": 0.1, "muon": False}
        data = {"values": "return", "termination_penalty": 100, "favour": 0, "input_noise": 0}
        depth, beams = (5, 32) if task == "halfcheetah" else (15, 128)
        plan = {"history": 5, "plan_steps": depth, "beams": beams, "expansions": 2, "nucleus": 0.4}
        rest = {"caution": 0, "gpt_schedule": True, "max_gradient_norm": 1, "updates": 195_000}
        return cls.as_preset(task, network, tokens, training, data, plan, rest)

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.context, 1

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "heads", "attention", self.reads_heads
        yield "anneal", "the linear schedule, which gpt_schedule replaces", not self.gpt_schedule

    def fitted_to(self, data: Dataset) -> Self:
        self.check_rewards(data)
        categories = data.observation_space.categories + data.action_space.categories
        bins = max(self.bins, *categories)
        if bins > MOST_BINS or bins * len(categories) > MOST_CLASSES:
            raise SeqrlError(
                f"A step would have {len(categories):,} numbers of {bins:,} classes. The limits "
                f"are {MOST_BINS:,} for one and {MOST_CLASSES:,} in all. Use slimdt."
            )
        if bins > self.bins and "bins" in self.model_fields_set:
            raise SeqrlError(f"bins is {self.bins}, but an element has {bins} classes. Raise it.")
        return super().fitted_to(data).replace(bins=bins)

    def build(self, task: Task) -> Model:
        scalar, groups = self.tokens == "scalar", (self.values_of(Search), self.values_of(Ranking))
        model = TrajectoryModel(task, self.values_of(Blocks), scalar, self.bins, self.context)
        return SearchingModel(task, self.training_setup, model, self.history, *groups)

    def build_optimizers(self, weights: Iterable[Tensor], hidden: list[Tensor]) -> list[Optimizer]:
        optimizers = super().build_optimizers(weights, hidden)
        for group in optimizers[0].param_groups if self.gpt_schedule else ():
            group["betas"] = (0.9, 0.95)
        return optimizers

    def rate_factor(self, spent: float) -> float:
        return cosine(self.warmup, spent) if self.gpt_schedule else super().rate_factor(spent)


class SearchingModel(PlanningModel):
    exports = False  # the whole search is written out, which takes too long to do unasked

    def __init__(
        self,
        task: Task,
        setup: TrainingSetup,
        model: TrajectoryModel,
        history: int,
        beam: Search,
        ranking: Ranking,
    ) -> None:
        super().__init__(task, setup)
        self.model, self.history, self.beam, self.ranking = model, history, beam, ranking
        self.appraisal, self.bins = PlanValue(ranking, self.encode.size), model.bins.used.shape[1]
        self.offsets = constant(np.arange(model.context) - history, torch.long)
        places, first_action = np.arange(self.model.size), self.model.action
        self.is_action = constant(places >= first_action, torch.bool)
        noisy = (places >= STATE) & (places < first_action) & (self.model.categories == 0)
        self.spreads = constant(noisy * np.array([0, 0, *task.observations.std, *task.actions.std]))
        self.unit = nn.Buffer(torch.ones(()))  # of the scores that caution is weighed against
        self.low, self.high = map(constant, task.action_bounds())

    @property
    def cannot_export(self) -> str | None:
        if self.model.scalar:
            return "a search with a token for each number is too long; train with tokens grouped"
        return None

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        self.appraisal.prepare(data, self)
        if not self.appraisal.values:
            self.unit.copy_(self.appraisal.rewards.std(correction=0))
        rows = self.sampler.tensor(thinned(data.some_rows(), self.model.size))
        pairs = self.rows_at(
            torch.stack([rows, self.sampler.ahead(rows, 1)], 1), rows[:, None].expand(-1, 2)
        )
        if not self.appraisal.values:
            pairs[..., VALUE] = self.later_returns(rows)[:, None]
        numbers, model = self.model.targets(pairs)[:, 1].cpu().numpy(), self.model
        numbers[:, model.action :] = pairs[:, 0, model.action :].cpu().numpy()
        for i, count in enumerate(model.categories):
            if count:
                model.bins.place(i, model.first[i] + np.arange(count))
            elif i == VALUE and self.appraisal.values:
                widest = np.arcsinh(LARGEST_ADVANTAGE / FINEST)
                model.bins.place(i, FINEST * np.sinh(np.linspace(-widest, widest, self.bins)))
            else:
                model.bins.fit(
                    i, numbers[:, i], exact_zero=i < STATE and bool(data.terminated.any())
                )

    def rows_at(self, rows: Tensor, before: Tensor) -> Tensor:
        """[..., D] With the rewards of the rows `before` them, and no values yet."""
        rewards = self.sampler.take(self.appraisal.rewards, before)[..., None]
        parts = (self.sampler.observations(rows), self.sampler.actions_at(rows))
        return torch.cat([rewards, 0 * rewards, *parts], dim=-1)

    def later_returns(self, rows: Tensor) -> Tensor:
        """The discounted return after each row, without its own reward."""
        returns, rewards = (
            self.sampler.take(x, rows) for x in (self.appraisal.returns, self.appraisal.rewards)
        )
        return (returns - rewards) / self.ranking.discount

    def sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """Rows [B, K, D], which of them are not padding, and the weight of each number's loss.

        After a termination the state stays as it is, and earns nothing.
        """
        sampler, present = self.sampler, self.sampler.draw_rows(self.setup.batch_size)
        episodes = sampler.episodes_of(present)[:, None]
        starts, ends = sampler.starts[episodes], sampler.ends[episodes]
        wanted = present[:, None] + self.offsets.to(present)
        at, before = (x.clamp(starts, ends - 1) for x in (wanted, wanted - 1))
        rows = self.rows_at(at, before)
        flags = wanted >= starts, wanted < ends, before == wanted - 1, self.terminated[episodes]
        begun, acts, followed, stopped = (x.to(rows.device) for x in flags)
        if self.appraisal.values:
            values = self.appraisal.advantages(before[:, 1:].flatten(), 1).view(len(rows), -1)
            rows[:, 1:, VALUE] = values
        else:
            rows[..., VALUE] = self.later_returns(before)
        rows[..., :STATE] *= followed[..., None]

        predictable = begun.roll(1, 1) & (self.offsets > self.offsets[0]) & (followed | stopped)
        weights = torch.where(
            self.is_action, ACTION_WEIGHT * (begun & acts)[..., None], predictable[..., None]
        )
        weights[..., STATE:] *= (acts | stopped)[..., None]  # what followed a truncation is unknown
        return rows, begun, weights

    def loss(self, batch: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensors]:
        rows, mask, weights = batch
        noise = self.setup.input_noise * self.training
        shown = rows + noise * self.spreads * normal_like(rows[:, :1])
        losses = self.model.losses(rows, shown, mask) * weights
        on_actions = (losses * self.is_action).sum() / (weights * self.is_action).sum()
        return losses.sum() / (weights > 0).sum(), {"action_loss": on_actions}

    def phases(self) -> list[Phase]:
        phase = self.setup.phase(self.loss, main_weights(self), matrices(self.model.backbone))
        return [phase, *self.appraisal.phases()]

    def inputs(self, batch: int) -> Tensors:
        beam, size = self.beam, self.task.action_space.size
        draws = beam.plan_steps * beam.beams * beam.expansions * size
        inputs = super().inputs(batch) | {"noise": torch.zeros(batch, draws)}
        inputs |= {"previous_action": torch.zeros(batch, size)} if self.history else {}
        return inputs | ({"reward": torch.zeros(batch, 1)} if self.model.scalar else {})

    def initial_state(self, batch: int) -> Tensors:
        state = self.plan_state(batch, self.beam.plan_steps + 1, with_actions=True)
        if self.history:
            state["past"] = torch.zeros(batch, self.history, self.model.size)
        return state | {"step": torch.zeros(batch, 1)}

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        beam, model, new = self.beam, self.model, {"step": state["step"] + 1}
        reward = inputs.get("reward", 0 * state["step"])
        rows = torch.cat([reward, 0 * reward, inputs["observation"]], dim=1)
        rows = F.pad(rows, (0, model.size - model.action))[:, None]
        if self.history:
            latest = torch.cat([state["past"][:, -1, : model.action], inputs["previous_action"]], 1)
            rows = torch.cat([state["past"][:, :-1], latest[:, None], rows], dim=1)
            new["past"] = rows[:, 1:]
        mask = state["step"] + self.offsets[: self.history + 1] >= 0
        noise = inputs["noise"].unflatten(1, (beam.plan_steps, -1, model.size - model.action))
        beams = Beams(model, rows, mask, beam.cache)
        plan = search(beams, beam, self.ranking, self.unit, noise, self.legal_bins(inputs))
        # The search stops at a state. Its row repeats the action before it.
        actions = torch.cat([plan[:, :-1], plan[:, -2:-1]], dim=1)[..., model.action :]
        within = torch.minimum(torch.maximum(actions, self.low), self.high)
        actions = torch.where(model.continuous[model.action :], within, actions)
        new["plan_actions"] = self.whole(actions)
        new["plan_observations"] = plan[..., STATE : model.action]
        new["plan_steps"] = torch.arange(beam.plan_steps + 1) + 0 * state["step"]
        return new["plan_actions"][:, 0], new

    def legal_bins(self, inputs: Tensors) -> Tensor | None:
        """[B, A, bins]"""
        if not self.choices:
            return None
        counts, bins = self.task.action_space.categories, self.bins
        flags = iter(inputs["legal"].float().split([x for x in counts if x], dim=1))
        every = torch.ones_like(inputs["noise"][:, :1]).expand(-1, bins)
        return (
            torch.stack([F.pad(next(flags), (0, bins - x)) if x else every for x in counts], 1) > 0
        )
