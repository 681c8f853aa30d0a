"""Judging a policy from logs alone."""

import os
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt
from safetensors import SafetensorError

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import piece_outcomes, pieces
from seqrl.data.rereading import Log
from seqrl.data.storage import cache_folder
from seqrl.data.task import logged_outcomes
from seqrl.errors import SeqrlError
from seqrl.files import write_atomically
from seqrl.methods.world.logbook import Logbook
from seqrl.ope import advice
from seqrl.ope.arena import Arena
from seqrl.ope.comparison import NORMAL, Gain
from seqrl.ope.fidelity import Fidelity, fidelity
from seqrl.ope.illustration import Illustration
from seqrl.ope.importance import SecondOpinion
from seqrl.ope.judge import CPU, Judge, learned_judge
from seqrl.ope.verdict import Evidence, weigh
from seqrl.policy.commands import target_of
from seqrl.policy.policy import Policy, as_policy
from seqrl.policy.prompting import closest_task
from seqrl.policy.request import Request
from seqrl.policy.weights import load_weights, save_weights
from seqrl.records import Record, keywords_of
from seqrl.training.budget import Budget
from seqrl.training.hardware import training_on
from seqrl.version import __version__, versions

FOLD = 7  # the models that train and choose policies hold out others
NO_GOAL = "The return depends on the goal. Give one with --goal (goal=)."


class Estimate(Fidelity):
    """For a task that never ends, every return is a reward per step. Intervals are 90%."""

    verdict: Literal["better", "worse", "unclear"]
    gain: float | None
    """It is the policy's return less the logging controller's."""
    gain_interval: tuple[float, float] | None
    estimated_return: float | None
    """It is the logged return plus the gain."""
    interval: tuple[float, float] | None
    reason: str | None
    """It says why there is no estimate, if there is none."""
    assumption: str | None
    """It says what the estimate rests on."""
    advice: str | None
    """After "better" it names a trial that would confirm that, and after "unclear" what to log."""
    trial_steps: int | None
    """That trial takes this many steps."""
    second_opinion: SecondOpinion | None
    illustration: Illustration | None
    logged_return: float | None
    """It is the mean in the data."""
    logged_range: tuple[float, float] | None
    per_step: bool
    horizon: int
    target: float | None
    default_request: bool
    """It is true if the policy was left to choose its own target."""
    pull: float | None
    """It is None for a policy that only imitates."""
    data: str
    task: str
    seed: int
    versions: dict[str, str]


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
    def _judges(self) -> dict[str, Judge]:
        """They are kept by the fingerprint of the data, as a policy reads it and lays it out."""
        return {}

    @cached_property
    def _arenas(self) -> dict[tuple[str, int], Arena]:
        return {}

    @property
    def _own_seed(self) -> int:
        """Not `seed` itself, with which a run may have learned the models that chose its policy."""
        return int(np.random.SeedSequence([self.seed, FOLD]).generate_state(1)[0])

    def arena(self, data: Dataset, horizon: int) -> Arena:
        if (key := data.fingerprint) not in self._judges:
            self._judges[key] = self._learned(data)
        if (key, horizon) not in self._arenas:
            arena = Arena(self._judges[key], horizon, self._own_seed, longest=None)
            self._arenas[key, horizon] = arena
        return self._arenas[key, horizon]

    def _learned(self, data: Dataset) -> Judge:
        kept, fold = None, min(FOLD, len(pieces(data)[0]) - 1)
        with suppress(OSError, SeqrlError, SafetensorError):  # it is only a cache
            if self.cache and not self.budget:
                kept = cache_folder() / "models" / f"{data.fingerprint}-{self.seed}-{__version__}"
                weights = kept.read_bytes()
                load_weights(judge := Judge(Logbook(data, CPU), fold), weights)
                return judge
        judge = learned_judge(data, self._own_seed, self.progress, self.budget, fold)
        with suppress(OSError):
            if kept:
                kept.parent.mkdir(exist_ok=True)
                write_atomically({kept: save_weights(judge)})
        return judge

    def estimate(self, policy: Policy, **keywords: Any) -> Estimate:
        policy, data = closest_task(policy, self.log)
        task, accepted, request = policy.task, policy.accepts, Request(**keywords)
        commands, horizon = policy.commands(request), task.deadline(request.horizon or task.horizon)
        measured = fidelity(policy, data, request)
        outcomes = logged_outcomes(data.replace(horizon=horizon))
        found = Evidence(reason=NO_GOAL)
        if "goal" not in accepted or "goal" in commands or "targeted" in accepted:
            with training_on(CPU, self._own_seed):
                arena = partial(self.arena, data, horizon)
                found = weigh(policy, request, data, horizon, measured.deviation, arena)
        automatic, settings = task.continuing and commands.get("automatic"), policy.config.settings
        return Estimate(
            **dict(measured),
            **_conclusions(found, data, horizon, outcomes),
            logged_return=outcomes.mean() if len(outcomes) else None,
            logged_range=(outcomes.min(), outcomes.max()) if len(outcomes) else None,
            per_step=task.continuing,
            horizon=horizon,
            default_request=request.is_default,
            target=None if automatic else target_of(commands, task.target_name),
            pull=settings["critic_pull"] if settings.get("critic") and request.is_default else None,
            data=data.source,
            task=task.name,
            seed=self.seed,
            versions=versions(),
        )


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
    """Check a policy's actions against a log, and say whether it beats the logging controller.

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


def _conclusions(
    found: Evidence, data: Dataset, horizon: int, outcomes: np.ndarray
) -> dict[str, Any]:
    """The fields of an `Estimate` that follow from the evidence."""
    numbers = "gain", "gain_interval", "estimated_return", "interval", "trial_steps"
    fields = found._asdict() | dict.fromkeys(numbers) | {"verdict": "unclear"}
    del fields["borne_out"]
    if found.gain is None:
        return fields
    logged, (least, most) = outcomes.mean(), _possible_returns(data, horizon)
    gain = Gain(*np.clip(found.gain, min(0, least - logged), max(0, most - logged)))
    rounding = 1e-6 * abs(logged)
    each = piece_outcomes(data, horizon)
    luck = NORMAL * each.std() / len(each) ** 0.5  # the log's own mean is only a sample
    margins = np.hypot(np.subtract(gain[1:], gain.mean), luck) * [-1, 1]
    fields |= {"gain": gain.mean, "gain_interval": gain[1:], "estimated_return": logged + gain.mean}
    fields["interval"] = tuple(np.clip(logged + gain.mean + margins, least, most))
    if gain.low > rounding:
        steps, words = advice.trial(data, horizon, gain.mean * found.borne_out)
        fields |= {"verdict": "better", "trial_steps": steps, "advice": words}
    elif gain.high < -rounding:
        fields |= {"verdict": "worse", "advice": None}
    return fields


def _possible_returns(data: Dataset, horizon: int) -> tuple[float, float]:
    """No step earns more than the best logged one. Only a cost can be worse than the worst."""
    assert data.rewards is not None
    least, most = float(data.rewards.min()), float(data.rewards.max())
    at_the_end = not data.rewards[~data.terminations].any()  # so it is earned once
    longest = 1 if data.continuing or at_the_end else horizon
    shortest = 1 if data.continuing or data.terminated.any() else min(horizon, data.lengths.min())
    return -np.inf if least < 0 else least * shortest, max(most * shortest, most * longest)
