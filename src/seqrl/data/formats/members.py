"""Which members of a group of arrays hold which field. Other members are never opened."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from seqrl.data.boundaries import PADDED, find_breaks
from seqrl.data.fields import (
    ABOUT_THE_ACTION,
    FROM_THE_ACTION,
    SYNONYMS,
    flags_among,
    name_of,
    plain,
)
from seqrl.data.formats.source import Source
from seqrl.data.trees import Key, Tree, nest, walk
from seqrl.errors import SeqrlError

Fields = dict[str, Any]
"""Arrays, in memory or `Stored`, under the keys of `SYNONYMS`. Under each kind of end flag there
is a dict of arrays by their names."""

NESTED = {"next", "info", "infos", "collector", "extras", "env_infos", "agent_infos"}
WRAPPERS = {"data", "meta", "steps"}  # their members count as the group's own
OPTIONAL = ("probabilities", "log_probabilities", "ids", "streams", "counters", "lengths", "valid")
# Dreamer keeps each part of the observation under a key of its own, beside these.
BOOKKEEPING = re.compile(r"(log|dyn|enc|dec)_.*|id|stepid|consec|physics|infos?")
BESIDE_THE_OBSERVATION = ("achieved_goal", "desired_goal", "image")
# Tried after the usual names. In a table they would be too bold, as any column may be a sensor.
CASUAL = {
    "observations": r"obs(es|s)?|states?|observations?",
    "next_observations": r"next_(s|obses)|(s|obs|obses|states?|observations?)_?(2|tp1|next|prime)",
    "actions": r"acts?|actions?",
    "rewards": r"rews?|rewards?",
    "probabilities": r"probs|pi_b|(behaviou?r|logging)_(policy_)?prob(s|ability|abilities)?",
    "log_probabilities": r"(old_|action_)?log_?(pis?|p_a|probs?|probability|probabilities)",
    "ids": r"ep|episodes|(ep|episode|traj|trajectory|rollout|run)_(ids?|idxs?|index|num|no|number)",
    "counters": r"(ep|episode|elapsed|time)_steps?|step_(ids?|idxs?|num|no|number|in_episode)",
    "lengths": r"(ep|episode|traj|trajectory|path)_len(gth)?s?",
    "valid": r"is_pad|padding|pad(ding)?_masks?",
}
LETTERS = {"observations": "s", "actions": "a", "rewards": "r"}
STORE = r"(_(buf|buffer|memory|list))?"
AFTER_A_FLAG = re.compile(r"_(buf|buffer|memory|list|idxs?|index|indices|masks?|reached)$")
CASUAL_FLAGS = {"term": "terminations", "terminate": "terminations", "eoe": "endings"}
CASUAL_FLAGS |= dict.fromkeys(("max_steps", "cutoff"), "truncations")


def has_actions(group: Any) -> bool:
    return isinstance(group, Mapping) and "actions" in _names(tuple(_openers(group)))[0]


def find_fields(source: Source, group: Mapping[str, Any]) -> Fields:
    members, fields = _openers(group), Fields()
    names, kinds = map(dict, _names(tuple(members)))
    if "is_first" in members and ("stepid" in members or {"id", "reset"} <= members.keys()):
        # DreamerV3, whose layout the values do not show if the rewards at both ends are zero.
        source.options = source.options.replace(reward_next_row=True)
        kinds.pop("reset", None)
    for field, name in names.items():
        value = _array_or_none(members[name]) if field in OPTIONAL else members[name]()
        if value is not None:
            fields[field] = value
    for name, kind in kinds.items():
        if (value := _array_or_none(members[name])) is not None:
            if kind != "continues" and plain(name).endswith(("mask", "masks")):
                value = source.load(value, name)  # a done_mask may well be 1 - done
                value = value == 0 if 2 * (value == 1).sum() > value.size > 1 else value
            fields.setdefault(kind, {})[name] = value
        elif is_certain(kind, name):
            raise SeqrlError(f"{name} is no array of plain numbers. Store one flag a step.")
    if "step_type" in members and (types := _array_or_none(members["step_type"])) is not None:
        types = source.load(types, "step_type")  # of dm_env and TF-Agents
        moves = set(pairwise(types.ravel().tolist()))
        if (1, 2) in moves and moves <= {(0, 1), (1, 1), (1, 2), (0, 2), (2, 0)}:
            fields.setdefault("endings", {})["is_last"] = types == 2
    if PADDED & members.keys() and not isinstance(fields.get("observations"), Mapping):
        others = [x for x in members if x not in kinds and x not in names.values()]
        fields |= _dreamer_observations(members, names.get("observations"), others)
    for field in ("observations", "actions"):
        if field not in fields:
            raise SeqrlError(
                f"It has no {field}: its keys are {list(group)!s:.300}. Store them under one of "
                f"the names {', '.join(SYNONYMS[field].split())}."
            )
    if "next_observations" in fields and not name_of("next_observations", members):
        _confirm_next(source, fields)
    for field in fields.keys() & {"observations", "next_observations", "actions"}:
        fields[field] = _without_leaks(source, field, fields[field])
    return fields


def is_certain(kind: str, name: str) -> bool:
    """Whether the key must be an end flag. One such as `start` may well hold something else."""
    return kind != "successes" and bool(flags_among([name], loosely=False))


def leaks(field: str, name: str) -> bool:
    """Whether a part of `field` holds what a policy cannot know, or cannot choose."""
    key = plain(name)
    if field == "actions":
        return bool(ABOUT_THE_ACTION.search(key))
    later = ("next_observations", "probabilities", "log_probabilities")
    return bool(FROM_THE_ACTION.search(key)) or any(name_of(x, [name]) for x in later)


def gives_away(path: tuple[Key, ...], parts: Mapping[Any, Any], arrays: Fields) -> str | None:
    """What one of the observation's `parts` copies, if its name and its values both show that."""
    key, own = str(path[-1]), parts[path]
    for field in ("actions", "rewards"):
        named = isinstance(arrays.get(field), np.ndarray) and name_of(field, [key])
        if named and np.array_equal(own.squeeze(), arrays[field].squeeze()):
            return f"the {field[:-1]} itself"
    for other, now in parts.items() if "next" in plain(key).split("_") else ():
        alike = other != path and now.shape == own.shape and own.dtype.kind in "biuf"
        if alike and now.dtype.kind in "biuf":
            # A next waypoint is known beforehand, and does not change on every step.
            changes, misses = (find_breaks([now], [x]).mean() for x in (now, own))
            if misses < 0.5 < changes:
                return "the next observation"
    return None


