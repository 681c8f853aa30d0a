"""Where episodes end, and how: one rule for every format.

A reader gathers all that its rows show as `Evidence`. An episode ends wherever any of it says so.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqrl.data.chunking import chunks, flags_at, last_of
from seqrl.data.fields import FLAGS, LOOSE_FLAGS, plain
from seqrl.data.options import LogOptions
from seqrl.data.sentinels import CUSTOMARY
from seqrl.errors import SeqrlError

KINDS = sorted(FLAGS | LOOSE_FLAGS, key=lambda x: x == "continues")  # the least certain last
PADDED = {"is_first", "is_last", "discount"}  # logs with these keys put zeros in spare cells


@dataclass
class Evidence:
    """Of N rows in order. Flags are [N] booleans, by their kind:

    terminations  the task ended the episode    endings     it ended, for whatever reason
    truncations   a time limit did              beginnings  an episode starts
    dones         one of those two              successes   an end here is a termination
    continues     false at a termination        resets      beginnings or endings
    """

    rows: int
    locate: Callable[[int], str] = "row {}".format
    flags: dict[str, np.ndarray] = field(default_factory=dict)
    ids: np.ndarray | None = None
    """[N] Each run of one value is an episode, or several."""
    only_ids: bool = False
    """The format says that `ids` alone give the ends, as its flags may be set earlier too."""
    counter: np.ndarray | None = None
    """[N] Step numbers, which start again with each episode."""
    breaks: np.ndarray | None = None
    """[N] From `find_breaks`."""
    ordered: bool = False
    """The order of the rows is known, so breaks on most of them do not mean a shuffle."""
    actions: Sequence[np.ndarray] = ()
    rewards: np.ndarray | None = None
    """With NaN for an empty cell. Spare cells show the rows that are no steps."""
    padded: bool = False

    def add(self, kind: str, name: str, values: np.ndarray) -> None:
        """Take the key `name`: a flag for each row, or a list of row numbers."""
        values = values.reshape(-1)
        self.padded |= plain(name) in PADDED
        if len(values) != self.rows:
            values = self._listed(kind, name, values)
        elif kind == "continues":
            values = values != 0  # a discount may lie between 0 and 1
        elif values.dtype != bool and len(wrong := np.flatnonzero((values != 0) & (values != 1))):
            raise SeqrlError(
                f"{name} is {values[wrong[0]]} at {self.locate(int(wrong[0]))}. Use only 0 and 1."
            )
        flags = values.astype(bool, copy=False)
        if kind == "resets":
            kind = "beginnings" if flags[0] else "endings"
        combine = np.logical_and if kind == "continues" else np.logical_or
        self.flags[kind] = combine(self.flags[kind], flags) if kind in self.flags else flags

    def flagged(self) -> np.ndarray:
        """[N] The rows that a flag makes the last of an episode."""
        flagged = np.zeros(self.rows, bool)
        for kind in self.flags.keys() & {"terminations", "truncations", "dones", "endings"}:
            flagged |= self.flags[kind]
        if "beginnings" in self.flags:
            flagged[:-1] |= self.flags["beginnings"][1:]
        if "continues" in self.flags:
            # RLDS has the zero discount on the step before the last row, and dm_env on the first.
            beside = np.roll(flagged, 1) | np.roll(flagged, -1)
            flagged |= ~self.flags["continues"] & ~(beside & self.padded)
        return flagged

    def _listed(self, kind: str, name: str, numbers: np.ndarray) -> np.ndarray:
        whole = len(numbers) and (numbers == np.floor(numbers)).all()
        numbers = numbers.astype(np.int64) if whole else np.array([-1])
        if numbers[0] < 0 or numbers[-1] > self.rows or (np.diff(numbers) <= 0).any():
            raise SeqrlError(
                f"{name} is neither a flag for each of the {self.rows:,} rows nor a rising list "
                "of row numbers. Give each array one row a step."
            )
        if kind == "beginnings" or (kind == "resets" and numbers[0] == 0):
            return flags_at(numbers[numbers < self.rows], self.rows)
        if numbers[-1] == self.rows:
            return flags_at(numbers[numbers > 0] - 1, self.rows)
        if numbers[-1] < self.rows - 1 and kind == "endings":
            raise SeqrlError(
                f"{name} stops at {numbers[-1]:,} of {self.rows:,} rows, so its numbers may be "
                "last rows or the rows after them. List the last episode's end too."
            )
        return flags_at(numbers, self.rows)


class Episodes(NamedTuple):
    last: np.ndarray
    """[N] The last row of each episode."""
    final: np.ndarray
    """[N] Those of them that are no step, and hold only the final observation."""
    late_actions: bool
    late_rewards: bool
    """The action, or the reward, of each step is logged on the row after its observation."""
    notes: tuple[str, ...]


def find_episodes(evidence: Evidence, options: LogOptions) -> Episodes | None:
    """None if the task has episodes, and nothing in the log could mark their ends."""
    last, notes = flags_at(np.array([-1]), evidence.rows), list[str]()
    if evidence.ids is not None:
        last = last_of(evidence.ids)
    idle = _rows_where(evidence.actions, np.isnan, evidence.rows)
    if not evidence.only_ids:
        last = _all_ends(evidence, last, idle, options.continuing, notes)
    marked = notes or evidence.ids is not None or evidence.flags.keys() - {"successes"}
    return _aligned(evidence, last, idle, options, notes) if marked or options.continuing else None


def _all_ends(
    evidence: Evidence, last: np.ndarray, idle: np.ndarray, continuing: bool, notes: list[str]
) -> np.ndarray:
    flagged, empty = evidence.flagged(), idle & _unearned(evidence, idle)
    # A flag on the last step, before the row of its final observation, belongs to that row.
    # If the log starts with such a row, they begin episodes instead.
    early = flagged & np.append(empty[1:], False) & ~last & ~empty[0]
    if early.any() and (evidence.ids is None or last[1:][early[:-1]].all()):
        flagged = flagged & ~early | np.append(False, early[:-1])
    if evidence.ids is not None and (inside := flagged & ~last).any():
        twice = inside[:-1] & flagged[1:]
        for proof in (evidence.breaks, find_restarts(evidence.counter)):
            twice &= True if proof is None else ~proof[:-1]  # an episode of one step
        if twice.any():
            raise SeqrlError(
                f"{evidence.locate(int(twice.argmax()))}: this row and the next of its episode "
                "both carry an end flag. Flag only an episode's last row."
            )
        notes.append(f"{inside.sum():,} end flags inside an episode id start a new episode.")
    last, breaks, restarts = last | flagged, evidence.breaks, find_restarts(evidence.counter)
    if breaks is not None and 2 * (breaks & ~last).sum() > evidence.rows:
        if restarts is None and not evidence.ordered:
            raise SeqrlError(
                "Most rows do not follow from the row before, so these are shuffled transitions. "
                "A sequence model needs whole episodes: save the steps in order."
            )
        breaks = None
    signs = {
        "the step counter starts again": restarts,
        "a next observation is not the following row's observation": breaks,
    }
    # Such a row may also be a gap in the log. It ends an episode only where all ends look so.
    if evidence.ids is None and not continuing and empty[flagged if flagged.any() else -1].all():
        signs["a row holds only an observation"] = empty
    for sign, rows in signs.items():
        if rows is not None and (new := rows & ~last).any():
            notes.append(f"Episodes are cut where {sign} ({new.sum():,} places).")
            last |= rows
    return last


def ends_of(last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[E] The first row of each episode, and the row after its last."""
    ends = np.flatnonzero(last) + 1
    return np.append(0, ends[:-1]), ends


