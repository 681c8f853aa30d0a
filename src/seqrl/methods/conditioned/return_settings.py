"""The settings of a method that is told the return to aim for."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, PositiveInt

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.conditions import Condition, Return, RewardAhead
from seqrl.methods.training_settings import Trained
from seqrl.records import NonNegative

PAPER_RETURN: dict[str, Any] = {
    "return_encoding": "total",
    "saturate": False,
    "return_noise": 0.0,
    "baseline": False,
    "favour": 0.0,
}


class ReturnSettings(Trained):
    needs_episodes: ClassVar[bool] = False

    return_encoding: Literal["rate", "total"] | None = None
    """Show the return still to come as it is, or divided by the steps that are left."""
    saturate: bool = True
    """Compress returns beyond the data's range, so that a wild target cannot derail the policy."""
    return_noise: NonNegative | None = None
    """Noise added to the return in training, where the data's range is 4."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """γ in R = r + γ R'. Targets stay undiscounted totals."""
    baseline: bool | None = None
    """Take off the part of the return that the observation predicts, such as mild weather."""
    favour: Annotated[float, Field(ge=0, le=50)] = 5.0
    """How strongly to prefer the better part of the data when sampling. 0 draws all alike."""
    lookahead: PositiveInt = 50
    """In a task that never ends, the steps over which rewards are averaged."""
    target_return: FiniteFloat | None = None
    """The policy's default target, instead of the best return in the data."""

    def fitted_to(self, data: Dataset) -> Self:
        if not data.skills:
            self.check_rewards(data)
        if data.continuing and self.needs_episodes:
            raise SeqrlError(f"{self.name} needs episodes, and this task never ends. Use slimdt.")
        if data.continuing and (self.target_return is not None or self.discount < 1):
            raise SeqrlError(
                "A task that never ends has no total return. Leave out target_return and "
                "discount; lookahead sets how far ahead rewards count."
            )
        return super().fitted_to(data)

    def task_of(self, data: Dataset) -> Task:
        return Task.of(data).replace(target_return=self.target_return)

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        if task.continuing:
            return RewardAhead(self, feature_size)
        return Return(self, task, feature_size)
