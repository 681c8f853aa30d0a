"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from seqrl.errors import SeqrlError
from seqrl.methods.contract import Trainable
from seqrl.nn.precision import fast_dtype
from seqrl.shards import mean_of, place
from seqrl.training import processes
from seqrl.training.budget import Budget
from seqrl.training.hardware import Replayed

REPORT_EVERY = 50  # updates, or each second; only then does the host wait for a GPU

Metrics = dict[str, float]


class Stage(NamedTuple):
    """What trains while the share of the budget that is spent runs from `start` to `end`."""

    part: Trainable
    start: float = 0.0
    end: float = 1.0
    updates: range | None = None
    """It ends with the last of these, if the budget has not ended it before."""

    def spent(self, budget: Budget, steps: float, seconds: float, setup: float) -> float:
        spent = budget.spent(steps, seconds, setup)
        if not self.updates:
            return spent
        left = (self.updates.stop - steps) / len(self.updates)
        return max(spent, self.end - left * (self.end - self.start))


class Trainer:
    """Updates a prepared model, whatever its method. `helpers` train in stages of their own."""

    def __init__(
        self,
        model: Trainable,
        device: torch.device,
        float32: bool = False,
        helpers: Mapping[str, Trainable] | None = None,
    ) -> None:
        self.model, self.device, self.helpers = model.train(), device, helpers or {}
        self._phases_of = {part: part.phases() for part in (model, *self.helpers.values())}
        self.phases = [phase for own in self._phases_of.values() for phase in own]
        self.dtype = torch.float32 if float32 else fast_dtype(device)
        self.steps = 0
        self.seconds = self.setup = 0.0  # in all, and before the first update
        self.extras: dict[str, Tensor] = {}  # whatever else a checkpoint must bring back
        self.dropped_critic = False  # whether it resumed without the one in its checkpoint
        self._peaks = {id(x): float(x["lr"]) for phase in self.phases for x in phase.groups}
        self._paused = 0.0
        self._enter(model)

    def _enter(self, part: Trainable) -> None:
        self._part, self._sums = part, dict[str, Tensor]()
        self._losses = [(x, processes.synchronised(x)) for x in self._phases_of[part]]
        replay = self.device.type == "cuda" and part.capturable and place()[1] == 1
        self._replayed = Replayed() if replay else None

    @property
    def model_has_learned(self) -> bool:
        """Not while only helpers have trained."""
        return not self.helpers or any(x.state for x in self.phases[0].optimizers)

    def clock(self) -> float:
        """Seconds from some fixed moment, not counting pauses."""
        return time.perf_counter() - self._paused

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What happens within takes none of the run's time, and none of its random numbers."""
        stopped = self.clock()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            yield
        self._paused += self.clock() - stopped

    def run(
        self,
        budget: Budget,
        report: Callable[[float, Metrics], None],
        every: int | None = None,
        stage: Stage | None = None,
    ) -> None:
        """Train until the budget or the `stage` ends, reporting the share spent and the metrics.

        There is also a report at each multiple of `every` updates.
        """
        part, start, end, _ = stage = stage or Stage(self.model)
        if part is not self._part:
            self._enter(part)
        self.setup, self.seconds = map(processes.agreed, (self.setup, self.seconds))
        began, reported_at, reported = self.clock() - self.seconds, self.seconds, self.steps
        spent = stage.spent(budget, self.steps, self.seconds, self.setup)
        while spent < end:
            # The middle of the update, so that neither the first nor the last has a rate of zero.
            middle = stage.spent(budget, self.steps + 0.5, self.seconds, self.setup)
            self.update(min(1, max(0, middle - start) / (end - start)))
            self.seconds = processes.agreed(self.clock() - began)
            spent = stage.spent(budget, self.steps, self.seconds, self.setup)
            due = any(self.steps % x == 0 for x in (REPORT_EVERY, every) if x)
            if due or self.seconds > reported_at + 1 or spent >= end:
                report(min(spent, 1), self.metrics(self.steps - reported))
                reported_at, reported = self.seconds, self.steps

    def update(self, spent: float) -> None:
        for phase, _ in self._losses:
            for group in phase.groups:
                rate = self._peaks[id(group)] * phase.schedule(spent)
                if isinstance(group["lr"], Tensor):
                    group["lr"].fill_(rate)
                else:
                    group["lr"] = rate
        if self._replayed:
            self._replayed(self._run_phases)
        else:
            self._run_phases()
        self.steps += 1

    def _run_phases(self) -> None:
        batch = self._part.sample()
        for index, (phase, loss_of) in enumerate(self._losses):
            mixed = self.dtype != torch.float32
            with torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False):
                loss, metrics = loss_of(batch)
            for parameter in phase.parameters:
                parameter.grad = None
            loss.backward()
            if phase.max_gradient_norm:
                torch.nn.utils.clip_grad_norm_(
                    phase.parameters, phase.max_gradient_norm, foreach=True
                )
            for optimizer in phase.optimizers:
                optimizer.step()
            with torch.no_grad():
                phase.after_step()
                for name, value in {f"loss_{index}" if index else "loss": loss, **metrics}.items():
                    if name not in self._sums:
                        self._sums[name] = torch.zeros((), device=self.device)
                    self._sums[name] += value

    def metrics(self, count: int) -> Metrics:
        """Means over the last `count` updates. Nothing is reported or saved past a divergence."""
        means = {name: float(mean_of(total)) / count for name, total in self._sums.items()}
        for total in self._sums.values():
            total.zero_()
        size = torch.nn.utils.get_total_norm(self._part.parameters(), foreach=True).item()
        if not all(map(math.isfinite, (size, *means.values()))):
            raise SeqrlError(
                f"Training diverged: the loss stopped being finite by step {self.steps}, so no "
                "policy was saved. Lower learning_rate, or set max_gradient_norm."
            )
        return means