def find_restarts(counter: np.ndarray | None) -> np.ndarray | None:
    """[N] The rows after which a counter starts again. None if it does not count steps."""
    if counter is None or len(counter) < 2:
        return None
    rises = counter[1:] > counter[:-1]
    back = counter[1:] < counter[:-1]
    again = (counter[1:] == counter.min()) & ~rises
    # The number of a phase stays for many rows, and a countdown or a size often falls.
    counts = 2 * rises.sum() >= (~back).sum() > 0
    restarts = again[back].all() or rises.sum() > 3 * back.sum()
    return np.append(back | again, False) if counts and restarts else None


def find_breaks(observations: Sequence[np.ndarray], following: Sequence[np.ndarray]) -> np.ndarray:
    """[N] The rows whose next observation, in `following`, is not that of the row below."""
    breaks = np.zeros(len(observations[0]), bool)
    for ours, theirs in zip(observations, following, strict=True):
        precision = 1e-3 if np.float16 in (ours.dtype, theirs.dtype) else 1e-5
        for (first, now), (_, then) in zip(chunks(ours[1:]), chunks(theirs[:-1]), strict=True):
            if len(rows := np.flatnonzero((now != then).any(1))):
                now, then = now[rows].astype(float), then[rows].astype(float)
                with np.errstate(invalid="ignore"):  # a missing value shows nothing
                    apart = abs(now - then) > 1e-6 + precision * abs(then)
                breaks[first + rows] |= (apart & ~_coded(now) & ~_coded(then)).any(1)
    return breaks


