"""The names that files use for each field."""

from collections.abc import Mapping
from typing import Any

from seqrl.errors import SeqrlError

# Where a file has several names for a field, the first listed wins.
SYNONYMS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": (
        "next_observations",
        "next_observation",
        "next_obs",
        "next_states",
        "next_state",
    ),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew", "next.reward"),
    "terminations": ("terminations", "terminals", "terminated", "terminal"),
    "truncations": ("truncations", "timeouts", "truncated", "timeout"),
    "endings": ("episode_terminals", "episode_ends", "dones", "done", "next.done"),  # either kind
    "beginnings": ("episode_starts", "episode_start", "is_first"),
    "legal_actions": ("legal_actions", "action_masks", "action_mask"),
}


def find(group: Mapping[str, Any], field: str) -> Any:
    """What `group` holds under any name of `field`, or None."""
    return next((group[name] for name in SYNONYMS[field] if name in group), None)


def fields(group: Mapping[str, Any]) -> dict[str, Any]:
    """The known fields of `group` under our names. Other keys are never opened."""
    found = {field: x for field in SYNONYMS if (x := find(group, field)) is not None}
    for field in ("observations", "actions"):
        if field not in found:
            raise SeqrlError(
                f"It has no {field}: its keys are {list(group)!s:.300}. Store them under one of "
                f"the names {', '.join(SYNONYMS[field])}."
            )
    return found
