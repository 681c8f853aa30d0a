"""Diffuser (Janner et al., 2022): denoise states and actions, guided by a value or to a goal."""

from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from seqrl.data.columns import Columns, space_of
from seqrl.data.dataset import Dataset
from seqrl.data.goals import goal_columns, has_achieved_goal, later_rows, without_desired_goal
from seqrl.data.known_tasks import check_known
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Model, Phase, Tensors
from seqrl.methods.diffusion.model import DenoisingModel, row_at
from seqrl.methods.diffusion.settings import Denoising
from seqrl.methods.planning import Appraising, PlanValue
from seqrl.methods.training_settings import PLAIN
from seqrl.nn.attention import MASKED
from seqrl.nn.diffusion import Level
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.records import NonNegative

FIRST_ACTION_WEIGHT = 10.0
LONGEST_GOAL_SPAN = 256


class Diffuser(Denoising, Appraising):
    """Plans states and actions towards a high return or, if the data has goals, towards a goal."""

    name = "diffuser"
    acting_fields: ClassVar[tuple[str, ...]] = (
        *Denoising.acting_fields,
        *("candidates", "guidance_repeats", "unguided_steps"),
    )

    plans_to: Literal["return", "goal"] | None = None
    """By default a goal, if one is named or the observation has achieved_goal."""
    goal: Columns | None = None
    """Column names, a key or positions. By default achieved_goal, else the whole observation."""
    guidance: NonNegative = 12.0
    """How hard the value pulls a plan, in the value's own deviations. 0 also ends the ranking."""
    raw_guidance: bool = False
    """With values return: guide by the value in the rewards' units, as the paper does."""
    guidance_repeats: PositiveInt = 1
    """Gradient steps before each sampling step."""
    unguided_steps: NonNegativeInt = 0
    """How many of the last sampling steps take no gradient."""
    candidates: PositiveInt = 1
    """Plans that are drawn, of which the best valued is followed."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The locomotion settings."""
        check_known(task)
        plan = {"plan_rows": 32, "scaling": "standard", "noise_levels": 20, "sampling_steps": 20}
        network = {"denoiser": "unet", "width": 32, "multipliers": (1, 2, 4, 8), "average": 0.995}
        training = {"batch_size": 64, "learning_rate": 2e-4, "updates": 1_000_000, "favour": 0}
        value = {"values": "return", "discount": 0.997, "termination_penalty": 100}
        guide = {"guidance": 0.1, "guidance_repeats": 2, "unguided_steps": 2, "candidates": 64}
        if task == "halfcheetah":
            plan, network = plan | {"plan_rows": 4}, network | {"multipliers": (1, 4, 8)}
            guide |= {"guidance": 1e-3, "unguided_steps": 4}
        return cls.merged(
            PLAIN,
            plan,
            network,
            training,
            value,
            guide,
            raw_guidance=True,
            sampler="ddpm",
            temperature=1,
        )

    def reading(self, data: Dataset) -> Dataset:
        return super().reading(without_desired_goal(data) if self.has_goal(data) else data)

    def has_goal(self, data: Dataset) -> bool:
        if self.plans_to == "return" and self.goal is not None:
            raise SeqrlError("goal is set, but plans_to is return. Leave out one of them.")
        evident = self.goal is not None or has_achieved_goal(data.observation_space)
        return self.plans_to == "goal" if self.plans_to else evident

    def fitted_to(self, data: Dataset) -> Self:
        if not self.has_goal(data):
            self.check_rewards(data, "Add them, or plan to a goal with --model.goal COLUMNS.")
            return super().fitted_to(data)
        span = max(self.plan_rows - 1, min(data.time_limit, LONGEST_GOAL_SPAN))
        return super().fitted_to(data).replace(plan_span=self.plan_span or span)

    def task_of(self, data: Dataset) -> Task:
        task, space = Task.of(data), data.observation_space
        if not self.has_goal(data):
            return task
        return task.replace(goal_space=space_of(space, goal_columns(space, self.goal)))

    def build(self, task: Task) -> Model:
        return ToGoal(self, task) if task.goal_space else ToReturn(self, task)


