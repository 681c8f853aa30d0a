"""Training in stages, which improves on a log as far as its evidence carries.

    judge → imitation → coach → pull through the coach → pull from logged steps → choice

The judge and the coach are two world models. Policies train in the coach and are compared in the
judge. Where the judge cannot follow the task, there is no coach and the critic must vouch for
itself. A stage is a span of the budget, and each decision follows from weights that no later stage
changes, so a checkpoint needs nothing else to resume from.
"""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import fold_rows
from seqrl.data.predictability import fixed_actions
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.learning import choice
from seqrl.learning.choice import Candidate, Choice
from seqrl.learning.job import Job, Report
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.contract import Method, Trainable
from seqrl.methods.value.critic import Critic
from seqrl.methods.value.from_log import FromLog
from seqrl.methods.value.from_model import FromModel
from seqrl.methods.value.improver import Improver
from seqrl.methods.world.dynamics import WorldModel
from seqrl.methods.world.logbook import Logbook, obstacle, too_short
from seqrl.nn.injectors import Pull
from seqrl.ope.comparison import compare, why_not_followed
from seqrl.ope.judge import CPU, FOLD, Judge
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request
from seqrl.training import processes
from seqrl.training.loop import Metrics, Stage, Trainer

FEWEST_UPDATES, FEWEST_SECONDS = 2000, 20  # with less, imitation needs all of it
FULL_SECONDS = 100  # with less, the comparison is shorter too
EXTRA_UPDATES = 1500  # in the default budget, beside those that imitation alone would make
COACHES, COACH_FOLD = 3, 5
CHECKED_ROWS = 10_000
STAGES = "imitation", "judge", "coach", "model", "log"  # a row of metrics has the index of its own


class Share(NamedTuple):
    """Of either kind of budget, since an update of one stage takes far longer than another's."""

    seconds: float
    steps: float


JUDGING = Share(0.11, 0.2)
# The other stages divide what is left in these proportions.
WITH_A_MODEL = {
    "imitation": Share(20, 42),
    "coach": Share(15, 28),
    "model": Share(45, 12),
    "log": Share(14, 18),
    "choice": Share(6, 0),
}
WITHOUT_A_MODEL = {"imitation": Share(53, 62), "log": Share(46, 38), "choice": Share(1, 0)}


def why_no_course(asked: Method, datasets: list[Dataset], job: Job) -> str | None:
    """None if `asked` is to be trained in stages. If not, why, or "" where that needs no saying."""
    if not isinstance(asked, ReturnConditioned) or not asked.may_improve:
        return ""
    asked.check_critic()
    if asked.critic and asked.critic_source == "log":  # the critic then learns beside the policy
        return ""
    (data, *others), steps = datasets, job.steps or (None if job.seconds else asked.updates)
    alone = not others and processes.count() == 1
    if asked.critic_source == "model":
        many = None if alone else "That takes one dataset and one process."
        if reason := obstacle(data) or many:
            raise SeqrlError(f"The policy cannot be improved through a model. {reason}")
        if asked.critic:
            return None
    if not alone:
        return "To choose an improvement, training needs one dataset and one process."
    if (steps or FEWEST_UPDATES) < FEWEST_UPDATES or (
        job.seconds or FEWEST_SECONDS
    ) < FEWEST_SECONDS:
        return f"Trying more takes {FEWEST_UPDATES:,} updates or {FEWEST_SECONDS} seconds."
    if reason := too_short(data):
        return reason
    if not asked.critic and (fixed := fixed_actions(data)):
        return (
            f"In it, {', '.join(fixed[:5])} always follows from the observation, so it never shows "
            "what other choices would earn."
        )
    return None


