"""Missing values, in any format: refused, filled or dropped, column by column."""

import math
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import numpy as np

from seqrl.data.naming import key_of, listed
from seqrl.errors import SeqrlError

REMEDY = (
    "Correct it, or say what to do with such values: --missing previous, --missing drop, or "
    "--missing with a number."
)
Rule = str | float  # refuse, previous, drop, or the number to fill in


class Rules:
    """From text such as `previous,reward=0,temp*=drop`, a number, or a dict by column."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping):
            given = dict(item.rpartition("=")[::2] for item in str(given).split(","))
        rules = {key_of(str(name)): _rule(rule) for name, rule in given.items()}
        self.default, self.named = rules.pop("", "refuse"), rules

    def of(self, names: Sequence[str]) -> Rule | None:
        """The rule that names a column, under any of its `names`."""
        keys = list(map(key_of, names))
        exact = [self.named[key] for key in keys if key in self.named]
        globbed = (x for glob, x in self.named.items() if any(fnmatchcase(k, glob) for k in keys))
        return exact[0] if exact else next(globbed, None)

    def check(self, names: Sequence[str]) -> None:
        keys = [*map(key_of, names), "reward"]
        for glob in self.named:
            if not any(key == glob or fnmatchcase(key, glob) for key in keys):
                raise SeqrlError(f"--missing names {glob!r}, which is none of {listed(names)}.")


def _rule(given: Any) -> Rule:
    word = str(given).strip().lower()
    if word in ("refuse", "previous", "drop"):
        return word
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise SeqrlError(
        f"--missing is {given!r}. Give refuse, previous, drop or a number, for all columns or as "
        "in previous,reward=0."
    )


class Gaps(NamedTuple):
    """A column in which some values are NaN."""

    name: str
    values: np.ndarray
    """[N] Filled in place."""
    role: Literal["state", "reward", "term"]
    """A state, such as a reading or a setting, may be held. A term is only used in the reward."""
    refusal: Callable[[int, str], SeqrlError]
    """From the row and the remedy."""
    spare: np.ndarray | None = None
    """[N] The rows whose cell belongs to no step."""
    late: bool = False
    """Each cell belongs to the step of the row above."""
    coded: bool = False


def settle(columns: Sequence[Gaps], last: np.ndarray, rules: Rules) -> tuple[np.ndarray, list[str]]:
    """Refuse or fill. Returns [N] the steps that are to be dropped, and notes."""
    dropped, notes, refused = np.zeros(len(last), bool), [], []
    for column in columns:
        unknown = np.isnan(column.values)
        used = np.ones_like(unknown) if column.spare is None else ~column.spare
        if not len(rows := np.flatnonzero(unknown & used)):
            continue
        rule = _rule_for(column, rows, np.flatnonzero(~unknown & used), last, rules)
        if rule == "refuse":
            refused.append((int(rows[0]), column))
        elif rule == "drop":
            dropped[rows - column.late] = True
        elif unknown.all():
            raise column.refusal(rows[0], "No value in it is usable. Leave the column out.")
        else:
            column.values[rows] = _fill(column, rows, np.flatnonzero(~unknown & used), last, rule)
            how = "the episode's previous value, else its first" if rule == "previous" else rule
            notes.append(f"Filled {len(rows):,} values of {column.name!r} with {how}.")
    if refused:
        row, column = min(refused, key=lambda x: x[0])
        raise column.refusal(row, REMEDY)
    return dropped, notes


def _rule_for(
    column: Gaps, rows: np.ndarray, known: np.ndarray, last: np.ndarray, rules: Rules
) -> Rule:
    named = rules.of([column.name, *["reward"] * (column.role == "reward")])
    rule = rules.default if named is None else named
    if column.role == "state" or rule not in ("previous", "drop"):
        return rule
    # Rewards that stand only on the last rows of episodes are the outcomes, and the rest are 0.
    if named is None and column.role == "reward" and 0 < len(known) < len(rows):
        ending = last if column.spare is None else last | np.roll(last & column.spare, -1)
        if ending[known].all():
            return 0.0
    if rule == "previous" and (named is None or column.role == "reward"):
        choices = "0 if nothing was earned" if column.role == "reward" else "previous if it held"
        raise column.refusal(
            rows[0],
            f"A reward is never copied from another row. Add to --missing {column.name}=drop if "
            f"the value is unknown, or {column.name}={choices}: --missing previous,NAME=RULE.",
        )
    return rule


def _fill(column: Gaps, rows: np.ndarray, known: np.ndarray, last: np.ndarray, rule: Rule) -> Any:
    if rule != "previous":
        if column.coded:
            remedy = "A number cannot stand in for a category. Use --missing previous or drop."
            raise column.refusal(rows[0], remedy)
        return rule
    episodes = np.cumsum(last) - last
    after = np.searchsorted(known, rows)
    known = np.append(known, rows[0]) if not len(known) else known
    before, later = known[np.maximum(after - 1, 0)], known[np.minimum(after, len(known) - 1)]
    sources = np.where(episodes[before] == episodes[rows], before, later)
    if (alone := (episodes[sources] != episodes[rows]) | np.isnan(column.values[sources])).any():
        remedy = "Its episode has no value to fill it from. Use --missing drop."
        raise column.refusal(rows[alone.argmax()], remedy)
    return column.values[sources]


def rest_of_episode(dropped: np.ndarray, last: np.ndarray) -> np.ndarray:
    """[N] The dropped steps and all after them, which would pass for a whole episode."""
    counts, first = np.cumsum(dropped), np.append(True, last[:-1])
    return counts > np.maximum.accumulate(np.where(first, counts - dropped, 0))


def dropping_note(count: int, continuing: bool) -> str:
    how = "cutting the log there"
    if not continuing:
        how = "from the first such value to the end of its episode, which counts as cut short"
    return f"Dropped {count:,} rows for missing values, {how}."
