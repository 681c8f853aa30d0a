"""The files of a run folder, for whoever reads one without training."""

from pathlib import Path
from typing import Any

from seqrl.files import read_own_json
from seqrl.policy.unfinished import CHECKPOINT as CHECKPOINT

PLAN, METRICS, TENSORBOARD = "run.json", "metrics.jsonl", "tensorboard"


def stored_plan(folder: Path) -> dict[str, Any] | None:
    """The method's fields are under "settings". Version 1 kept them among the run's own keys."""
    plan = read_own_json(folder / PLAN)
    return plan | {"settings": plan} if plan and plan.get("format_version") == 1 else plan
