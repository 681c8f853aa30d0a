"""Training in stages, which improves on a log as far as its evidence carries.

    judge → imitation → coach → pull through the coach → pull from logged steps → choice

The judge and the coach are two world models. Policies train in the coach and are compared in the
judge. Where the judge cannot follow the task, there is no coach and the critic must vouch for
itself. A stage is a span of the budget, so a run resumes in whichever one it had reached.
"""

import copy
from functools import cached_property

import torch

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import fold_rows
from seqrl.data.task import Task
from seqrl.learning import choice
from seqrl.learning.choice import Candidate, Choice
from seqrl.learning.job import STAGES, Job, Report
from seqrl.learning.stages import (
    IMITATION,
    JUDGING,
    WITH_A_MODEL,
    WITHOUT_A_MODEL,
    Share,
    why_no_critic_alone,
)
from seqrl.methods import recipe
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.contract import Method, Trainable
from seqrl.methods.value.critic import Critic
from seqrl.methods.value.from_log import FromLog
from seqrl.methods.value.from_model import FromModel
from seqrl.methods.value.improver import Improver
from seqrl.methods.world.dynamics import WorldModel
from seqrl.methods.world.logbook import (
    Logbook,
    obstacle,
)
from seqrl.nn.injectors import Pull
from seqrl.ope.arena import Arena, Finding
from seqrl.ope.judge import CPU, FOLD, Judge
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request
from seqrl.training.loop import Metrics, Stage, Trainer

FULL_SECONDS = 100  # with less, the comparison is shorter too
COACHES, COACH_FOLD = 3, 5
CHECKED_ROWS = 10_000


