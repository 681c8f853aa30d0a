"""SlimDT with its variant left open. `learning/auto.py` tries the candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.settings import Injector, Placement
from seqrl.methods.conditioned.slimdt import SlimDT
from seqrl.methods.settings import BackboneName

ABRUPT = 0.5  # the share of the variance in rewards that changes from one step to the next
OPEN = ("injector", "placement", "backbone")


class Candidate(NamedTuple):
    method: SlimDT
    why: str

    @property
    def label(self) -> str:
        x = self.method
        return f"{x.injector} {x.placement} {x.backbone}"


class Auto(SlimDT):
    """Chooses the injector, placement, backbone, critic and target. What you set stays as set."""

    name = "auto"

    injector: Injector | None = None  # type: ignore[assignment]
    """The injector merges the return into the state."""
    placement: Placement | None = None  # type: ignore[assignment]
    """The placement puts the injector before the backbone, after it, or in both places."""
    backbone: BackboneName | None = None
    """The backbone mixes the steps over time."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        raise SeqrlError("auto has no paper preset. Leave the preset out, or use slimdt.")

    def unused_fields(self, datasets: Sequence[Dataset]) -> dict[str, str]:
        """The fields that no candidate reads."""
        methods = [x.method for data in datasets for x in self.candidates(data)]
        each = [method.unused_fields(datasets) for method in methods]
        return {k: x for own in each for k, x in own.items() if all(k in other for other in each)}

    def candidates(self, data: Dataset) -> list[Candidate]:
        """The default, and then variants of it, those that the data speaks for first."""
        self.check_rewards(data)
        assert data.rewards is not None
        rows = data.some_transitions()
        jumps = data.rewards[rows + 1].astype(float) - data.rewards[rows]
        abrupt = len(rows) and np.square(jumps).mean() / 2 > ABRUPT * data.rewards.var()
        ideas: list[tuple[dict[str, Any], str]] = [
            ({}, "the default"),
            ({"injector": "concat", "placement": "before"}, "the return can shape every layer"),
            ({"backbone": "attention"}, "eight steps of history may show what three do not"),
        ]
        across = {"injector": "q-kv", "placement": "before", "backbone": "attention"}
        if abrupt:
            why = "the rewards jump, which the paper meets with cross-attention"
            ideas.insert(1, (across, why))
        fixed = {name: x for name, x in self if x is not None or name not in OPEN}
        found: dict[str, Candidate] = {}
        for changes, why in ideas:
            candidate = Candidate(SlimDT.merged(changes, fixed), why)
            found.setdefault(candidate.label, candidate)
        return list(found.values())
