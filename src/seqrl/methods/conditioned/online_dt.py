"""The Online Decision Transformer (Zheng et al., 2022): a stochastic policy, to be fine-tuned."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import FiniteFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.methods.conditioned.method import PAPER, ReturnConditioned
from seqrl.methods.conditioned.settings import ENTROPY_FLOOR, PAPER_RETURN, Injection
from seqrl.methods.settings import Needs
from seqrl.nn.optimizers import Lamb


class OnlineDT(Injection, ReturnConditioned):
    """Learns a distribution of actions that keeps some entropy, so that it can explore."""

    name = "online-dt"

    entropy_floor: FiniteFloat | None = ENTROPY_FLOOR
    """The target entropy is a least mean, in nats for each continuous action on a scale of ±1."""
    acting_context: PositiveInt | None = None
    """The evaluation context is the steps that the actor remembers, if fewer than in training."""
    lamb: bool = False
    """LAMB trains the weights, instead of Muon and AdamW."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The settings for Hopper, whose targets apply to that task alone."""
        network = {"width": 512, "layers": 4, "heads": 4, "timestep_embedding": False}
        training = {"head": "squashed", "batch_size": 256, "weight_decay": 5e-4, "updates": 5000}
        rounds = {"round_episodes": 1, "round_updates": 300, "buffer_episodes": 1000}
        rest = {"norm_eps": 1e-5, "injector": "token", "critic": False}
        rest |= {"acting_context": 5, "lamb": True}
        if task == "hopper":
            rest |= {"target_return": 3600, "exploration_return": KNOWN_TASKS[task].paper_target}
        return cls.as_preset(task, PAPER, PAPER_RETURN, network, training, rounds, rest)

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "muon", "AdamW, which lamb replaces", not self.lamb
        longer = (self.acting_context or 0) > (self.context or math.inf)
        yield "acting_context", "a context at least as long", not longer

    @property
    def steps_recalled(self) -> int:
        return min(super().steps_recalled, self.acting_context or super().steps_recalled)

    def build_optimizers(self, weights: Iterable[Tensor], hidden: list[Tensor]) -> list[Optimizer]:
        if not self.lamb:
            return super().build_optimizers(weights, hidden)
        return [Lamb(weights, self.learning_rate, self.chosen("weight_decay"))]