def _coded(values: np.ndarray) -> np.ndarray:
    """Which values are customary codes for no reading."""
    sizes = abs(values)
    suspects = np.unique(sizes[(sizes > 255) & (sizes == np.floor(sizes))])
    return np.isin(sizes, [x for x in suspects if CUSTOMARY.fullmatch(f"{x:.0f}")])


def _rows_where(arrays: Sequence[np.ndarray], test: Callable, rows: int) -> np.ndarray:
    """[N] The rows in which every value passes."""
    passing = np.full(rows, bool(arrays))
    for column in (column for x in arrays for column in x.reshape(rows, -1).T):
        if not passing.any():
            break
        passing &= test(column)
    return passing


def _unearned(evidence: Evidence, among: np.ndarray) -> np.ndarray:
    """[N] The rows of `among` whose reward is empty or zero."""
    rewards = evidence.rewards
    return among.copy() if rewards is None else among & ~(np.abs(rewards.reshape(-1)) > 0)


def _placeholders(
    evidence: Evidence, first: np.ndarray, last: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    """[N] The first and last rows whose action only fills a cell. `whole` are sure to be last."""
    actions, rows = evidence.actions, evidence.rows
    unearned = _unearned(evidence, np.ones(rows, bool))
    # Where nearly every step earns something, a reward of zero at every end is a spare cell too.
    dense = evidence.rewards is not None and 10 * unearned[~last & ~first].sum() < rows
    if evidence.padded:
        zero = _rows_where(actions, lambda x: x == 0, rows)
        spare = zero & (first & zero[first].all() | last & zero[whole].all())
        # RLDS leaves the action of an is_last row undefined, and some sets hold real steps there.
        if "endings" in evidence.flags and dense and unearned[whole].all():
            return spare | evidence.flags["endings"]
        return spare
    spared = dense and (unearned[whole].all() or unearned[first].all())
    if whole.sum() > 1 and not evidence.only_ids:
        for value in (-1, 0) if spared else [-1] * (evidence.rewards is None):
            spare = _rows_where(actions, lambda x, value=value: x == value, rows)
            if spare[whole].all() and not (spare & ~last).any():
                return spare
    return np.zeros(rows, bool)


def _aligned(
    evidence: Evidence, last: np.ndarray, idle: np.ndarray, options: LogOptions, notes: list[str]
) -> Episodes:
    """T steps may take T + 1 rows. Which cells are spare tells how they are laid out:

    RLDS          DreamerV3     DreamerV2
    o0 a0 r0      o0 a0 -       o0 -  -
    o1 -  -       o1 -  r0      o1 a0 r0
    """
    first, whole = np.append(True, last[:-1]), last.copy()
    whole[-1] = last.sum() == 1  # the log may stop within an episode
    idle = idle | _placeholders(evidence, first, last, whole)
    late_actions, late_rewards = False, options.reward_next_row
    final = last if late_rewards else _unearned(evidence, last & idle)
    regular = evidence.padded or (last.sum() > 1 and not options.continuing)
    if regular and _unearned(evidence, first)[first].all():
        late_actions = idle[first].all() and not idle[whole].all()
        if late_actions or (idle[whole].all() and not final[whole].all()):
            final, late_rewards = last, True
    if late_rewards:
        late = "Actions and rewards" if late_actions else "Rewards"
        notes.append(f"{late} come from the row after each observation.")
    if final.any():
        notes.append(f"The last row of {final.sum():,} episodes is their final observation.")
    return Episodes(last, final, bool(late_actions), late_rewards, tuple(notes))


def find_terminated(
    evidence: Evidence,
    episodes: Episodes,
    rewards: np.ndarray | None,
    unfinished: np.ndarray | None,
    options: LogOptions,
) -> tuple[np.ndarray, list[str]]:
    """[E] Which episodes the task ended, and notes on what was assumed.

    The return of a terminated episode is taken as it is. That of a truncated one is completed from
    the other episodes, so a wrong guess makes a failure look good, or a fragment look cheap.
    `unfinished` [E] are those that may have been running when the log stopped.
    """
    starts, ends = ends_of(episodes.last)
    lengths, flags = ends - starts - episodes.final[ends - 1], evidence.flags
    if options.continuing and not flags.keys() & {"terminations", "continues"}:
        return np.zeros(len(ends), bool), []

    def at_the_end(rows: np.ndarray) -> np.ndarray:
        return rows[ends - 1] | rows[starts + np.maximum(lengths, 1) - 1]

    if "terminations" in flags:
        return at_the_end(flags["terminations"]), []
    if "continues" in flags:
        stopped = at_the_end(~flags["continues"])
        if stopped.any() and (stopped[:-1].all() or "truncations" in flags):
            flags = flags | {"dones": ~flags["continues"]}  # zero at time limits too, as 1 - done
        elif stopped.any() or "dones" not in flags:
            return stopped, []
    told = flags.keys() & {"dones", "endings"} or evidence.only_ids
    if "successes" in flags and told and "truncations" not in flags:
        return at_the_end(flags["successes"]), []
    ended = at_the_end(flags.get("dones", flags.get("endings", np.zeros(evidence.rows, bool))))
    if "truncations" in flags:
        return ended & ~at_the_end(flags["truncations"]), []
    if "dones" in flags:
        longest = lengths == lengths.max()
        if options.short_episodes != "terminated" and (longest & ended).sum() >= _often(lengths):
            note = f"{longest.sum():,} episodes end after {lengths.max():,} steps: a time limit."
            return ended & ~longest, [note]
        return ended, []
    if unfinished is None:
        unfinished = np.arange(len(ends)) == len(ends) - 1
    earned = None if rewards is None else rewards[~episodes.last]
    unfinished = unfinished & ~ended & ~episodes.final[ends - 1]
    return _by_length(lengths, unfinished, earned, options.short_episodes)


def _often(lengths: np.ndarray) -> float:
    return max(3, len(lengths) / 10)


def _by_length(
    lengths: np.ndarray, unfinished: np.ndarray, rewards: np.ndarray | None, choice: str | None
) -> tuple[np.ndarray, list[str]]:
    counts = np.bincount(lengths if unfinished.all() else lengths[~unfinished])
    usual, longest = int(counts.argmax()), int(lengths.max())
    fixed = 2 * counts[usual] > counts.sum() and usual >= 0.9 * longest
    often_reached = (lengths == longest).sum() >= _often(lengths)
    limit = usual if fixed else longest if often_reached else longest + 1
    short = (lengths < limit) & ~unfinished
    alike = fixed or 2 * counts[math.ceil(0.9 * longest) :].sum() > counts.sum()  # loggers jitter
    cut_short = choice == "truncated" or (not choice and alike and _stopping_pays(rewards))
    assumed = []
    if full := (lengths >= limit).sum():
        assumed.append(f"{full:,} reached a time limit of {limit:,} steps")
    if short.any():
        how = "were cut short" if cut_short else "ended by themselves"
        other = "terminated" if cut_short else "truncated"
        assumed.append(f"{short.sum():,} {how} (if not, give --short-episodes {other})")
    if fragments := (unfinished & (lengths < limit)).sum():
        assumed.append(f"{fragments:,} at the end of the log may be unfinished, so truncated")
    note = f"No flag says why episodes ended. Assumed: {'; '.join(assumed)}."
    return short & (not cut_short), [note]


def _stopping_pays(rewards: np.ndarray | None) -> bool:
    """Whether short episodes would look best just for being short.

    That is so with costs, unless every step costs the same: then ending early is the task.
    """
    if rewards is None:
        return True
    known = rewards[np.isfinite(rewards)]
    return bool(len(known) and known.mean() < 0 and np.ptp(known) > 0)
