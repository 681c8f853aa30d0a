"""Diffuser (Janner et al., 2022): denoise states and actions, guided by a value or to a goal."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from seqrl.data.columns import Columns, space_of
from seqrl.data.dataset import Dataset
from seqrl.data.goals import goal_columns, has_achieved_goal, later_rows, without_desired_goal
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Model, Phase, Tensors, TrainingSetup
from seqrl.methods.diffusion.model import DenoisingModel, row_at
from seqrl.methods.diffusion.settings import ACTING, Denoising
from seqrl.methods.planning import Planner, PlanValue, Ranking
from seqrl.methods.settings import PLAIN, Needs, Rules, may_have
from seqrl.nn.attention import MASKED
from seqrl.nn.diffusion import Level
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.records import NonNegative, Record

FIRST_ACTION_WEIGHT = 10.0
LONGEST_GOAL_SPAN = 256


class Guidance(Record):
    guidance: NonNegative = 12.0
    """The guidance scale is how hard the value pulls a plan, in deviations. 0 ends ranking too."""
    raw_guidance: bool = False
    """Unnormalised guidance uses a value of the return in the rewards' units, as the paper does."""
    guidance_repeats: PositiveInt = 1
    """Guidance steps are the gradient steps before each sampling step."""
    unguided_steps: NonNegativeInt = 0
    """The guidance cut-off is how many of the last sampling steps take no gradient."""
    candidates: PositiveInt = 1
    """Candidate plans are drawn, and the best valued is followed."""


class Diffuser(Guidance, Denoising, Ranking, Planner):
    """Plans states and actions towards a high return or, if the data has goals, towards a goal."""

    name = "diffuser"
    acting_fields = (*ACTING, "candidates", "guidance_repeats", "unguided_steps")

    plans_to: Literal["return", "goal"] | None = None
    """The objective is a return or a goal. A named goal, or achieved_goal, implies the latter."""
    goal: Columns | None = None
    """The goal is column names, a key or positions. It defaults to achieved_goal, else to all."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The locomotion settings."""
        plan = {"plan_rows": 32, "scaling": "standard", "noise_levels": 20, "sampling_steps": 20}
        network = {"denoiser": "unet", "width": 32, "multipliers": (1, 2, 4, 8), "average": 0.995}
        training = {"batch_size": 64, "learning_rate": 2e-4, "updates": 1_000_000, "favour": 0}
        value = {"values": "return", "discount": 0.997, "termination_penalty": 100}
        guide = {"guidance": 0.1, "guidance_repeats": 2, "unguided_steps": 2, "candidates": 64}
        if task == "halfcheetah":
            plan, network = plan | {"plan_rows": 4}, network | {"multipliers": (1, 4, 8)}
            guide |= {"guidance": 1e-3, "unguided_steps": 4}
        rest = {"raw_guidance": True, "sampler": "ddpm", "temperature": 1}
        return cls.as_preset(task, PLAIN, plan, network, training, value, guide, rest)

    def reading(self, data: Dataset) -> Dataset:
        return super().reading(without_desired_goal(data) if self.has_goal(data) else data)

    def has_goal(self, data: Dataset) -> bool:
        if self.plans_to == "return" and self.goal is not None:
            raise SeqrlError("goal is set, but plans_to is return. Leave out one of them.")
        evident = self.goal is not None or has_achieved_goal(data.observation_space)
        return self.plans_to == "goal" if self.plans_to else evident

    def from_data(self, data: Dataset) -> Rules:
        if not self.has_goal(data):
            self.check_rewards(data, "Add them, or plan to a goal with --model.goal COLUMNS.")
            return {}
        span = max(self.plan_rows - 1, min(data.time_limit, LONGEST_GOAL_SPAN))
        return {"plan_span": lambda: span}

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        fields = " ".join([*Guidance.model_fields, *Ranking.model_fields])
        yield fields, "plans to a return", may_have(datasets, lambda x: not self.has_goal(x))
        yield "raw_guidance", "the values return", self.values == "return"

    def task_of(self, data: Dataset) -> Task:
        task, space = Task.of(data), data.observation_space
        if not self.has_goal(data):
            return task
        return task.replace(goal_space=space_of(space, goal_columns(space, self.goal)))

    def build(self, task: Task) -> Model:
        shared = task, self.training_setup, self.values_of(Denoising)
        if task.goal_space:
            return ToGoal(*shared, self.goal)
        return ToReturn(*shared, self.values_of(Guidance), self.values_of(Ranking))


class StatesAndActions(DenoisingModel):
    def __init__(
        self, task: Task, setup: TrainingSetup, plan: Denoising, candidates: int = 1
    ) -> None:
        super().__init__(task, setup, plan, candidates)
        space, taken = task.action_space, task.actions
        self.encode_action = VectorEncoder(space.categories, space.low, taken.mean, taken.std)
        continuous = np.equal(space.categories, 0)
        self.low, self.high = (constant(bound[continuous]) for bound in task.action_bounds())
        shape = (plan.plan_rows, self.state_size + self.encode_action.size)
        known, weights = np.zeros(shape, bool), np.ones(shape)
        known[0, : self.state_size], weights[0, self.state_size :] = True, FIRST_ACTION_WEIGHT
        self.shape_plans(shape[1], known, weights)
        self.denoiser = plan.build_network(shape[1], 0)

    def clean_plans(self, rows: Tensor) -> Tensor:
        actions = self.encode_action(self.sampler.actions_at(rows))
        return torch.cat([self.scaled_states(rows), actions], dim=-1)

    def predict(self, plans: Tensor, level: Level) -> Tensor:
        return self.denoiser(plans, self.level_features(level, plans))

    def known_from(self, states: Tensor) -> Tensor:
        """[B, H, ·] from standardised `states` [B, H, S], of which only the known ones matter."""
        actions = states.new_zeros(*states.shape[:2], self.encode_action.size)
        return self.rescaled(torch.cat([states, actions], dim=-1))

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        now = self.encode(inputs["observation"])
        states = now[:, None].expand(-1, len(self.offsets), -1)
        plans, age, new = self.follow(state, now, lambda: self.plans(state, inputs, states))
        actions, size = plans[..., self.state_size :], self.encode_action.continuous_size
        if self.choices:  # only the present's legal choices are known
            present = (self.offsets == age)[..., None]
            scores = torch.where(inputs["legal"][:, None] | ~present, actions[..., size:], MASKED)
            actions = torch.cat([actions[..., :size], scores], dim=-1)
        actions = self.encode_action.decode_joined(actions, (self.low, self.high))
        new["plan_actions"] = self.whole(actions)
        return row_at(new["plan_actions"], age), new

    def plans(self, state: Tensors, inputs: Tensors, states: Tensor) -> Tensor:
        return self.generate(state, inputs, self.known_from(states), self.predict)