class StatesAndActions(DenoisingModel):
    settings: Diffuser

    def __init__(self, settings: Diffuser, task: Task, candidates: int = 1) -> None:
        super().__init__(settings, task, candidates)
        chosen, taken = task.action_space, task.actions
        self.encode_action = VectorEncoder(chosen.categories, chosen.low, taken.mean, taken.std)
        continuous = np.equal(chosen.categories, 0)
        self.low, self.high = (constant(bound[continuous]) for bound in task.action_bounds())
        shape = (settings.plan_rows, self.state_size + self.encode_action.size)
        known, weights = np.zeros(shape, bool), np.ones(shape)
        known[0, : self.state_size], weights[0, self.state_size :] = True, FIRST_ACTION_WEIGHT
        self.shape_plans(shape[1], known, weights)
        self.denoiser = settings.build_network(shape[1], 0)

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

    def __init__(self, settings: Diffuser, task: Task) -> None:
        super().__init__(settings, task, settings.candidates if settings.guidance else 1)
        self.appraisal = PlanValue(settings, self.state_size)
        self.value = settings.build_network(self.size, 0, scalar=True)
        self.centre, self.scale = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        discounts = settings.discount ** np.arange(settings.offsets()[-1])
        self.discounts = constant(discounts / np.linalg.norm(discounts))

    @property
    def cannot_export(self) -> str | None:
        if self.settings.denoiser == "unet" and self.settings.guidance:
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
        return self.error(self.predict(noisy, level), wanted, batch) + value_loss, {
            "value_loss": value_loss
        }

    def phases(self) -> list[Phase]:
        return super().phases() + self.appraisal.phases()

    def plans(self, state: Tensors, inputs: Tensors, states: Tensor) -> Tensor:
        if not self.settings.guidance:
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
        settings, level = self.settings, self.level_features(now, plans)
        if steps_left <= max(1, settings.unguided_steps):  # the last step has no variance
            return plans
        unit = self.scale if settings.raw_guidance else 1
        strength = settings.guidance * unit * now.variance_to(then) * ~self.known
        for _ in range(settings.guidance_repeats):
            plans = plans + strength * self.value.gradient(plans, level)
        return plans


class ToGoal(StatesAndActions):
    """The goal is inpainted into the last row. A plan stays there once it arrives.

    A plan that had to arrive exactly at its end would put off arriving each time it was remade.
    """

    def __init__(self, settings: Diffuser, task: Task) -> None:
        super().__init__(settings, task)
        self.columns = goal_columns(task.observation_space, settings.goal)
        places = np.arange(task.observation_space.size)[:, None]
        self.placement = constant((places == self.columns).T)  # [G, O]
        self.known[-1, self.encode.features_of(self.columns)] = True
        self.loss_weights *= ~self.known

    def rows_from(self, first: Tensor) -> Tensor:
        goals = later_rows(self.sampler, first, int(self.settings.chosen("plan_span")), True, 0)
        return super().rows_from(first).minimum(goals[:, None] + 1)

    def loss(self, batch: Tensor) -> tuple[Tensor, Tensors]:
        noisy, level, wanted = self.corrupt(self.clean_plans(self.rows_from(batch)))
        return self.error(self.predict(noisy, level), wanted), {}

    def inputs(self, batch: int) -> Tensors:
        return super().inputs(batch) | {"goal": torch.zeros(batch, len(self.columns))}

    def plans(self, state: Tensors, inputs: Tensors, states: Tensor) -> Tensor:
        goal = self.encode(inputs["goal"] @ self.placement)[:, None]
        return super().plans(state, inputs, torch.cat([states[:, :-1], goal], dim=1))
