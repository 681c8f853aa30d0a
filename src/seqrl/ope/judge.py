"""The models that policies are judged in, and that none is trained in."""

import math

import torch

from seqrl.data.dataset import Dataset
from seqrl.methods.contract import Phase, Trainable
from seqrl.methods.helpers import helper_phase
from seqrl.methods.world.controller import ControllerClone
from seqrl.methods.world.dynamics import LEARNING_RATE, Batch, WorldModel
from seqrl.methods.world.logbook import Logbook
from seqrl.training.budget import Budget
from seqrl.training.hardware import training_on
from seqrl.training.loop import Trainer
from seqrl.training.progress import progress_bar

MEMBERS = 4
FOLD = 0
CPU = torch.device("cpu")  # where a judge always is, since its episodes are many small steps


class Judge(Trainable):
    def __init__(self, log: Logbook, fold: int = FOLD) -> None:
        super().__init__()
        self.log = log
        self.world, self.clone = WorldModel(log, MEMBERS, fold), ControllerClone(log)

    @property
    def usual_updates(self) -> int:
        return min(3000, round(8 * math.sqrt(self.log.data.steps)))

    def sample(self) -> Batch:
        return self.world.sample()

    def phases(self) -> list[Phase]:
        clone = helper_phase(self.clone.loss, {self.clone: LEARNING_RATE}, self.world.weight_decay)
        return [*self.world.phases(), clone]

    def finish(self) -> None:
        self.world.finish()


def learned_judge(
    data: Dataset, seed: int, progress: bool | None, budget: Budget | None = None, fold: int = FOLD
) -> Judge:
    with training_on(CPU, seed), progress_bar(progress) as show:
        judge, about = Judge(Logbook(data, CPU), fold), "learning a model of the task"
        budget = budget or Budget(steps=judge.usual_updates)
        Trainer(judge, CPU).run(budget, lambda spent, _: show(spent, about))
        judge.finish()
    return judge
