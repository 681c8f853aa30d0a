"""Training on logged episodes."""

import time

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.experiments.job import Job, described
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy
from seqrl.training.hardware import choose_device, training_on
from seqrl.training.loop import Trainer


def train_offline(data: Dataset, method: Method, env: EnvSource | None, job: Job) -> Policy:
    if job.env_steps:
        raise SeqrlError(
            "Training on data takes no steps in an environment. Give steps or seconds, and then "
            "use finetune."
        )
    began, device = time.perf_counter(), choose_device(job.device)
    data = method.reading(data)
    if env is not None:
        data = Environment.of(env).adopt(data)
    method = method.fitted_to(data)
    job = job if job.steps or job.seconds else job.replace(steps=method.updates)
    task = method.task_of(data)

    with training_on(device, job.seed):
        model = method.build(task).to(device)
        model.prepare(data)
        trainer = Trainer(model, device)
        trainer.seconds = trainer.setup = time.perf_counter() - began
        with job.running(trainer, method, {"data": job.out and data.fingerprint}) as report:
            trainer.run(job, report)
            return job.finish(trainer, method, task, {"data": described(data), "env": data.env_id})
