"""The Online Decision Transformer (Zheng et al., 2022): a stochastic policy, to be fine-tuned."""

from collections.abc import Iterable
from typing import Self

from pydantic import FiniteFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from seqrl.data.known_tasks import KNOWN_TASKS, check_known
from seqrl.methods.conditioned.injected import Injected
from seqrl.methods.conditioned.return_settings import PAPER_RETURN
from seqrl.methods.conditioned.settings import ENTROPY_FLOOR, PAPER, ReturnConditioned
from seqrl.nn.optimizers import Lamb


class OnlineDT(Injected, ReturnConditioned):
    """Learns a distribution of actions that keeps some entropy, so that it can explore."""

    name = "online-dt"

    entropy_floor: FiniteFloat | None = ENTROPY_FLOOR
    """The least mean entropy, in nats for each continuous action on a scale of ±1."""
    acting_context: PositiveInt | None = None
    """Steps that the actor remembers, if fewer than in training."""
    lamb: bool = False
    """Train with LAMB, instead of Muon and AdamW."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The settings for Hopper, whose targets apply to that task alone."""
        check_known(task)
        network = {"width": 512, "layers": 4, "heads": 4, "timestep_embedding": False}
        training = {"head": "squashed", "batch_size": 256, "weight_decay": 5e-4, "updates": 5000}
        rounds = {"round_episodes": 1, "round_updates": 300, "buffer_episodes": 1000}
        settings = cls.merged(
            PAPER,
            PAPER_RETURN,
            network,
            training,
            rounds,
            {"norm_eps": 1e-5},
            critic=False,
            injector="token",
            acting_context=5,
            lamb=True,
        )
        if task != "hopper":
            return settings
        exploring = KNOWN_TASKS[task].paper_target
        return settings.replace(target_return=3600, exploration_return=exploring)

    @property
    def steps_recalled(self) -> int:
        return min(super().steps_recalled, self.acting_context or super().steps_recalled)

    def build_optimizers(self, weights: Iterable[Tensor], hidden: list[Tensor]) -> list[Optimizer]:
        if not self.lamb:
            return super().build_optimizers(weights, hidden)
        return [Lamb(weights, self.learning_rate, self.chosen("weight_decay"))]
