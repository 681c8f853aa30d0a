"""The Decision Diffuser (Ajay et al., 2023): plans of states, with classifier-free guidance."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from seqrl.data.columns import Columns, with_skills
from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.methods.conditioned.conditions import Condition, return_condition
from seqrl.methods.conditioned.settings import PAPER_RETURN, Returns
from seqrl.methods.contract import Model, Tensors, TrainingSetup
from seqrl.methods.diffusion.model import DenoisingModel, each, row_at
from seqrl.methods.diffusion.settings import ACTING, Denoising
from seqrl.methods.planning import Planner
from seqrl.methods.settings import PLAIN, Needs, Rules
from seqrl.nn.diffusion import Level
from seqrl.nn.heads.regression import Tanh
from seqrl.nn.mlp import Mlp
from seqrl.records import NonNegative, Record, Share
from seqrl.shards import uniform_like

EMBEDDING = 32
INVERSE_FEATURES = 64


class Steering(Record):
    guidance: NonNegative = 1.1
    """The guidance scale weighs the return. 1 samples as the data did with it, and 0 ignores it."""
    skill_guidance: NonNegative = 2.0
    """The guidance scale of skills weighs each one that is asked for or against."""
    condition_dropout: Share = 0.25
    """Condition dropout trains this share of the plans with no condition."""
    inverse_width: PositiveInt = 128
    """The inverse dynamics, which gives the action from two states, has this width."""
    inverse_reads_plans: bool = True
    """The inverse dynamics trains on the denoiser's own next states and on the condition, instead
    of on logged states. It then copes with a plan's errors, and with actions that move nothing."""


