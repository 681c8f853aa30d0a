"""The one collect-and-train loop: play episodes, relabel them with what they earned, train."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.data.widening import widened
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment
from seqrl.evaluation.rollouts import SEED_LIMIT, Rollouts, step_cap
from seqrl.learning.buffer import Buffer
from seqrl.learning.job import Job, Report
from seqrl.learning.older_runs import policy_that_stands
from seqrl.learning.transfer import inherit, keep_returns
from seqrl.learning.validation import Validation
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.contract import Model
from seqrl.policy.commands import commands_for
from seqrl.policy.graphs import TorchRuntime
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request
from seqrl.training.hardware import choose_device, training_on
from seqrl.training.loop import Trainer
from seqrl.training.processes import check_alone

STEPS_AN_UPDATE, FEWEST_UPDATES = 20, 50
FIRST_ROUNDS = 4  # played before any update, or a policy would forget all but a few episodes
SEEDS = SEED_LIMIT // 2, SEED_LIMIT  # far from any that a user evaluates on


class Rounds:
    """All randomness follows from the seed and the steps taken, so a resumed run goes the same."""

    def __init__(
        self,
        method: ReturnConditioned,
        task: Task,
        environment: Environment,
        job: Job,
        began: float,
    ) -> None:
        self.method, self.task, self.environment, self.job = method, task, environment, job
        self.began, self.horizon = began, environment.horizon or step_cap(task)
        self.taken = 0
        check_alone("Learning in an environment")
        if job.hold_out:
            raise SeqrlError("Learning in an environment holds nothing out. Leave out hold_out.")

    def run(
        self, logged: Dataset | None, taken: int, parent: Policy | None, origin: dict[str, Any]
    ) -> Policy:
        """Start from `logged` episodes, a `parent` or both, with `taken` steps already spent."""
        method, job, device = self.method, self.job, choose_device(self.job.device)
        self.taken = taken
        with training_on(device, job.seed):
            model, player = method.build(self.task), method.build(self.task)
            assert isinstance(player, ConditionedModel)
            player.exploring, self.player = True, player.eval()
            if parent:
                inherit(model, parent.model)
                keep_returns(model, parent.model, baseline=False)
            if logged:
                self.buffer = Buffer.of_data(logged).trimmed(method.buffer_episodes, "best")
            else:
                asked = {"target_return": method.exploration_return}
                self.buffer = self._play(model, asked, FIRST_ROUNDS)
            model.to(device).prepare(self.buffer.dataset(self.task))
            model.capturable = False  # the data changes with every round
            trainer = Trainer(model, device)
            trainer.seconds = trainer.setup = time.perf_counter() - self.began

            def policy(make: Callable[..., Policy]) -> Policy:
                # The buffer holds only the latest episodes.
                task = widened(parent.task, self._task_now()) if parent else self._task_now()
                played = {"env": self.environment.name, "env_steps": self.taken}
                return make(trainer, method, model, [task], origin | played)

            envs = {self.task.name: self.environment.make}
            validation = Validation(partial(policy, job.snapshot), envs)
            with job.running(trainer, method, self._inputs(logged, parent), validation) as report:
                spent = self._spent(trainer, int(trainer.extras.get("taken", self.taken)))
                if stored := policy_that_stands(trainer, method, job, spent):
                    return stored
                self._repeat(model, trainer, report)
                return policy(job.finish)

    def _inputs(self, logged: Dataset | None, parent: Policy | None) -> dict[str, Any]:
        """What a resumed run must start from too. Its random episodes may differ."""
        if parent is None:
            task = self.task.model_dump_json(exclude_unset=True)  # an older run has fewer fields
            return {"env": self.environment.name, "data": None, "task": task}
        data, weights = logged and logged.fingerprint, parent.config.weights_sha256
        return {"env": self.environment.name, "data": data, "parent": weights}

    def _repeat(self, model: Model, trainer: Trainer, report: Report) -> None:
        method, self.began = self.method, trainer.clock() - trainer.seconds
        if kept := {name: x.numpy() for name, x in trainer.extras.items()}:
            self.taken, self.earned = int(kept.pop("taken")), float(kept.pop("earned"))
            self.buffer = Buffer(kept)
        else:
            self.earned = self.buffer.mean_return
            self._train(trainer, 0, report)
        while self._spent(trainer, self.taken) < 1:
            before, rng = self.taken, np.random.default_rng([self.job.seed, self.taken, 1])
            asked = method.exploration(self.buffer.dataset(self.task), rng)
            played = self._play(model, asked)
            if self.taken != self.job.env_steps:  # else the budget has cut the episode short
                self.earned = played.mean_return
            grown = self.buffer.joined(played)
            self.buffer = grown.trimmed(method.buffer_episodes, method.buffer_keeps)
            model.prepare(self.buffer.dataset(self.task))
            self._train(trainer, before, report)

    def _play(self, model: Model, asked: dict[str, Any], rounds: int = 1) -> Buffer:
        """Episodes with sampled actions, which never pass the budget."""
        self.player.load_state_dict(model.state_dict())
        left = self.job.env_steps - self.taken if self.job.env_steps else sys.maxsize
        # Each episode of a round has an equal share of what is left, so there must be few enough.
        longest = int(self.buffer.arrays["lengths"].max()) if self.taken else self.horizon
        room = left // min(self.horizon, 2 * longest)
        count = max(1, min(rounds * self.method.round_episodes, room if rounds == 1 else room // 2))
        runtime, request = partial(TorchRuntime, self.player), Request(**asked)
        task = self._task_now() if self.taken else self.task
        commands = commands_for(request, task, self.player.inputs(1), self.horizon)
        rollouts = Rollouts.of_runtime(task, runtime, self.environment, commands, self.horizon)
        rollouts = replace(rollouts, record=True, horizon=min(self.horizon, left // count))
        first = int(np.random.default_rng([self.job.seed, self.taken, 2]).integers(*SEEDS))
        episodes = rollouts.run(range(first, first + count))
        self.taken += sum(episode.steps for episode in episodes)
        return Buffer.of_played(episodes, rollouts)

    def _train(self, trainer: Trainer, before: int, report: Report) -> None:
        """The updates that the steps since `before` have earned, and then a checkpoint."""
        fresh = self.taken - before
        count = self.method.round_updates or max(FEWEST_UPDATES, fresh // STEPS_AN_UPDATE)
        for done in range(1, count + 1):
            trainer.update(min(self._spent(trainer, before + fresh * (done - 0.5) / count, 0.5), 1))
            trainer.seconds = trainer.clock() - self.began
            if not self.job.env_steps and self._spent(trainer, self.taken) >= 1:
                break
        kept = self.buffer.arrays | {"taken": np.array(self.taken), "earned": np.array(self.earned)}
        trainer.extras = {name: torch.from_numpy(x) for name, x in kept.items()}
        metrics = {"env_steps": self.taken, "return": self.earned, **trainer.metrics(done)}
        report(min(self._spent(trainer, self.taken), 1), metrics)

    def _spent(self, trainer: Trainer, taken: float, more_updates: float = 0.0) -> float:
        if self.job.env_steps:
            return taken / self.job.env_steps
        return self.job.spent(trainer.steps + more_updates, trainer.seconds, trainer.setup)

    def _task_now(self) -> Task:
        """The scales stay, since the weights depend on them. What is within reach has changed."""
        now, before = Task.of(self.buffer.dataset(self.task)), self.task.observations
        low = np.minimum(before.min, now.observations.min).tolist()
        high = np.maximum(before.max, now.observations.max).tolist()
        # In a task that never ends, the policy has not learned past the range that it is held to.
        observations = before if self.task.continuing else before.replace(min=low, max=high)
        return self.task.replace(
            best_returns=now.best_returns,
            outcomes=now.outcomes,
            mean_outcome=now.mean_outcome,
            observations=observations,
        )
