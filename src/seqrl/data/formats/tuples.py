"""Steps kept as tuples, such as (s, a, r, s', done). The values tell which item is which."""

from collections.abc import Mapping

import numpy as np

from seqrl.data.boundaries import find_breaks
from seqrl.data.fields import flags_among
from seqrl.data.formats.members import Fields
from seqrl.data.trees import Tree, walk
from seqrl.errors import SeqrlError


def fields_of_tuples(columns: Tree) -> Fields:
    """The observation and the action come first. The rest may be in any order."""
    if not isinstance(columns, tuple) or len(columns) < 2:
        raise _unclear()
    observations, actions, *rest = columns
    fields: Fields = {"observations": observations, "actions": actions}
    keys = set(observations) if isinstance(observations, Mapping) else None
    for infos in [x for x in rest if isinstance(x, Mapping) and set(x) != keys]:
        rest = [x for x in rest if x is not infos]
        for name, kind in flags_among(infos, loosely=False).items():
            fields.setdefault(kind, {})[name] = infos[name]
    alike = [i for i, x in enumerate(rest) if _shapes(x) == _shapes(observations)]
    shares = {i: _following(observations, rest[i]) for i in alike}
    if alike and (not _is_number(observations) or max(shares.values()) > 0.5):
        fields["next_observations"] = rest.pop(max(alike, key=shares.__getitem__))
    if not all(map(_is_number, rest)):
        raise _unclear()
    rewards = [x for x in rest if x.dtype != bool]
    if len(rewards) > 1:  # the flags are numbers too, and one that is not 0 or 1 is the reward
        rewards = [x for x in rewards if not np.isin(x, (0, 1)).all()] or rewards[:1]
    flags = [x for x in rest if not any(x is y for y in rewards)]
    if len(rewards) > 1 or len(flags) > 2:
        raise _unclear()
    fields |= {"rewards": rewards[0]} if rewards else {}
    if len(flags) == 2:
        return fields | {
            "terminations": {"terminated": flags[0]},
            "truncations": {"truncated": flags[1]},
        }
    if flags and 2 * flags[0].sum() > len(flags[0]) > 1 and max(shares.values(), default=0) > 0.5:
        return fields | {"continues": {"not_done": flags[0]}}
    return fields | {"dones": {"done": flags[0]}} if flags else fields


def _shapes(tree: Tree) -> list[object]:
    return [(path, x.shape) for path, x in walk(tree)]


def _is_number(column: Tree) -> bool:
    return isinstance(column, np.ndarray) and column.size == len(column)


def _following(observations: Tree, candidate: Tree) -> float:
    """The share of the observation's changes that `candidate` holds a row earlier."""
    now, then = (next(walk(x))[1] for x in (observations, candidate))
    changes, misses = (find_breaks([now], [x]) for x in (now, then))
    return (changes & ~misses).sum() / max(1, changes.sum())


def _unclear() -> SeqrlError:
    return SeqrlError(
        "Its steps are tuples whose items cannot be told apart. Save each as (observation, action, "
        "reward, next_observation, done), or as a dict with those keys."
    )
