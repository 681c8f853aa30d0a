"""The Decision Transformer (Chen et al., 2021)."""

from seqrl.methods.conditioned.settings import BackboneName, ReturnConditioned


class DT(ReturnConditioned):
    """Spends a token of every step on the return."""

    name = "dt"

    backbone: BackboneName = "attention"
    """What mixes the steps over time. All but full attention act at a constant cost."""
    action_tokens: bool = True
    """Show the model its earlier actions."""

    @property
    def own_token(self) -> bool:
        return True
