"""The settings that Diffuser and the Decision Diffuser share."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.methods.settings import Needs
from seqrl.nn.denoisers import GROUPS, FlatNetwork, TemporalUnet
from seqrl.nn.diffusion import Sampler, Schedule
from seqrl.records import NonNegative, Positive, Record, Share

LEVEL_FEATURES = 32
MOST_NUMBERS = 20_000  # in one plan
Multipliers = Annotated[
    tuple[PositiveInt, ...],
    Field(min_length=2),
    BeforeValidator(lambda x: x.split(",") if isinstance(x, str) else x),
]
ACTING = ("sampler", "sampling_steps", "temperature", "warm_start", "replan_every", "guidance")


class Denoising(Record):
    plan_rows: Annotated[int, Field(ge=2)] = 9
    """The planning horizon is the states in a plan, the present one included."""
    plan_span: PositiveInt | None = None
    """The plan's span is the steps from its first row to its last. If more than the rows, a plan is
    fine at first and gets coarser. By default each row is one step."""
    denoiser: Literal["mlp", "unet"] = "mlp"
    """The denoiser is one residual network over the flattened plan, or the temporal U-Net."""
    width: PositiveInt = 256
    """The width is that of the network, or of the U-Net's first level."""
    layers: PositiveInt = 3
    """The depth is the number of hidden layers in the mlp denoiser."""
    multipliers: Multipliers = (1, 2, 4)
    """Channel multipliers give the width of each U-Net level, as a multiple of the first."""
    scaling: Literal["relative", "standard", "rank"] = "relative"
    """Normalisation shows states as changes from the present, standardised, or as ranks in ±1."""
    predicts: Literal["clean", "noise"] = "clean"
    """The prediction target is what the denoiser is trained to give."""
    schedule: Schedule = "cosine"
    """The noise schedule spaces the noise levels."""
    noise_levels: PositiveInt = 100
    """Diffusion steps are the noise levels used in training."""
    average: Share = 0.0
    """The EMA decay is the share that averaged weights keep at each update. 0 turns it off."""
    batch_size: PositiveInt | None = 256
    """The batch size counts the plans in an update."""
    learning_rate: Positive = 3e-3
    """The learning rate has this value at its peak."""
    sampler: Sampler = "ddim"
    """The sampler steps from one noise level to the next."""
    sampling_steps: PositiveInt = 5
    """Sampling steps are the passes of the denoiser for one plan."""
    temperature: NonNegative = 0.25
    """The temperature scales all noise in sampling. Below 1, plans keep to what is likeliest."""
    warm_start: Share = 0.0
    """A warm start noises the last plan to this share of the levels. 0 starts from noise alone."""
    replan_every: PositiveInt = 1
    """The replanning interval is the steps for which a plan is followed. Above 1 the actor runs in
    PyTorch and not in ONNX, so it pays only for a large denoiser."""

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

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "layers", "the denoiser mlp", self.denoiser == "mlp"
        yield "multipliers", "the denoiser unet", self.denoiser == "unet"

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
