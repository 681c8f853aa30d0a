"""SlimDT (arXiv:2605.06104): the return is injected into the state, and has no token.

The model is in `model.py`, and `method.py` assembles it from these settings.
"""

from typing import Self

from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.settings import Injection


class SlimDT(Injection, ReturnConditioned):
    """Injects the return into the state, before the backbone, after it, or both."""

    name = "slimdt"
    improves_unasked = True
    update_factor = 10  # so that plain imitation stays quick

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """adaLN after the backbone; for an Adroit task, unmasked K→QV before it."""
        injection = {"injector": "adaln", "placement": "after", "residual": False}
        if task in KNOWN_TASKS and KNOWN_TASKS[task].adroit:
            injection |= {"injector": "k-qv", "placement": "before", "causal": False}
        return cls.as_preset(task, dict(super().paper(task)), injection)