@lru_cache(64)  # every episode of a file has the same names
def _names(members: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """The member that holds each field, and the kind of each that looks like an end flag."""
    names, kinds = {}, flags_among(members)
    for field in SYNONYMS:
        pattern = re.compile(f"({CASUAL.get(field, '(?!)')}){STORE}")
        casual = (x for x in members if pattern.fullmatch(plain(x)))
        if name := name_of(field, members) or next(casual, None):
            names[field] = name
    terse = {"s", "a"} <= set(members) and not names.keys() & {"observations", "actions"}
    names |= {field: x for field, x in LETTERS.items() if terse and x in members}
    if (name := f"{names.get('observations')}_") in members:
        names.setdefault("next_observations", name)
    short = CASUAL_FLAGS | ({"d": "dones"} if terse else {})
    for name in (x for x in members if x not in kinds and x not in names.values()):
        stem = AFTER_A_FLAG.sub("", plain(name))
        if kind := short.get(stem) or (stem != plain(name) and flags_among([stem]).get(stem)):
            kinds[name] = kind
    return names, kinds


def _confirm_next(source: Source, fields: Fields) -> None:
    """A name such as obs2 may also be a second sensor's, so the values must follow."""
    now, then = fields["observations"], fields.pop("next_observations")
    if hasattr(now, "shape") and now.shape == getattr(then, "shape", None) and now.shape:
        fields["observations"] = now = source.load(now, "observations")
        then = source.load(then, "next_observations")
        numeric = {now.dtype.kind, then.dtype.kind} <= set("biuf")
        if numeric and find_breaks([now], [then]).mean() < 0.5:
            fields["next_observations"] = then


def _openers(group: Mapping[str, Any]) -> dict[str, Any]:
    members = {name: partial(group.__getitem__, name) for name in group}
    for name in [x for x in members if x in NESTED or x in WRAPPERS]:
        with suppress(SeqrlError):  # infos may hold anything
            if isinstance(inner := group[name], Mapping):
                prefix = "" if name in WRAPPERS else f"{name}/"
                del members[name]
                members = {prefix + x: partial(inner.__getitem__, x) for x in inner} | members
    return members


def _array_or_none(opener: Any) -> Any:
    with suppress(SeqrlError):
        if hasattr(value := opener(), "dtype") and value.dtype.kind in "biufSU":
            return value
    return None


def _dreamer_observations(members: dict[str, Any], whole: str | None, others: list[str]) -> Fields:
    unused = (BOOKKEEPING.fullmatch, ABOUT_THE_ACTION.search)
    others = [x for x in others if "/" not in x and not any(f(plain(x)) for f in unused)]
    others = [x for x in others if whole is None or x in BESIDE_THE_OBSERVATION]
    parts = {x: array for x in others if (array := _array_or_none(members[x])) is not None}
    return {"observations": ({whole: members[whole]()} if whole else {}) | parts} if parts else {}


def _without_leaks(source: Source, field: str, tree: Tree) -> Tree:
    if not isinstance(tree, Mapping):
        return tree
    kept: dict[tuple[Key, ...], Any] = {}
    for key in tree:
        if not leaks(field, key):
            kept |= dict(walk(tree[key], (key,)))
        elif field != "next_observations":
            source.note(f"{field}.{key} is left out, as it comes from the action or after it.")
    if not kept:
        raise SeqrlError(f"Its {field} hold no arrays that can be used. Store plain numbers.")
    return nest(kept)
