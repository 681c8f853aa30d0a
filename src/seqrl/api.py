"""The verbs that join the layers."""

import os
from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.loading import load_dataset
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.experiments.job import Job
from seqrl.experiments.offline import train_offline
from seqrl.experiments.online import finetune_online, train_online
from seqrl.methods import BUILT_IN, method_loader
from seqrl.methods.contract import Method
from seqrl.methods.udrl import UDRL
from seqrl.policy.policy import Policy, load_policy

Path = str | os.PathLike[str]


def train(
    data: Dataset | Path | None,
    method: Method | str = "slimdt",
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    env: EnvSource | None = None,
    env_steps: int | None = None,
    out: Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool | None = None,
) -> Policy:
    """Train a policy on logged episodes.

    Args:
        data: A dataset, or anything that `load_dataset` opens. With None, udrl learns in
            `env` from nothing.
        method: Settings such as `SlimDT()`, or a method's name.
        steps: Exactly this many updates.
        seconds: Train for this long instead. With neither, the length follows from the data.
        seed: With `steps`, the same seed gives the same weights on the same CPU and threads.
        env: Where the policy will run. Its spaces are checked, and its time limit is used.
        env_steps: With no data, a third kind of budget: steps to take in `env`.
        out: A run folder, for the policy, metrics and checkpoints.
        resume: Go on with the run in `out`, which must have the same data and settings.
        overwrite: Replace the run in `out`.
        device: "cpu" or "cuda". By default a GPU, if there is one.
        progress: Show progress on stderr. By default, only on a terminal.
    """
    method, budget = _checked(method), {"steps": steps, "seconds": seconds, "env_steps": env_steps}
    folder = {"out": out, "resume": resume, "overwrite": overwrite}
    job = Job.merged(budget, folder, seed=seed, device=device, progress=progress)
    if data is not None:
        return train_offline(_opened(data), method, env, job)
    if env is None or not isinstance(method, UDRL):  # a forgotten path must not start exploring
        raise SeqrlError(
            "Give data to learn from. Only udrl can do without, given an environment (--env)."
        )
    return train_online(method, Environment.of(env), job)


def finetune(
    policy: Policy | Path,
    env: EnvSource,
    *,
    data: Dataset | Path | None = None,
    settings: dict[str, Any] | None = None,
    **options: Any,
) -> Policy:
    """Improve a return-conditioned policy by letting it explore. The original stays as it is.

    Args:
        policy: A policy, or the folder of one.
        env: A Gymnasium id, or a function that returns a new environment.
        data: Logged episodes, whose best start the buffer. By default it starts empty.
        settings: Fields of the policy's method to change, such as {"critic": False}.
        options: As for `train`: one budget of env_steps (by default 100,000), steps or seconds;
            seed, out, resume, overwrite, device and progress.
    """
    job = Job(**options)
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    logged = None if data is None else _opened(data)
    return finetune_online(policy, Environment.of(env), logged, settings or {}, job)


def _opened(data: Dataset | Path) -> Dataset:
    return data if isinstance(data, Dataset) else load_dataset(data)


def _checked(method: Method | str) -> Method:
    if isinstance(method, str):
        return method_loader(method)()()
    if not isinstance(method, Method):
        raise SeqrlError(f"method is {method!r:.80}. Give settings such as seqrl.SlimDT().")
    if method.name in BUILT_IN and type(method) is not method_loader(method.name)():
        raise SeqrlError(
            f"{type(method).__name__} would be saved, and loaded again, as the built-in "
            f"'{method.name}'. Give the class a `name` of its own."
        )
    return method
