"""SlimDT (arXiv:2605.06104): the return is injected into the state, and has no token."""

from typing import Self

from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.methods.conditioned.injected import Injected
from seqrl.methods.conditioned.settings import ReturnConditioned


class SlimDT(Injected, ReturnConditioned):
    """Injects the return into the state, before the backbone, after it, or both."""

    name = "slimdt"

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """adaLN after the backbone; for an Adroit task, unmasked K→QV before it."""
        settings = super().paper(task).replace(injector="adaln", placement="after", residual=False)
        if task and KNOWN_TASKS[task].adroit:
            return settings.replace(injector="k-qv", placement="before", causal=False)
        return settings