class DecisionDiffuser(Steering, Denoising, Returns, Planner):
    """Plans states for a return and any skills, then finds the action that leads to the next."""

    name = "decision-diffuser"
    acting_fields = (*ACTING, "skill_guidance")

    skills: Columns | None = None
    """Skill labels are columns of flags or categories that mark each step's skills or constraints.
    They leave the observation. With skills, the data needs no rewards."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        plan = {"plan_rows": 100, "scaling": "rank", "predicts": "noise", "sampling_steps": 100}
        network = {"denoiser": "unet", "width": 128, "multipliers": (1, 4, 8), "average": 0.995}
        training = {"batch_size": 64, "learning_rate": 2e-4, "updates": 2_000_000, "discount": 0.99}
        guide = {"guidance": 1.2, "skill_guidance": 1.2, "sampler": "ddpm", "temperature": 0.5**0.5}
        inverse = {"inverse_reads_plans": False, "inverse_width": 512}
        return cls.as_preset(task, PLAIN, PAPER_RETURN, plan, network, training, guide, inverse)

    def reading(self, data: Dataset) -> Dataset:
        return super().reading(data if self.skills is None else with_skills(data, self.skills))

    def from_data(self, data: Dataset) -> Rules:
        if not data.skills:
            self.check_rewards(data)
        return {}

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "skill_guidance", "skills", self.skills is not None

    def task_of(self, data: Dataset) -> Task:
        return Task.of(data).replace(target_return=self.target_return)

    def build(self, task: Task) -> Model:
        groups = self.values_of(Denoising), self.values_of(Steering), self.values_of(Returns)
        return GuidedStates(task, self.training_setup, *groups)


class GuidedStates(DenoisingModel):
    """Conditions are the return, if there are rewards, and then each skill.

    Training shows one at a time, and sampling combines them: ε∅ + w Σ ±(ε_i − ε∅).
    """

    def __init__(
        self, task: Task, setup: TrainingSetup, plan: Denoising, steer: Steering, returns: Returns
    ) -> None:
        super().__init__(task, setup, plan)
        self.steer, self.discount, size = steer, returns.discount, self.state_size
        known, weights = np.zeros((plan.plan_rows, size), bool), np.ones((plan.plan_rows, size))
        known[0] = True
        if plan.scaling == "relative":
            weights[1] = 10  # the row that decides the action
        self.shape_plans(size, known, weights)
        self.condition = return_condition(returns, task, size) if task.has_rewards else Condition()
        self.kinds = self.condition.size + len(task.skills)
        self.embed_return = Mlp(1, EMBEDDING, EMBEDDING, layers=1) if self.condition.size else None
        self.skills = (
            nn.Parameter(torch.randn(len(task.skills), EMBEDDING)) if task.skills else None
        )
        self.denoiser = plan.build_network(size, EMBEDDING)
        self.inverse = Mlp(2 * size + EMBEDDING, INVERSE_FEATURES, steer.inverse_width)
        for network in filter(None, (self.embed_return, self.inverse)):
            network.output.reset_parameters()
        self.head = Tanh(INVERSE_FEATURES, task)

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        labels, weights = self.condition.fit(data, lambda x: self.states_at(self.sampler.tensor(x)))
        self.sampler.label(np.column_stack([labels, *data.skills.values()]).astype("f4"), weights)

    def embeddings(self, returns: Tensor) -> Tensor:
        """[B, kinds, EMBEDDING] Of every condition. No condition at all is an embedding of zero."""
        parts = [self.embed_return(returns)[:, None]] if self.embed_return else []
        if self.skills is not None:
            parts.append(self.skills.expand(returns.shape[0], -1, -1))
        return torch.cat(parts, dim=1)

    def loss(self, batch: Tensor) -> tuple[Tensor, Tensors]:
        labels, size = self.sampler.take(self.sampler.labels, batch), self.condition.size
        returns = self.condition(labels[:, None, :size])[:, 0]
        # The denoiser sees one of the conditions that hold, or none. The inverse sees several.
        holds = torch.cat([torch.ones_like(returns), labels[:, size:]], dim=1)
        shown = F.one_hot((holds * uniform_like(holds)).argmax(1), self.kinds) * holds
        shown = shown * (uniform_like(holds[:, :1]) >= self.steer.condition_dropout)
        several = holds * (uniform_like(holds) >= self.steer.condition_dropout)
        embeddings = self.embeddings(returns)
        embedding, told = ((embeddings * x[..., None]).sum(1) for x in (shown, several))

        clean = self.scaled_states(self.rows_from(batch))
        noisy, level, wanted = self.corrupt(clean)
        given = torch.cat([self.level_features(level, noisy), embedding], dim=1)
        predicted = self.denoiser(noisy, given)
        planned = clean[:, 1]
        if self.steer.inverse_reads_plans:
            planned = self.cleaned(noisy, level, predicted.detach())[:, 1].clamp(-10, 10)
        pair = torch.stack([clean[:, 0], planned], dim=1)
        prediction = self.head(self.between(pair, told), self.sampler.legal_at(batch))
        logged = self.head.encode(self.sampler.actions_at(batch))
        inverse = self.head.loss(prediction, logged).mean()
        return self.error(predicted, wanted, batch) + inverse, {"inverse_loss": inverse}

    def between(self, pair: Tensor, embedding: Tensor) -> Tensor:
        """What the head reads, from two scaled states [B, 2, S] in a row."""
        told = embedding.detach() * self.steer.inverse_reads_plans
        return self.inverse(torch.cat([pair.flatten(1), told], dim=1))

    def inputs(self, batch: int) -> Tensors:
        skills = {"skills": torch.zeros(batch, len(self.task.skills))} if self.task.skills else {}
        return super().inputs(batch) | self.condition.inputs(batch) | skills

    def initial_state(self, batch: int) -> Tensors:
        return super().initial_state(batch) | self.condition.initial_state(batch)

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        now, rows = self.encode(inputs["observation"]), len(self.offsets)
        # A discounted return is asked for afresh at each step. Tracked, any shortfall would grow.
        clock = {"step": state["step"] * (self.discount == 1)}
        returns, remembered = self.condition.step(state | clock, inputs, now)
        skills = self.steer.skill_guidance * inputs.get("skills", returns[:, :0])
        weights = torch.cat([torch.full_like(returns, self.steer.guidance), skills], dim=1)
        weights = torch.cat([1 - weights.sum(1, keepdim=True), weights], dim=1)  # [B, 1 + kinds]
        embeddings = F.pad(self.embeddings(returns), (0, 0, 1, 0))

        def predict(plans: Tensor, level: Level) -> Tensor:
            levels = each(self.level_features(level, plans), 1 + self.kinds)
            given = torch.cat([levels, embeddings.flatten(0, 1)], dim=1)
            outputs = self.denoiser(each(plans, 1 + self.kinds), given)
            return (outputs.unflatten(0, (-1, 1 + self.kinds)) * weights[..., None, None]).sum(1)

        known = self.rescaled(now[:, None].expand(-1, rows, -1))
        make_plans = partial(self.generate, state, inputs, known, predict)
        plans, age, new = self.follow(state, now, make_plans)
        following = row_at(plans, age + 1)[:, None].expand(-1, rows - 1, -1)
        ahead = torch.cat([now[:, None], following], dim=1)
        wanted = (embeddings[:, 1:] * (weights[:, 1:, None] > 0)).sum(1)
        hidden = self.between(self.rescaled(ahead)[:, :2], wanted)
        return self.whole(self.head.act(self.head(hidden, inputs.get("legal")))), new | remembered
