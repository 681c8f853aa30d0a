"""`--method auto`: short trials that imitate, then the best in a full run, then its target."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.rollouts import Rollouts
from seqrl.evaluation.sweeping import outcome
from seqrl.learning.job import Job
from seqrl.learning.offline import Datasets, as_trained, train_offline
from seqrl.methods.conditioned.auto import Auto, Candidate
from seqrl.methods.conditioned.slimdt import SlimDT
from seqrl.methods.contract import Method
from seqrl.methods.recipe import most_updates
from seqrl.methods.world.logbook import obstacle, without_variety
from seqrl.ope.arena import Arena, Finding
from seqrl.ope.comparison import Comparison
from seqrl.ope.judge import learned_judge
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request
from seqrl.training.budget import Budget
from seqrl.training.layout import stored_plan
from seqrl.training.processes import check_alone
from seqrl.training.progress import say
from seqrl.training.run import OLDER_VERSIONS, OtherRun

SECONDS = 300.0  # the default budget
MODEL_SHARE, TRIAL_SHARE, FINAL_SHARE = 0.06, 0.36, 0.45  # of the budget; the last at the least
EPISODES, FIRST_SEED = 12, 2**31  # in an environment, far from seeds that a user evaluates on
WORTHWHILE = 0.02  # the share of the data's range that a gain must pass
TARGETS = (0.9, 1.1)  # places in the data's range, tried beside the default

Play = Callable[[Policy, Request], Comparison]  # whose last player it is; paired between calls


def learn(datasets: Datasets, method: Method, envs: Sequence[EnvSource], job: Job) -> Policy:
    """Train as asked or, for `Auto`, after choosing how."""
    if not (job.resume and job.out and stored_plan(job.out)):  # a run keeps what it began with
        method.check_effect(list(datasets.values()))
    if isinstance(method, Auto):
        return Selection(datasets, method, envs, job).run()
    return train_offline(datasets, method, envs, job)


class Selection:
    def __init__(self, datasets: Datasets, auto: Auto, envs: Sequence[EnvSource], job: Job) -> None:
        check_alone("auto")
        self.began, self.datasets, self.auto, self.envs = time.perf_counter(), datasets, auto, envs
        self.job = (
            job if job.steps or job.seconds or job.env_steps else job.replace(seconds=SECONDS)
        )
        (self.data,) = as_trained(datasets, auto, envs, job).values()
        self.reasons: list[str] = []
        self.hurried = False  # whether the time for choosing a target has gone
        self.judging = 0.0  # the seconds that judging one policy takes

    def run(self) -> Policy:
        job, asked = self.job, self.auto.model_dump(mode="json")
        asked |= job.model_dump(include={*Budget.model_fields})
        stored = stored_plan(job.out) if job.out and job.resume else None
        if stored:
            method, budget, selection = self._resumed(stored, asked)
        else:
            method, budget, trials = self._choose()
            selection = {"asked": asked, "trials": trials, "reasons": list(self.reasons)}
            selection["chosen"] = method.model_dump(mode="json")
        final = job.replace(convert=False, **dict(budget))
        policy = train_offline(self.datasets, method, self.envs, final, {"selection": selection})
        policy = self._with_target(policy)
        provenance = policy.config.provenance | {"selection": selection | {"reasons": self.reasons}}
        policy = policy.with_config(policy.config.replace(provenance=provenance))
        job.save(policy)
        return policy

    def _resumed(self, stored: dict[str, Any], asked: dict[str, Any]) -> tuple[Method, Budget, Any]:
        began = stored.get("selection", {}).get("asked", {})
        if stored.get("format_version") in OLDER_VERSIONS:  # some defaults are open since then
            asked = {k: began[k] if asked.get(k) is None else asked[k] for k in began}
        if not began or began != asked:
            raise OtherRun(
                f"{self.job.out} was started with other settings. Resume with the same ones, or "
                "start a new run."
            )
        self.reasons = list(stored["selection"]["reasons"])
        budget = Budget(**{name: stored[name] for name in Budget.model_fields})
        return SlimDT(**stored["selection"]["chosen"]), budget, stored["selection"]

    def _choose(self) -> tuple[Method, Budget, list[dict[str, Any]]]:
        candidates, job = self.auto.candidates(self.data), self.job
        usual = candidates[0].method.fitted_to(self.data).chosen("updates")
        most = most_updates(self.data, usual)
        chosen, trials, scores, used, pace = candidates[0], [], [], 0, 0.0
        tried: list[Candidate] = []
        for candidate in candidates if len(candidates) > 1 and self.play else []:
            share = TRIAL_SHARE / len(candidates)
            budget, busy = self._share(share, most, pace), self._elapsed() + self.judging
            if job.seconds and busy / job.seconds + share > 1 - FINAL_SHARE:
                self._tell(f"There was no time to try {candidate.label}.")
                continue
            trial = Job(
                **dict(budget),
                seed=job.seed,
                device=job.device,
                hold_out=job.hold_out,
                progress=False,
            )
            imitator = candidate.method.replace(critic=False, critic_source=None)
            policy = train_offline(self.datasets, imitator, self.envs, trial)
            facts = policy.config.provenance
            used, pace = used + facts["steps"], pace or facts["seconds"] / facts["steps"]
            scores.append(self._score(policy, Request()))
            tried.append(candidate)
            mean = float(scores[-1].returns[-1].mean())
            trials.append({"label": candidate.label, "steps": facts["steps"], "return": mean})
            self._tell(f"Tried {candidate.label} ({candidate.why}): a return of {mean:.5g}.")
        if scores:
            chosen = tried[self._clearly_best(scores)]
        self._explain(chosen, candidates[0], len(scores) > 1)
        if job.seconds:
            left, for_target = job.seconds - self._elapsed(), (1 + len(TARGETS)) * self.judging
            self.hurried = left - for_target < FINAL_SHARE * job.seconds
            left = max(left - for_target * (not self.hurried), FINAL_SHARE * job.seconds)
            staged = chosen.method.may_improve  # which has uses for all of the time
            return chosen.method, _within(left, most, 0.0 if staged else 2 * pace), trials
        return chosen.method, Budget(steps=max(1, (job.steps or 1) - used)), trials

    def _share(self, share: float, most: int, pace: float) -> Budget:
        if self.job.seconds:
            return _within(share * self.job.seconds, most, 2 * pace)
        return Budget(steps=max(1, round(share * (self.job.steps or 1))))

    @cached_property
    def play(self) -> Play | None:
        """How policies are judged, if they can be."""
        if self.envs:
            environment = Environment.of(self.envs[0])
            self._tell(f"Each trial plays {EPISODES} episodes of {environment.name}.")

            def in_environment(policy: Policy, request: Request) -> Comparison:
                rollouts = Rollouts.of(policy, environment, request, None)
                played = rollouts.run(range(FIRST_SEED, FIRST_SEED + EPISODES))
                returns = np.array([[[outcome(episode, policy.task) for episode in played]]])
                return Comparison(returns, returns, 0 * returns)

            return in_environment
        budget, horizon = self._share(MODEL_SHARE, 0, 0.0), self.data.time_limit
        if not (reason := obstacle(self.data) or without_variety(self.data)):
            job = self.job
            arena = Arena(
                learned_judge(self.data, job.seed, job.progress, budget), horizon, job.seed
            )
            reason = None if arena.finding is Finding.FOLLOWS else arena.finding.sentence
        if reason:
            self._tell(
                f"There is no environment, and trials cannot be judged without one. {reason}"
            )
            return None
        self._tell("There is no environment, so each trial plays in four models of the data.")
        return lambda *player: arena.compare(arena.play([player]))

    def _score(self, policy: Policy, request: Request) -> Comparison:
        assert self.play
        began, returns = time.perf_counter(), self.play(policy.with_runtime("torch"), request)
        self.judging, task = time.perf_counter() - began, policy.task
        self.width = float(np.ptp(task.outcome_range(task.horizon)))
        return returns

    def _clearly_best(self, scores: list[Comparison]) -> int:
        """The first, unless another beats it by more than noise can explain."""
        rows = [(x.returns[-1], x.credited[-1], x.ood_share[-1]) for x in scores]
        returns, credited, ood_share = map(np.stack, zip(*rows, strict=True))
        found = Comparison(returns, credited, ood_share)
        gains = np.array([found.gain(i).mean * found.is_better(i) for i in range(len(scores))])
        return int(np.argmax(gains * (gains > WORTHWHILE * self.width)))

    def _explain(self, chosen: Candidate, default: Candidate, tried: bool) -> None:
        why = "no other did clearly better" if tried else "no trial could tell against the default"
        why = why if chosen is default else "it clearly beat the default"
        self._tell(f"Chose {chosen.label}, since {why}.")

    def _with_target(self, policy: Policy) -> Policy:
        task = policy.task
        if (
            task.continuing
            or task.target_return is not None
            or policy.config.settings["critic"]
            or self.hurried
            or not self.play
        ):
            return policy
        low, high = task.outcome_range(task.horizon)
        targets = [None, *(low + place * (high - low) for place in TARGETS)]
        scores = [self._score(policy, Request(target_return=x)) for x in targets]
        if (target := targets[self._clearly_best(scores)]) is None:
            self._tell(
                f"Kept the target at the data's best, {high:.5g}: none near it did clearly better."
            )
            return policy
        self._tell(
            f"Set the target to {target:.5g}, which clearly beat the data's best, {high:.5g}."
        )
        config, change = policy.config, {"target_return": target}
        tasks = [task.replace(**change)]
        return policy.with_config(config.replace(settings=config.settings | change, tasks=tasks))

    def _tell(self, reason: str) -> None:
        self.reasons.append(reason)
        say(reason, self.job.progress)

    def _elapsed(self) -> float:
        return time.perf_counter() - self.began


def _within(seconds: float, updates: int, pace: float) -> Budget:
    """That many `updates` if, at `pace` seconds each, there is time for them."""
    if 0 < updates * pace < seconds:
        return Budget(steps=updates)
    return Budget(seconds=max(seconds, 1e-3))
