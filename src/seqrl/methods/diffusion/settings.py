"""The settings that Diffuser and the Decision Diffuser share."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from seqrl.errors import SeqrlError
from seqrl.methods.planning import Planner
from seqrl.nn.denoisers import GROUPS, FlatNetwork, TemporalUnet
from seqrl.nn.diffusion import Sampler, Schedule
from seqrl.records import NonNegative, Positive, Share

LEVEL_FEATURES = 32
MOST_NUMBERS = 20_000  # in one plan
Multipliers = Annotated[
    tuple[PositiveInt, ...],
    Field(min_length=2),
    BeforeValidator(lambda x: x.split(",") if isinstance(x, str) else x),
]


class Denoising(Planner):
    acting_fields: ClassVar[tuple[str, ...]] = (
        *("sampler", "sampling_steps", "temperature", "warm_start", "replan_every", "guidance"),
    )

    plan_rows: Annotated[int, Field(ge=2)] = 9
    """States in a plan, the present one included."""
    plan_span: PositiveInt | None = None
    """Steps from its first row to its last. If more than the rows, a plan is fine at first and
    gets coarser. By default each row is one step."""
    denoiser: Literal["mlp", "unet"] = "mlp"
    """One residual network over the flattened plan, or the temporal U-Net."""
    width: PositiveInt = 256
    """Of the network, or of the U-Net's first level."""
    layers: PositiveInt = 3
    """For mlp: its hidden layers."""
    multipliers: Multipliers = (1, 2, 4)
    """For unet: the width of each level, as a multiple of the first."""
    scaling: Literal["relative", "standard", "rank"] = "relative"
    """States as changes from the present, standardised, or as ranks from -1 to 1."""
    predicts: Literal["clean", "noise"] = "clean"
    """What the denoiser is trained to give."""
    schedule: Schedule = "cosine"
    """Of the noise levels."""
    noise_levels: PositiveInt = 100
    """In training."""
    average: Share = 0.0
    """Act with a moving average of the weights that keeps this share at each update."""
    batch_size: PositiveInt | None = 256
    """Plans in an update."""
    learning_rate: Positive = 3e-3
    """At its peak."""
    sampler: Sampler = "ddim"
    """How to go from one noise level to the next."""
    sampling_steps: PositiveInt = 5
    """Passes of the denoiser for one plan."""
    temperature: NonNegative = 0.25
    """A factor on all noise in sampling. Below 1, plans keep to what is likeliest."""
    warm_start: Share = 0.0
    """Start from the last plan, noised to this share of the levels. 0 starts from noise alone."""
    replan_every: PositiveInt = 1
    """Steps for which a plan is followed. Above 1 the actor runs in PyTorch and not in ONNX, so it
    pays only for a large denoiser."""

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        rows, halvings = self.plan_rows, len(self.multipliers) - 1
        if self.denoiser == "unet" and (rows % 2**halvings or self.width % GROUPS):
            raise SeqrlError(
                f"This U-Net needs plan_rows ({rows}) to be a multiple of {2**halvings}, and width "
                f"({self.width}) of {GROUPS}."
            )
        span = self.plan_span or rows - 1
        if span < rows - 1 or self.offsets()[-1] != span:
            raise SeqrlError(
                f"{rows} rows cannot span {span} steps. Change plan_rows or plan_span."
            )
        if self.sampling_steps > (levels := self.warm_level or self.noise_levels):
            raise SeqrlError(f"sampling_steps cannot exceed the {levels} levels that it descends.")
        if self.replan_every >= rows or self.offsets()[self.replan_every] != self.replan_every:
            raise SeqrlError(
                f"replan_every is {self.replan_every}, but a plan has a row for the steps "
                f"{self.offsets().tolist()} only. Replan more often, or raise plan_rows."
            )
        return self

    @property
    def warm_level(self) -> int:
        return int(np.ceil(self.warm_start * self.noise_levels))

    def offsets(self) -> np.ndarray:
        """[H] The step of each row. The first two are always 0 and 1."""
        rows = np.arange(self.plan_rows)
        extra = (self.plan_span or rows[-1]) - rows[-1]
        return rows + (extra * ((rows - 1).clip(min=0) / max(1, rows[-1] - 1)) ** 2.5).astype(int)

    def build_network(
        self, size: int, given: int, scalar: bool = False
    ) -> FlatNetwork | TemporalUnet:
        shape, given = (self.plan_rows, size), LEVEL_FEATURES + given
        if self.plan_rows * size > MOST_NUMBERS:
            raise SeqrlError(
                f"A plan would hold {self.plan_rows * size:,} numbers, and the limit is "
                f"{MOST_NUMBERS:,}. Lower plan_rows, or use slimdt."
            )
        if self.denoiser == "unet":
            return TemporalUnet(shape, given, [self.width * x for x in self.multipliers], scalar)
        width, layers = (self.width // 2 or 1, 2) if scalar else (self.width, self.layers)
        return FlatNetwork(shape, given, width, layers, scalar)
