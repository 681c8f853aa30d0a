"""Evaluating a policy while it trains."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import EnvSource
from seqrl.evaluation.scoring import evaluate
from seqrl.learning.held_out import HeldOutLoss
from seqrl.policy.policy import Policy
from seqrl.training.loop import Metrics
from seqrl.training.processes import is_first

SCORES = ("mean_return", "held_out_loss")


@dataclass(frozen=True)
class Validation:
    snapshot: Callable[[], Policy]
    """The policy as it is now."""
    envs: Mapping[str, EnvSource]
    """By the name of their task."""
    held_out: HeldOutLoss | None = None

    def check(self) -> None:
        """Refuse now what would otherwise end the run at its first evaluation."""
        if not (self.envs or self.held_out):
            raise SeqrlError(
                "--evaluate-every has no environment (--env), and no held-out episode can be told "
                "from those that are trained on. Give an environment, or hold out more."
            )
        try:
            self._returns(episodes=1, max_steps=1)
        except SeqrlError as error:
            raise SeqrlError(f"--evaluate-every cannot play this policy. {error}") from None

    def __call__(self) -> Metrics:
        """Under torchrun, all processes share the held-out batches and the first plays alone."""
        losses = self.held_out() if self.held_out else {}
        returns = self._returns() if is_first() else {}
        metrics = {}
        for score, by_task in zip(SCORES, (returns, losses), strict=True):
            if by_task:
                metrics[score] = statistics.fmean(by_task.values())
            if len(by_task) > 1:
                metrics |= {f"{score}/{task}": x for task, x in by_task.items()}
        return metrics

    def _returns(self, **play: Any) -> dict[str, float]:
        """Through PyTorch, since converting to ONNX would take longer than playing."""
        if not self.envs:
            return {}
        policy, returns = self.snapshot(), {}
        for task, env in self.envs.items():
            player = policy.for_task(task).with_runtime("torch")
            returns[task] = evaluate(player, env, workers=1, **play).mean_return
        return returns
