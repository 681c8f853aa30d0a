"""The settings of a method whose condition can enter the model in any way."""

from typing import Literal, Self

from pydantic import NonNegativeInt
from torch import nn

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.settings import Conditioned
from seqrl.nn.injectors import AdaptiveNorm, Concatenation, CrossAttention, Hybrid, Product

Injector = Literal["adaln", "concat", "product", "q-kv", "k-qv", "kv-q", "qv-k", "hybrid", "token"]
Placement = Literal["before", "after", "both"]


class Injected(Conditioned):
    injector: Injector = "adaln"
    """Cross-attention is named by the condition's roles and then the state's. hybrid moves from
    adaln to k-qv as rewards get abrupt. token gives the condition its own token, as DT does."""
    placement: Placement = "after"
    """Where the injector sits, relative to the backbone."""
    projection: NonNegativeInt = 64
    """For concat: the width that the condition is projected to first. 0 joins it raw."""
    causal: bool = True
    """For cross-attention: hide later steps of the window in training too."""
    residual: bool = True
    """For cross-attention: add its output to the state, instead of replacing the state."""

    @property
    def own_token(self) -> bool:
        return self.injector == "token"

    @property
    def watches_rewards(self) -> bool:
        return self.injector == "hybrid"

    def fitted_to(self, data: Dataset) -> Self:
        if self.watches_rewards and data.rewards is None:
            raise SeqrlError("The hybrid injector reads rewards, and this data has none.")
        return super().fitted_to(data)

    def build_injector(self, place: str, state_size: int, condition_size: int) -> nn.Module | None:
        if self.own_token or self.placement not in (place, "both"):
            return None
        width = self.chosen("width")

        def embed() -> nn.Module:
            return nn.Linear(state_size, width) if place == "before" else nn.Identity()

        def attention(roles: str) -> CrossAttention:
            return CrossAttention(
                embed(),
                condition_size,
                width,
                from_condition=roles,
                heads=self.heads,
                causal=self.causal,
                residual=self.residual,
                dropout=self.dropout,
            )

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
