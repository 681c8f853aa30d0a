"""The files of a run folder, for whoever reads one without training."""

from pathlib import Path
from typing import Any

from seqrl.files import read_own_json

PLAN, METRICS, TENSORBOARD = "run.json", "metrics.jsonl", "tensorboard"
CHECKPOINT = "checkpoint.safetensors"


def stored_plan(folder: Path) -> dict[str, Any] | None:
    return read_own_json(folder / PLAN)
