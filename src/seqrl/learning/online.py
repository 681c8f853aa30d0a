"""Starting to learn in an environment: from nothing, or from a trained policy."""

import json
import time
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.likeness import comparable
from seqrl.data.sketches import sketch
from seqrl.data.task import Task
from seqrl.data.widening import later_reading
from seqrl.errors import SeqrlError
from seqrl.evaluation.collecting import collect
from seqrl.evaluation.environments import Environment
from seqrl.evaluation.rollouts import DEFAULT_STEP_CAP
from seqrl.learning.job import Job, described, parentage
from seqrl.learning.rounds import SEEDS, Rounds
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.conditioned.settings import ENTROPY_FLOOR, FAVOUR
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy
from seqrl.training.layout import stored_plan

ENV_STEPS = 100_000  # the default budget
RANDOM_EPISODES = 50
FINE_RATE = 1e-3  # a policy that is trained faster than this is too unsteady to explore with


def train_online(method: Method, environment: Environment, job: Job) -> Policy:
    """The first episodes are random, and count against the budget."""
    began, method, job = time.perf_counter(), _exploring(method), _with_budget(job)
    method = _from_steps(method.replace(critic=method.critic is not False), method.critic_source)
    # The first episodes are random, and say nothing of those to come.
    later: dict[str, Any] = {"luck": False, "noise_by_column": False}
    later |= {"critic_discount": 0.99} if method.critic else {}
    method = method.replace(**{k: x for k, x in later.items() if getattr(method, k) is None})
    horizon = environment.horizon or DEFAULT_STEP_CAP
    allowed = max(1, (job.env_steps or ENV_STEPS) // 2)
    episodes = max(1, min(RANDOM_EPISODES, allowed // horizon))
    seed = int(np.random.default_rng(job.seed).integers(*SEEDS))
    data = collect(environment.make, episodes=episodes, seed=seed, max_steps=min(horizon, allowed))
    data = data.replace(horizon=horizon)
    stored = job.out and job.resume and stored_plan(job.out)
    if stored and "task" in stored:  # what the first attempt's random episodes decided stands
        method = method.replace(**{k: stored["settings"].get(k) for k, x in method if x is None})
        task = Task(**json.loads(stored["task"]))
    else:
        method.check_effect([data])
        method = method.fitted_to(data)
        task = method.task_of(data)
        # What random actions leave constant, such as holding a key, may come to matter most.
        scales = task.observations.replace(std=[x or 1.0 for x in task.observations.std])
        task = task.replace(longest_episode=horizon, observations=scales)
    return Rounds(method, task, environment, job, began).run(data, data.steps, None, {"data": None})


def finetune_online(
    policy: Policy,
    environment: Environment,
    data: Dataset | None,
    changes: dict[str, Any],
    job: Job,
) -> Policy:
    began = time.perf_counter()
    method = _exploring(policy.method.merged(dict(policy.method), policy.task.settings))
    if not (isinstance(policy.model, ConditionedModel) and policy.task.has_rewards):
        raise SeqrlError(
            "This task was learned without a return, so it cannot learn online. Fine-tune it on "
            "data, without --env."
        )
    if not _follows_its_paper(method):
        method = method.replace(learning_rate=min(method.learning_rate, FINE_RATE), critic=True)
    # A fixed target would hold the policy at what it could do before.
    method = _exploring(method.replace(**{"target_return": None} | changes))
    if "critic" not in changes and method.target_return is not None:
        method = method.replace(critic=False)
    method = _from_steps(method, changes.get("critic_source"))
    if method.luck and "luck" not in changes:  # exploring is what makes returns differ by skill
        method = method.replace(luck=False, favour=changes.get("favour", FAVOUR))
    method.check_critic()
    method.check_effect()
    task = policy.task.replace(target_return=method.target_return, settings={})
    if data is not None:
        method.check_rewards(data, "Leave the data out.")
        data = comparable(data, task)
        reading = later_reading(task.reading, data.reading)
        task = task.replace(sketch=sketch(data, [task.sketch]), reading=reading)
    parent = parentage(policy)
    origin = {"data": described(data) if data else parent.get("data"), "parent": parent}
    rounds = Rounds(method, task, environment, _with_budget(job), began)
    return rounds.run(data, 0, policy, origin)


def _follows_its_paper(method: ReturnConditioned) -> bool:
    """Whether most of what sets the preset apart from our recipe holds. A policy keeps no name of
    its preset, and a user may have changed a few fields of either."""
    try:
        ours, paper = dict(type(method)()), method.paper()
    except SeqrlError:  # a user's method need have no preset
        return False
    marks = [getattr(method, k) == x for k, x in paper if ours[k] not in (x, None)]
    return 2 * sum(marks) > len(marks)


def _exploring(method: Method) -> ReturnConditioned:
    if not isinstance(method, ReturnConditioned):
        raise SeqrlError(
            f"{method.name} cannot learn online. That takes a return-conditioned method: slimdt, "
            "dt, udrl, multi-game-dt, online-dt or generalist."
        )
    floor = method.entropy_floor
    return method.replace(entropy_floor=ENTROPY_FLOOR if floor is None else floor)


def _from_steps(method: ReturnConditioned, source: str | None) -> ReturnConditioned:
    """With an environment at hand, a critic learns from the steps that were taken."""
    if source == "model":
        raise SeqrlError(
            "Learning in an environment needs no model of it. Leave out critic_source."
        )
    return method.replace(critic_source="log" if method.critic else None)


def _with_budget(job: Job) -> Job:
    return job if job.steps or job.seconds or job.env_steps else job.replace(env_steps=ENV_STEPS)
