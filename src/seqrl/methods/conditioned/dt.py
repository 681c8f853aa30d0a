"""The Decision Transformer (Chen et al., 2021)."""

from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.settings import BackboneName


class DT(ReturnConditioned):
    """Spends a token of every step on the return."""

    name = "dt"

    backbone: BackboneName = "attention"
    """The backbone mixes the steps over time. All but full attention act at a constant cost."""
    action_tokens: bool = True
    """Action tokens show the model its earlier actions."""

    @property
    def own_token(self) -> bool:
        return True
