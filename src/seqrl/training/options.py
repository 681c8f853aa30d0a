"""What a user can say about a run: the keywords of `train` and `finetune`, and their flags."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt

from seqrl.files import user_path
from seqrl.records import Share
from seqrl.training.budget import Budget


class JobOptions(Budget):
    """An excluded field has no flag."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """With a budget of steps, a seed gives the same weights on the same CPU and threads."""
    hold_out: Share = 0.0
    """Leave this share of the episodes out of training, to judge the policy on."""
    evaluate_every: PositiveInt | None = None
    """Every so many updates, and at the end, log the mean return in the environment and the loss
    on the held-out episodes."""
    callback: Callable[[dict[str, float]], object] | None = Field(default=None, exclude=True)
    """Call this at each report, with a dict of the step, the seconds and the metrics."""
    out: Annotated[Path, AfterValidator(user_path)] | None = None
    """Keep the policy, the metrics and the checkpoint in this folder."""
    resume: bool = False
    """Go on with the run in that folder, which must have the same data and settings."""
    overwrite: bool = False
    """Replace the run in that folder."""
    tensorboard: bool = False
    """Also log the metrics for TensorBoard, in that folder."""
    device: Any = None
    """Train on cpu, cuda or cuda:N. The default is a GPU, if there is one."""
    progress: bool | None = Field(default=None, exclude=True)
    """Show progress on stderr. By default it shows only on a terminal."""
