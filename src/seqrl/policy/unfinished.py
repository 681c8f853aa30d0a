"""The policy of a run that has not ended, which travels inside the run's checkpoint.

One file is replaced in one step, so a reader never meets half of a policy, and needs no lock.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from seqrl.policy.storage import CONFIG, PolicyConfig, read_policy

CHECKPOINT = "checkpoint.safetensors"
POLICY = "policy"  # the tensor with the weights' bytes, and the key of the config in the metadata

log = logging.getLogger("seqrl")


def read_latest(folder: Path) -> tuple[PolicyConfig, bytes]:
    """Return the folder's saved policy, or else its checkpoint's. Say if either is not final."""
    running = _in_checkpoint(folder / CHECKPOINT)
    config, weights = running if running and not (folder / CONFIG).exists() else read_policy(folder)
    if config.provenance.get("unfinished"):
        steps = config.provenance["steps"]
        log.warning(f"{folder} is unfinished: this is its policy after {steps:,} updates.")
    elif running:
        log.warning(f"An unfinished run is to replace the policy in {folder}. This is the old one.")
    return config, weights


def _in_checkpoint(path: Path) -> tuple[PolicyConfig, bytes] | None:
    # Resuming explains a checkpoint that is damaged.
    with suppress(OSError, SafetensorError, ValueError), safe_open(path, "np") as file:
        if text := (file.metadata() or {}).get(POLICY):
            return PolicyConfig(**json.loads(text)), file.get_tensor(POLICY).tobytes()
    return None
