"""The models that policies are judged in, and that none is trained in."""

import math

import torch

from seqrl.methods.contract import Phase, Trainable
from seqrl.methods.helpers import helper_phase
from seqrl.methods.world.controller import ControllerClone
from seqrl.methods.world.dynamics import LEARNING_RATE, WEIGHT_DECAY, Batch, WorldModel
from seqrl.methods.world.logbook import Logbook

MEMBERS = 4
FOLD = 0
CPU = torch.device("cpu")  # where a judge always is, since its episodes are many small steps


class Judge(Trainable):
    def __init__(self, log: Logbook) -> None:
        super().__init__()
        self.log = log
        self.world, self.clone = WorldModel(log, MEMBERS, FOLD), ControllerClone(log)

    @property
    def usual_updates(self) -> int:
        return min(3000, round(8 * math.sqrt(self.log.data.steps)))

    def sample(self) -> Batch:
        return self.world.sample()

    def phases(self) -> list[Phase]:
        clone = helper_phase(self.clone.loss, {self.clone: LEARNING_RATE}, WEIGHT_DECAY)
        return [*self.world.phases(), clone]

    def finish(self) -> None:
        self.world.finish()
