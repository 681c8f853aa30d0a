"""From settings to a `ConditionedModel`. Override a `build_` method to bring your own part."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.data.leaves import Leaf
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods import recipe
from seqrl.methods.conditioned.conditions import Condition, RewardJump, return_condition
from seqrl.methods.conditioned.model import ConditionedModel, Layout
from seqrl.methods.conditioned.settings import (
    PAPER_RETURN,
    Improvement,
    Injection,
    Online,
    Returns,
    Sequencing,
)
from seqrl.methods.contract import Model
from seqrl.methods.settings import Blocks, Needs, Rules, Trained
from seqrl.methods.value.critic import Critic
from seqrl.methods.value.saved_critic import SavedCritic
from seqrl.nn.backbones import Backbone
from seqrl.nn.encoders import ENCODERS, MEDIA_FEATURES, VectorEncoder
from seqrl.nn.heads import HEADS, Head
from seqrl.nn.heads.regression import EntropyFloor, Regression
from seqrl.nn.injectors import AdaptiveNorm, Concatenation, CrossAttention, Hybrid, Product, Pull

OPEN_HOOKS = ("build_backbone", "build_injector", "build_encoder", "build_head")
LONG_CONTEXT = 8  # steps, for a backbone whose reach has no end

# Table 4 of the SlimDT paper. Where it is silent, d3rlpy's Decision Transformer.
PAPER: dict[str, Any] = {
    "backbone": "attention",
    "width": 128,
    "layers": 3,
    "heads": 1,
    "context": 20,
    "expansion": 4,
    "activation": "relu",
    "norm_eps": 0.003,
    "action_tokens": True,
    "timestep_embedding": True,
    "head": "tanh",
    "dropout": 0.1,
    "input_noise": 0.0,
    "noise_by_column": False,
    "batch_size": 128,
    "muon": False,
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "warmup": 0.1,
    "anneal": False,
    "max_gradient_norm": 0.25,
    "updates": 100_000,
}


class Conditioned(Sequencing, Blocks, Trained):
    trains_further = True
    spares_slow_columns: ClassVar[bool] = True

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        return cls.as_preset(task, PAPER)

    @property
    def own_token(self) -> bool:
        return isinstance(self, Injection) and self.injector == "token"

    @property
    def steps_recalled(self) -> int:
        """The window that the actor keeps."""
        return self.chosen("context")

    @property
    def tokens_per_step(self) -> int:
        return 1 + self.own_token + self.action_tokens

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.chosen("context"), self.frames

    def from_data(self, data: Dataset) -> Rules:
        width = self.width or self.heads * math.ceil(128 / self.heads)
        return {
            "width": lambda: width,
            "context": lambda: self.replace(width=width, context=LONG_CONTEXT)._fitting_context(),
            "noise_by_column": lambda: self.input_noise is None and self.spares_slow_columns,
            "timestep_embedding": lambda: recipe.scripted_share(data) > 0.25,
        }

    def _fitting_context(self) -> int:
        """The shortest window that holds all that the last token sees, so streaming is exact."""
        with torch.random.fork_rng([]):
            reach = self.build_backbone().reach
        if reach is None or reach == math.inf:
            return LONG_CONTEXT
        return math.ceil((reach + 1 + self.action_tokens) / self.tokens_per_step)

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        if any(getattr(type(self), x) is not vars(Conditioned)[x] for x in OPEN_HOOKS):
            return  # a user's own part may read any field
        leaves = [x for data in datasets for x in data.observation_space.leaves]
        yield "frames", "images", not leaves or any(x.kind == "image" for x in leaves)
        attends = isinstance(self, Injection) and self.attends
        yield "heads", "attention", attends or self.reads_heads
        local = self.backbone not in ("attention", "state-space")
        yield "span", "convolution or local-attention", local
        if isinstance(self, Injection):
            yield "placement", "an injector other than token", not self.own_token
            yield "projection", "the injector concat", self.injector == "concat"
            yield "causal residual", "a cross-attention injector", attends

    def build(self, task: Task) -> Model:
        width, space = self.chosen("width"), task.observation_space
        encode = VectorEncoder.of(space, task.observations)
        encoders = [self.build_encoder(leaf) for leaf in space.media.values()]
        head, condition = self.build_head(task), self.build_condition(task, encode.size)
        state_size = encode.size + MEDIA_FEATURES * len(encoders)
        hybrid = isinstance(self, Injection) and self.injector == "hybrid"
        model = ConditionedModel(
            task,
            Layout(*(self.chosen(field) for field in Layout._fields)),
            self.training_setup,
            noise_by_column=bool(self.noise_by_column),
            encode=encode,
            encoders=encoders,
            head=head,
            condition=condition,
            reward_jump=RewardJump() if hybrid else None,
            before=self.build_injector("before", state_size, condition.size),
            after=self.build_injector("after", width, condition.size),
            build_backbone=self.build_backbone,
        )
        if isinstance(self, Improvement) and (self.critic or self.entropy_floor is not None):
            _check_mean(head)
            if self.critic:
                model.strength = self.critic_pull
                if self.critic_source:
                    model.pull, model.critic = self.build_critic(model)
                else:
                    model.critic = SavedCritic(
                        state_size, head.encode, self.chosen("critic_discount")
                    )
            if self.entropy_floor is not None:
                model.floor = EntropyFloor(self.entropy_floor, self.choice_entropy)
        return model

    def build_critic(self, model: ConditionedModel) -> tuple[Pull, Critic]:
        _check_mean(model.head)
        size, discount = model.sizes[0], self.chosen("critic_discount")
        return Pull(size, self.chosen("width")), Critic(size, model.head.encode, discount)

    def build_backbone(self) -> Backbone:
        tokens = self.tokens_per_step
        return self.build_stack(self.span * tokens, tokens, self.norm_eps)

    def build_encoder(self, leaf: Leaf) -> nn.Module:
        return ENCODERS[leaf.kind](leaf, self.frames)

    def build_head(self, task: Task) -> Head:
        stochastic = isinstance(self, Improvement) and self.entropy_floor is not None
        return HEADS[self.head](self.chosen("width"), task, stochastic)

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return Condition()

    def build_injector(self, place: str, state_size: int, condition_size: int) -> nn.Module | None:
        """The injector "before" or "after" the backbone."""
        if not isinstance(self, Injection) or self.own_token:
            return None
        if self.placement not in (place, "both"):
            return None
        width = self.chosen("width")

        def embed() -> nn.Module:
            return nn.Linear(state_size, width) if place == "before" else nn.Identity()

        def attention(roles: str) -> CrossAttention:
            options = self.model_dump(include={"heads", "causal", "residual", "dropout"})
            return CrossAttention(embed(), condition_size, width, from_condition=roles, **options)

        match self.injector:
            case "concat":
                return Concatenation(state_size, condition_size, width, self.projection)
            case "adaln":
                return AdaptiveNorm(embed(), condition_size, width)
            case "product":
                return Product(embed(), condition_size, width)
            case "hybrid":
                return Hybrid(AdaptiveNorm(embed(), condition_size, width), attention("k"))
        return attention(self.injector.partition("-")[0])


class ReturnConditioned(Online, Improvement, Returns, Conditioned):
    """A method that is told a return. It can take a critic, and learn online."""

    acting_fields: ClassVar[tuple[str, ...]] = ("critic_pull",)
    needs_episodes: ClassVar[bool] = False
    improves_unasked: ClassVar[bool] = False

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        target = KNOWN_TASKS[task].paper_target if task in KNOWN_TASKS else None
        critic = {"critic": False, "critic_discount": 0.99}
        return cls.as_preset(task, PAPER, PAPER_RETURN, critic, target_return=target)

    @property
    def may_improve(self) -> bool:
        """Whether it has a critic, or training is to decide on one."""
        tries = self.improves_unasked and self.target_return is None
        return bool(self.critic or (self.critic is None and (tries or self.critic_source)))

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "critic_pull critic_discount critic_source", "the critic", self.may_improve

    def check_critic(self) -> None:
        if self.may_improve and self.target_return is not None:
            raise SeqrlError(
                "The critic acts only when there is no target, and target_return sets one for "
                "good. Leave out one of them (--model.target-return none)."
            )

    def from_data(self, data: Dataset) -> Rules:
        self.check_critic()
        self.check_rewards(data)
        if data.continuing and self.needs_episodes:
            raise SeqrlError(f"{self.name} needs episodes, and this task never ends. Use slimdt.")
        # Left open, `learning/course.py` may yet decide these from the evidence.
        source = "log" if self.critic else None
        return {
            "critic": lambda: False,
            "critic_source": lambda: source,
            "critic_discount": lambda: recipe.critic_discount(data),
        }

    def task_of(self, data: Dataset) -> Task:
        return Task.of(data).replace(target_return=self.target_return)

    def exploration(self, data: Dataset, rng: np.random.Generator) -> dict[str, Any]:
        """What to ask of the policy in a round of online learning, given the buffer."""
        return {"target_return": self.exploration_return}

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return return_condition(self.values_of(Returns), task, feature_size)


def _check_mean(head: Head) -> None:
    if not isinstance(head, Regression):
        raise SeqrlError("The critic and entropy_floor need a head that predicts a mean.")
