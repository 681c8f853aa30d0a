"""Training and scoring one cell, in whatever process it is given to."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seqrl.data.dataset import Dataset
from seqrl.evaluation.scoring import evaluate
from seqrl.files import LOCK, write_atomically
from seqrl.grids.outcome import RESULT, Outcome
from seqrl.grids.plan import Cell
from seqrl.learning.auto import learn
from seqrl.learning.job import Job
from seqrl.ope.estimation import estimate
from seqrl.training.history import json_lines, remember
from seqrl.training.layout import METRICS
from seqrl.training.run import OtherRun

SEED_STRIDE = 10_000  # between the first episodes of one seed's evaluation and the next's


def run_cell(cell: Cell, data: Dataset, folder: Path, device: str | None, command: str) -> None:
    """On one thread, so that a result does not depend on the machine's size."""
    torch.set_num_threads(1)
    budget = {"steps": cell.steps, "seconds": cell.seconds, "env_steps": cell.env_steps}
    job = Job.merged(
        budget,
        seed=cell.seed,
        out=folder,
        resume=True,
        device=device,
        progress=False,
        convert=False,
    )
    job.check_apart(data.paths)
    method = cell.kind(**cell.settings)
    train = partial(learn, {cell.data: data}, method, [cell.env] if cell.env else [])
    try:
        policy = train(job)
    except OtherRun:  # a failed one
        policy = train(job.replace(resume=False, overwrite=True))
    policy = policy.with_runtime("torch")
    task, seed = policy.task, SEED_STRIDE * cell.seed
    weights = policy.config.weights_sha256
    remember(folder, "train", command, weights, {"label": cell.label, "data": cell.data})
    if cell.env:
        played = evaluate(policy, cell.env, episodes=cell.episodes, seed=seed, workers=1)
        remember(folder, "eval", command, weights, played.model_dump())
        per = sum(played.lengths) / cell.episodes if task.continuing else 1
        earned = played.mean_return / per
        facts: dict[str, Any] = {"mean_return": earned, "normalized_score": played.normalized_score}
    else:
        judged = estimate(policy, data, progress=False)
        remember(folder, "estimate", command, weights, judged.model_dump())
        facts = {"mean_return": judged.estimated_return, "error": judged.reason}
    facts["loss"] = json_lines(folder / METRICS)[-1].get("loss")
    facts["logged_range"] = task.outcome_range(task.horizon) if task.outcomes else None
    outcome = Outcome(cell=cell, data_sha256=data.fingerprint, **facts)
    write_atomically({folder / RESULT: outcome.model_dump_json(indent=2).encode()})


def run_elsewhere(cell: Cell, data: Dataset, device: str | None, command: str) -> dict[str, bytes]:
    """On a machine that may not see the grid's folder: the cell's files, its result last."""
    with tempfile.TemporaryDirectory() as name:
        run_cell(cell, data, Path(name), device, command)
        paths = sorted(Path(name).iterdir(), key=lambda path: path.name == RESULT)
        return {path.name: path.read_bytes() for path in paths if path.name != LOCK}