class ToReturn(StatesAndActions):
    """A value model J learns from noisy plans. Sampling climbs its gradient, and takes the best."""

    def __init__(
        self, task: Task, setup: TrainingSetup, plan: Denoising, guide: Guidance, ranking: Ranking
    ) -> None:
        super().__init__(task, setup, plan, guide.candidates if guide.guidance else 1)
        self.guide, self.appraisal = guide, PlanValue(ranking, self.state_size)
        self.value = plan.build_network(self.size, 0, scalar=True)
        self.centre, self.scale = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        discounts = ranking.discount ** np.arange(plan.offsets()[-1])
        self.discounts = constant(discounts / np.linalg.norm(discounts))

    @property
    def cannot_export(self) -> str | None:
        if self.plan.denoiser == "unet" and self.guide.guidance:
            return "the U-Net's guidance takes autograd; train with denoiser mlp, or set guidance 0"
        return super().cannot_export

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        self.appraisal.prepare(data, self)
        if not self.appraisal.values:
            self.centre.copy_(self.appraisal.returns.mean())
            self.scale.copy_(self.appraisal.returns.std(correction=0).clamp(min=1e-9))

    def loss(self, batch: Tensor) -> tuple[Tensor, Tensors]:
        noisy, level, wanted = self.corrupt(self.clean_plans(self.rows_from(batch)))
        if self.appraisal.values:
            worth = (self.appraisal.advantages(batch, len(self.discounts)) * self.discounts).sum(1)
        else:
            worth = (self.sampler.take(self.appraisal.returns, batch) - self.centre) / self.scale
        value_loss = (self.value(noisy, self.level_features(level, noisy)) - worth).square().mean()
        loss = self.error(self.predict(noisy, level), wanted, batch)
        return loss + value_loss, {"value_loss": value_loss}

    def phases(self) -> list[Phase]:
        return super().phases() + self.appraisal.phases()

    def plans(self, state: Tensors, inputs: Tensors, states: Tensor) -> Tensor:
        if not self.guide.guidance:
            return super().plans(state, inputs, states)
        plans = self.generate(state, inputs, self.known_from(states), self.predict, self.guided)
        if self.candidates == 1:
            return plans
        cleanest = Level.at(self.signals, self.offsets[1:2])  # level 1
        values = self.value(plans, self.level_features(cleanest, plans))
        best = values.view(-1, self.candidates).argmax(1, keepdim=True)
        return row_at(plans.unflatten(0, (-1, self.candidates)), best)

    def guided(self, plans: Tensor, now: Level, then: Level, steps_left: int) -> Tensor:
        """x + guidance × variance × ∇J, with the variance of the step that comes next."""
        guide, level = self.guide, self.level_features(now, plans)
        if steps_left <= max(1, guide.unguided_steps):  # the last step has no variance
            return plans
        unit = self.scale if guide.raw_guidance else 1
        strength = guide.guidance * unit * now.variance_to(then) * ~self.known
        for _ in range(guide.guidance_repeats):
            plans = plans + strength * self.value.gradient(plans, level)
        return plans


class ToGoal(StatesAndActions):
    """The goal is inpainted into the last row. A plan stays there once it arrives.

    A plan that had to arrive exactly at its end would put off arriving each time it was remade.
    """

    def __init__(self, task: Task, setup: TrainingSetup, plan: Denoising, goal: str | None) -> None:
        super().__init__(task, setup, plan)
        self.columns = goal_columns(task.observation_space, goal)
        places = np.arange(task.observation_space.size)[:, None]
        self.placement = constant((places == self.columns).T)  # [G, O]
        self.known[-1, self.encode.features_of(self.columns)] = True
        self.loss_weights *= ~self.known

    def rows_from(self, first: Tensor) -> Tensor:
        goals = later_rows(self.sampler, first, int(self.plan.offsets()[-1]), True, 0)
        return super().rows_from(first).minimum(goals[:, None] + 1)

    def loss(self, batch: Tensor) -> tuple[Tensor, Tensors]:
        noisy, level, wanted = self.corrupt(self.clean_plans(self.rows_from(batch)))
        return self.error(self.predict(noisy, level), wanted), {}

    def inputs(self, batch: int) -> Tensors:
        return super().inputs(batch) | {"goal": torch.zeros(batch, len(self.columns))}

    def plans(self, state: Tensors, inputs: Tensors, states: Tensor) -> Tensor:
        goal = self.encode(inputs["goal"] @ self.placement)[:, None]
        return super().plans(state, inputs, torch.cat([states[:, :-1], goal], dim=1))
