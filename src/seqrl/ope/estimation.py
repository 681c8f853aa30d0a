"""Judging a policy from logs alone."""

import os
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import NonNegativeInt
from safetensors import SafetensorError

from seqrl.data.dataset import Dataset
from seqrl.data.rereading import Log
from seqrl.data.storage import cache_folder
from seqrl.data.task import logged_outcomes
from seqrl.errors import SeqrlError
from seqrl.files import write_atomically
from seqrl.methods.world.logbook import Logbook, obstacle, without_variety
from seqrl.ope.diagnostics import CONFOUNDING, ModelDiagnostics
from seqrl.ope.fidelity import Fidelity, fidelity
from seqrl.ope.judge import CPU, Judge
from seqrl.ope.model_returns import model_returns
from seqrl.policy.commands import target_of
from seqrl.policy.policy import Policy, as_policy
from seqrl.policy.prompting import closest_task
from seqrl.policy.request import Request
from seqrl.policy.weights import load_weights, save_weights
from seqrl.records import Record, keywords_of
from seqrl.training.budget import Budget
from seqrl.training.hardware import training_on
from seqrl.training.loop import Trainer
from seqrl.training.progress import progress_bar
from seqrl.version import __version__, versions

EXPLAINED = 0.25  # the least share of the variance in returns that the model must account for
NEGLIGIBLE = 0.1  # a distance between actions that counts as none
EARLY = 0.8  # of the length of a good episode
UNDERFIT = 1.1  # times a linear fit's error, past which a policy has not learned the logged actions


class Estimate(Fidelity):
    """For a task that never ends, every return is a reward per step."""

    estimated_return: float | None
    interval: tuple[float, float] | None
    """It is a 90% interval."""
    reason: str | None
    """It says why there is no estimate, if there is none."""
    logged_return: float | None
    """It is the mean in the data."""
    logged_range: tuple[float, float] | None
    per_step: bool
    horizon: int
    target: float | None
    default_request: bool
    """It is true if the policy was left to choose its own target."""
    data: str
    task: str
    seed: int
    versions: dict[str, str]


class Unsupported(Exception):
    """The data cannot support an estimate."""


