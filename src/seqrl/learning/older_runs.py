"""Resuming a run of format 1 or 2, whose recipe and critic were not today's."""

from seqrl.learning.job import Job
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy, open_policy
from seqrl.policy.storage import CONFIG
from seqrl.training.layout import stored_plan
from seqrl.training.loop import Trainer
from seqrl.training.progress import say
from seqrl.training.run import OLDER_VERSIONS

ADDED = {"luck": False, "noise_by_column": False}  # as such runs have them
OPENED = "favour", "critic_discount", "updates"  # their defaults have changed since


def as_begun(asked: Method, job: Job, tasks: int) -> Method | None:
    """If `job` resumes such a run: `asked`, with what it leaves open as that run chose it."""
    stored = job.out and job.resume and stored_plan(job.out)
    if not stored or stored.get("format_version") not in OLDER_VERSIONS:
        return None
    began = {k: (ADDED | stored["settings"]).get(k) for k, x in asked if x is None}
    if tasks > 1:  # the run records the settings of one task only
        began = {k: x for k, x in began.items() if k in (*ADDED, *OPENED)}
    return asked.replace(**began) if stored.get("method") == asked.name else asked


def policy_that_stands(trainer: Trainer, method: Method, job: Job, spent: float) -> Policy | None:
    """Its critic is not in `trainer`, so a run that had ended must keep its saved policy."""
    if not (job.out and trainer.dropped_critic):
        return None
    if spent >= 1 and (job.out / CONFIG).exists():
        return open_policy(job.out, [type(method)])
    say("This run began with an earlier kind of critic, so its pull is learned anew.", job.progress)
    return None