class Course:
    """`model` is prepared, and only imitates. `asked` has the user's own critic settings."""

    def __init__(
        self, asked: Method, method: Method, model: Trainable, task: Task, data: Dataset, job: Job
    ) -> None:
        assert isinstance(asked, ReturnConditioned) and isinstance(method, ReturnConditioned)
        assert isinstance(model, ConditionedModel)
        self.method, self.model, self.task, self.job = method, model, task, job
        self.must_improve, self.source = bool(asked.critic), asked.critic_source
        self.asked = {"critic": asked.critic, "critic_source": asked.critic_source}
        self.effort = min(1, (job.seconds or FULL_SECONDS) / FULL_SECONDS)
        self.kept: Candidate | None = None
        """Until the choice is made, the run's policy is the one that imitates."""
        self.sources: list[str] = []
        """Those that the judge's finding leaves to be tried."""
        self.most = recipe.most_updates(data, method.chosen("updates"))
        self.cannot_vouch = why_no_critic_alone(model, data)
        self.no_model, device = obstacle(data), model.sampler.device
        self.helpers: dict[str, Trainable] = {}
        self.improvers: dict[str, Improver] = {}
        self.judge: Judge | None = None
        log = None if self.no_model else Logbook(data, device, task.observations)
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

    def start_from(self, parent: Policy) -> None:
        """In fine-tuning, the parent's pull is where its own source begins."""
        improver = self.improvers.get(parent.config.settings.get("critic_source") or "")
        if improver and (pull := getattr(parent.model, "pull", None)):
            improver.pull.block.load_state_dict(pull.block.state_dict())

    def run(self, trainer: Trainer, report: Report) -> None:
        self.trainer, self.report = trainer, report
        self.began, start, first = trainer.clock() - trainer.seconds, 0.0, 0
        plan = WITHOUT_A_MODEL if self.no_model else WITH_A_MODEL
        if self.job.seconds and trainer.setup > self.job.seconds / 2:
            plan, self.no_model = IMITATION, "Preparing the data took most of the time."
        elif self.judge:
            self._train("judge", Stage(self.judge, 0.0, JUDGING.of(self.job)), last=False)
            plan, start, first = self._plan_after_judging()
        if plan is WITHOUT_A_MODEL and self.cannot_vouch and not self.must_improve:
            plan, self.no_model = IMITATION, f"{self.no_model} {self.cannot_vouch}"

        parts = {"imitation": self.model, **self.helpers}
        names = [name for name in plan if name in parts]
        self.sources = [name for name in names if name in self.improvers]
        shares = {name: x.of(self.job) for name, x in plan.items() if name in (*names, "choice")}
        left = sum(shares.values())
        unit = (1 - start) / left
        for name in names:
            left -= shares[name]
            end = 1 - left * unit if left > 0 else 1.0
            enough = (
                range(first, first + self.most) if plan is IMITATION and self.job.seconds else None
            )
            self._train(name, Stage(parts[name], start, end, enough), last=name == names[-1])
            start = end
        self.kept = self.choice.kept

    def _plan_after_judging(self) -> tuple[dict[str, Share], float, int]:
        """The stages that are left, and the share of the budget and the update where they begin."""
        trainer, job = self.trainer, self.job
        if "finding" not in trainer.extras:
            with torch.random.fork_rng([]):
                found = self.arena.finding
            spent = job.spent(trainer.steps, trainer.clock() - self.began, trainer.setup)
            if job.seconds and spent > 0.5:  # better late than with a policy that is not trained
                self.began, spent = self.began + (spent - 0.5) * (job.seconds - trainer.setup), 0.5
            trainer.extras["finding"] = torch.tensor(
                [found.value, spent, trainer.steps], dtype=torch.float64
            )
        index, spent, steps = trainer.extras["finding"].tolist()
        finding = Finding(int(index))
        self.no_model = None if finding is Finding.FOLLOWS else finding.sentence
        if finding is Finding.CONFOUNDED and not self.must_improve:
            return IMITATION, spent, int(steps)  # a critic would be misled just as a model is
        return WITHOUT_A_MODEL if self.no_model else WITH_A_MODEL, spent, int(steps)

    def _train(self, name: str, stage: Stage, last: bool) -> None:
        trainer = self.trainer

        def report(spent: float, metrics: Metrics) -> None:
            if last and spent >= stage.end:  # the last report is of the policy that is kept
                self.kept = self.choice.kept
                spent, trainer.seconds = 1.0, trainer.clock() - self.began
            self.report(spent, metrics | {"stage": [*STAGES].index(name)})

        trainer.seconds = trainer.clock() - self.began
        trainer.run(self.job, report, self.job.evaluate_every, stage)
        stage.part.finish()

    @cached_property
    def arena(self) -> Arena:
        assert self.judge
        return Arena(self.judge, self.task.horizon, self.job.seed, self.effort)

    @cached_property
    def choice(self) -> Choice:
        if not self.sources:
            return choice.imitating(str(self.no_model))
        if self.must_improve and self.source == "model":
            return Choice(kept := Candidate("model", 1.0), f"{kept}, as asked.", [])
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.job.seed)
            if self.no_model:
                learner = self.improvers["log"]
                assert isinstance(learner, FromLog)
                rows = self.held_out[:: -(-len(self.held_out) // CHECKED_ROWS)]
                return choice.by_critic(learner.support(rows), self.no_model, self.must_improve)
            candidates = choice.candidates_from(self.sources)
            policies = (self.policy(x).with_runtime("torch") for x in (None, *candidates))
            players = [(policy, Request()) for policy in policies]
            found = self.arena.compare(self.arena.play(players))
        return choice.by_comparison(found, candidates, self.arena.span, self.must_improve)

    def assembled(self, candidate: Candidate | None) -> tuple[Method, Trainable]:
        """The settings and the model of a candidate. It shares its weights with the others."""
        if candidate is None:
            return self.method, self.model
        improver, model = self.improvers[candidate.source], copy.copy(self.model)
        model._modules = dict(model._modules)
        model.pull, model.critic = copy.deepcopy(improver.pull), improver.critic
        model.pull.reach.fill_(candidate.reach)
        return self.method.replace(critic=True, critic_source=candidate.source), model

    def policy(self, candidate: Candidate | None) -> Policy:
        method, model = self.assembled(candidate)
        return Policy.of(method, [self.task], model, {})