class Course:
    """`model` is prepared, and only imitates. `asked` has the user's own critic settings."""

    def __init__(
        self,
        asked: Method,
        method: Method,
        model: Trainable,
        task: Task,
        data: Dataset,
        job: Job,
    ) -> None:
        assert isinstance(asked, ReturnConditioned) and isinstance(method, ReturnConditioned)
        assert isinstance(model, ConditionedModel)
        self.method, self.model, self.task, self.job = method, model, task, job
        self.must_improve, self.source = bool(asked.critic), asked.critic_source
        self.asked = {"critic": asked.critic, "critic_source": asked.critic_source}
        self.helpers: dict[str, Trainable] = {}
        self.improvers: dict[str, Improver] = {}
        self.judge: Judge | None = None
        self.no_model, device = obstacle(data), model.sampler.device
        log = None if self.no_model else Logbook(data, device, task.observations)
        if log and not self.source and log.exogenous.all() and data.typical_length > 1:
            self.no_model, log = "No observation shows an effect of the actions.", None
        if log and not (self.must_improve and self.source):
            own = log if device == CPU else Logbook(data, CPU, task.observations)
            self.helpers["judge"] = self.judge = Judge(own)
        if log and self.source != "log":
            self.helpers["coach"] = coach = WorldModel(log, COACHES, COACH_FOLD).to(device)
            self.improvers["model"] = FromModel(model, *self._parts(data), coach)
        if self.source != "model":
            self.held_out, rows = map(model.sampler.tensor, fold_rows(data, FOLD))
            self.improvers["log"] = FromLog(model, *self._parts(data), rows)
        self.helpers |= self.improvers

    def _parts(self, data: Dataset) -> tuple[Pull, Critic]:
        model = self.model
        pull, critic = self.method.build_critic(model)
        critic.to(model.sampler.device).prepare(
            data, model.sampler, model.states, model.input_noise
        )
        return pull.to(model.sampler.device), critic

    def run(self, trainer: Trainer, report: Report) -> None:
        began = trainer.clock() - trainer.seconds
        for name, stage, last in self._stages():

            def reporting(
                spent: float, metrics: Metrics, stage: Stage = stage, last: bool = last
            ) -> None:
                if last and spent >= stage.end:  # the last report is of the policy that is kept
                    self._decide()
                    spent, trainer.seconds = 1.0, trainer.clock() - began
                report(spent, metrics | {"stage": STAGES.index(name)})  # noqa: B023

            trainer.seconds = trainer.clock() - began
            trainer.run(self.job, reporting, self.job.evaluate_every, stage)
            stage.part.finish()
        self._decide()

    def _stages(self) -> Iterator[tuple[str, Stage, bool]]:
        """Each with its name, and whether it is the last. The judge has trained before the rest
        are laid out."""
        kind, start = int(not self.job.seconds), 0.0
        if self.judge:
            yield "judge", Stage(self.judge, 0.0, start := JUDGING[kind]), False
            with torch.random.fork_rng([]):
                self.no_model = why_not_followed(self.judge, self.task.horizon, self.job.seed)
        parts = {"imitation": self.model, **self.helpers}
        plan = WITHOUT_A_MODEL if self.no_model else WITH_A_MODEL
        if self.must_improve and self.source == "model":
            plan = {name: x for name, x in WITH_A_MODEL.items() if name != "choice"}
        shares = {name: x[kind] for name, x in plan.items() if name in parts or name == "choice"}
        self.sources, names = (
            [x for x in shares if x in self.improvers],
            [x for x in shares if x in parts],
        )
        left, unit = sum(shares.values()), (1 - start) / sum(shares.values())
        for name in names:
            left -= shares[name]
            yield name, Stage(parts[name], start, start := 1 - left * unit), name == names[-1]

    def _decide(self) -> None:
        with torch.random.fork_rng([]):
            self.kept = self.choice.kept

    kept: Candidate | None = None
    """Until the choice is made, the run's policy is the one that imitates."""

    @cached_property
    def choice(self) -> Choice:
        if self.must_improve and self.source == "model":
            return Choice(kept := Candidate("model", 1.0), f"{kept}, as asked.", [])
        if self.judge and not self.no_model:
            candidates, task = choice.candidates_from(self.sources), self.task
            players = [
                (self.policy(x).with_runtime("torch"), Request()) for x in (None, *candidates)
            ]
            effort = min(1, (self.job.seconds or FULL_SECONDS) / FULL_SECONDS)
            found = compare(self.judge, players, task.horizon, self.job.seed + 1, effort)
            unit = "a step" if task.continuing else "an episode"
            return choice.by_comparison(found, candidates, unit, self.must_improve)
        assert self.no_model
        if not isinstance(learner := self.improvers.get("log"), FromLog):
            return choice.imitating(self.no_model)
        torch.default_generator.manual_seed(self.job.seed)
        rows = self.held_out[:: -(-len(self.held_out) // CHECKED_ROWS)]
        return choice.by_critic(learner.support(rows), self.no_model, self.must_improve)

    def assembled(self, candidate: Candidate | None) -> tuple[Method, Trainable]:
        """The settings and the model of a candidate. It shares its weights with the others."""
        if candidate is None:
            return self.method, self.model
        improver, model = self.improvers[candidate.source], copy.copy(self.model)
        model._modules = dict(model._modules)
        model.pull, model.critic = improver.pull, improver.critic
        improver.pull.reach.fill_(candidate.reach)
        return self.method.replace(critic=True, critic_source=candidate.source), model

    def policy(self, candidate: Candidate | None) -> Policy:
        method, model = self.assembled(candidate)
        return Policy.of(method, [self.task], model, {})