class Estimator(Record):
    """It learns a model of `data` on first use. Keep one to judge several policies of a task."""

    data: Any
    """It is a dataset, or a path or a data frame that is read as each policy's own data was."""
    seed: NonNegativeInt = 0
    progress: bool | None = None
    cache: bool = True
    """Keep the model in the cache folder, for the next estimate from the same data and seed."""
    budget: Budget | None = None

    @cached_property
    def log(self) -> Log:
        return Log.of(self.data)

    @cached_property
    def ensembles(self) -> dict[str, tuple[Judge, ModelDiagnostics]]:
        """They are kept by the fingerprint of the data, as a policy reads it and lays it out."""
        return {}

    def ensemble(self, data: Dataset, off_policy: bool = True) -> tuple[Judge, ModelDiagnostics]:
        """Raise `Unsupported` if the data cannot judge a policy, which `off_policy` says acts
        unlike the log."""
        _check_data(data, off_policy)
        if (key := data.fingerprint) not in self.ensembles:
            self.ensembles[key] = (
                (learned := self.learned(data)),
                ModelDiagnostics.of(learned.world),
            )
        ensemble, diagnostics = self.ensembles[key]
        if (explained := diagnostics.explained) < EXPLAINED:
            raise Unsupported(
                f"The logged observations and actions explain only {max(explained, 0):.0%} of the "
                "differences between returns. Log whatever else the rewards depend on."
            )
        if diagnostics.confounded:
            raise Unsupported(CONFOUNDING)
        return ensemble, diagnostics

    def learned(self, data: Dataset) -> Judge:
        with training_on(CPU, self.seed):
            ensemble, kept = Judge(Logbook(data, CPU)), None
            with suppress(OSError, SeqrlError, SafetensorError):  # it is only a cache
                if self.cache and not self.budget:
                    name = f"{data.fingerprint}-{self.seed}-{__version__}"
                    kept = cache_folder() / "models" / name
                    load_weights(ensemble, kept.read_bytes())
                    return ensemble
            with progress_bar(self.progress) as show:
                budget = self.budget or Budget(steps=ensemble.usual_updates)
                about = "learning a model of the task"
                Trainer(ensemble, CPU).run(budget, lambda spent, _: show(spent, about))
            ensemble.finish()
        with suppress(OSError):
            if kept:
                kept.parent.mkdir(exist_ok=True)
                write_atomically({kept: save_weights(ensemble)})
        return ensemble

    def estimate(self, policy: Policy, **keywords: Any) -> Estimate:
        policy, data = closest_task(policy, self.log)
        task, accepted, request = policy.task, policy.accepts, Request(**keywords)
        commands, horizon = policy.commands(request), task.deadline(request.horizon or task.horizon)
        measured = fidelity(policy, data, request)
        outcomes = logged_outcomes(data.replace(horizon=horizon))
        value = interval = reason = None
        try:
            if "goal" in accepted and "goal" not in commands and "targeted" not in accepted:
                raise Unsupported("The return depends on the goal. Give one with --goal (goal=).")
            value, interval = self._judge(policy, data, request, measured, outcomes)
        except Unsupported as error:
            reason = str(error)
        automatic = task.continuing and commands.get("automatic")
        return Estimate(
            **dict(measured),
            estimated_return=value,
            interval=interval,
            reason=reason,
            logged_return=outcomes.mean() if len(outcomes) else None,
            logged_range=(outcomes.min(), outcomes.max()) if len(outcomes) else None,
            per_step=task.continuing,
            horizon=horizon,
            default_request=request.is_default,
            target=None if automatic else target_of(commands, task.target_name),
            data=data.source,
            task=task.name,
            seed=self.seed,
            versions=versions(),
        )

    def _judge(
        self,
        policy: Policy,
        data: Dataset,
        request: Request,
        measured: Fidelity,
        outcomes: np.ndarray,
    ) -> tuple[float, tuple[float, float]]:
        ensemble, diagnostics = self.ensemble(data, off_policy=measured.deviation > NEGLIGIBLE)
        played = model_returns(ensemble, policy, request, self.seed)
        width = np.ptp(outcomes)
        value, (low, high) = float(played.expected.mean()), played.bounds(width)
        errors = measured.action_errors[-1]
        # Where all logged returns are alike, the rewards give the scale instead.
        steady = ensemble.log.reward_spread * (1 if data.continuing else data.typical_length)
        if errors.policy > max(NEGLIGIBLE, UNDERFIT * errors.linear_fit):
            # Shown actions unlike any logged, a model tends to carry on as the log did.
            worst = min(value, float(outcomes.min()))
            value, low = (value + worst) / 2, min(low, worst - (high - value))
            cause, widest = "The policy has not learned the logged actions", width / 2
        else:
            cause, widest = "Models of this data disagree about the policy", width
        if (share := played.ood_share.mean()) > 0.5:
            raise Unsupported(
                f"The policy spends {share:.0%} of its time beyond what the data shows. Train it "
                "for longer, ask for a target within the data's range, or log more."
            )
        if diagnostics.rough and played.lengths.mean() < EARLY * _good_length(data, request):
            raise Unsupported(
                "The policy fails early in the models of this data, but they are too rough to tell "
                "whether it really would. Log more, above all of near failures."
            )
        if high - low > max(widest, NEGLIGIBLE * steady):
            raise Unsupported(
                f"{cause}: its return could be anywhere from {low:.4g} to {high:.4g}. "
                "Train for longer, or log more."
            )
        return value, (low, high)


@keywords_of(Request)
def estimate(
    policy: Policy | str | os.PathLike[str],
    data: Any,
    *,
    seed: int = 0,
    task: str | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Estimate:
    """Check a policy's actions against a log, and estimate its return, with no simulator.

    Args:
        policy: This is a policy, or the folder of one.
        data: This is a log of its task, or an `Estimator(data=...)`, which learns its model only
            once. A path or a data frame is read as the policy's own data was.
        seed: It seeds the model and the episodes in it. An `Estimator` has its own.
        task: Of several tasks, this one is judged. By default it is the one that `data` shows.
        progress: Progress is shown on stderr. By default that happens only on a terminal.
    """
    policy = as_policy(policy).for_task(task)
    if not isinstance(data, Estimator):
        data = Estimator(data=data, seed=seed, progress=progress)
    return data.estimate(policy, **keywords)


def _good_length(data: Dataset, request: Request) -> float:
    """Return how long the best tenth of the episodes lasted, or 0 if ending is no failure."""
    if data.continuing or data.returns is None or not data.terminated.any():
        return 0.0
    lengths = data.lengths[data.returns >= np.quantile(data.returns, 0.9)]
    if lengths.mean() < data.lengths.mean():
        return 0.0
    return float(np.minimum(lengths, request.horizon or data.time_limit).mean())


def _check_data(data: Dataset, off_policy: bool) -> None:
    if reason := obstacle(data) or (off_policy and without_variety(data)):
        raise Unsupported(reason)
