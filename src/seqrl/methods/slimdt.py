"""SlimDT (arXiv:2605.06104): the return is injected into the state, and has no token."""

from typing import Literal, Self

from pydantic import NonNegativeInt
from torch import nn

from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.methods.settings import ReturnConditioned
from seqrl.nn.injectors import AdaptiveNorm, Concatenation, CrossAttention


class SlimDT(ReturnConditioned):
    """Injects the return into the state, before the backbone, after it, or both."""

    name = "slimdt"

    injector: Literal["adaln", "concat", "q-kv", "k-qv", "kv-q", "qv-k"] = "adaln"
    """The last four are cross-attention, named by the return's roles and then the state's."""
    placement: Literal["before", "after", "both"] = "after"
    """Where the injector sits, relative to the backbone."""
    projection: NonNegativeInt = 64
    """For concat: the width that the return is projected to first. 0 joins it raw."""
    causal: bool = True
    """For cross-attention: hide later steps of the window in training too."""
    residual: bool = True
    """For cross-attention: add its output to the state, instead of replacing the state."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """adaLN after the backbone; for an Adroit task, unmasked K→QV before it."""
        settings = super().paper(task).replace(injector="adaln", placement="after", residual=False)
        if task and KNOWN_TASKS[task].adroit:
            return settings.replace(injector="k-qv", placement="before", causal=False)
        return settings

    def build_injector(self, place: str, state_size: int, condition_size: int) -> nn.Module | None:
        if self.placement not in (place, "both"):
            return None
        width = self.chosen("width")
        if self.injector == "concat":
            return Concatenation(state_size, condition_size, width, self.projection)
        embed = nn.Linear(state_size, width) if place == "before" else nn.Identity()
        if self.injector == "adaln":
            return AdaptiveNorm(embed, condition_size, width)
        return CrossAttention(
            embed,
            condition_size,
            width,
            from_condition=self.injector.partition("-")[0],
            heads=self.heads,
            causal=self.causal,
            residual=self.residual,
            dropout=self.dropout,
        )
