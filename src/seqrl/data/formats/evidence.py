"""What the arrays of a file show about where episodes end."""

from collections.abc import Callable, Sequence

import numpy as np

from seqrl.data.boundaries import KINDS, Evidence, find_restarts
from seqrl.data.chunking import flags_at
from seqrl.data.formats.members import Fields, is_certain
from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError

CHANCE = 1e-3
SAMPLE_NUMBERS = 2**18


def gather_flags(source: Source, fields: Fields, rows: int, episode: int | None = None) -> Evidence:
    """From the flags, row numbers and lengths of a flat log, or of one listed `episode`."""
    evidence, by_episode = Evidence(rows), []
    if episode is not None:
        evidence.locate = f"episode {episode}, step {{}}".format
    for kind in KINDS:
        for name, stored in fields.get(kind, {}).items():
            values = source.load(stored, name)
            if episode is not None and values.size == rows + 1 and not _is_list(values):
                values = _by_step(kind, values.reshape(-1))
            if values.size == rows and values.ndim:
                _add(evidence, kind, name, values)
            elif _is_list(values) or kind == "beginnings":
                if kind == "beginnings" and values.size and values.flat[0] == 1:
                    values = values - _is_list(values)  # MATLAB, R and Julia count from 1
                if values.ndim and (is_certain(kind, name) or _spans(kind, values, rows)):
                    _add(evidence, kind, name, values)
            elif kind != "continues" or values.ndim or not values:  # a scalar discount is no flag
                by_episode.append((kind, name, values))
    if "lengths" in fields:
        _add_lengths(evidence, source.load(fields["lengths"], "lengths"), episode is None)
    for kind, name, values in by_episode:
        last = flags_at(np.array([-1]), rows)
        if episode is None or values.size > 1:
            last |= evidence.flagged()
            if len(ids := source.load(fields.get("ids", np.zeros(0)), "ids").reshape(-1)) == rows:
                last[:-1] |= ids[1:] != ids[:-1]
        if values.size == last.sum():
            flags = np.full(rows, kind == "continues")
            flags[last] = values.reshape(-1)
            evidence.add(kind, name, flags)
        elif values.ndim and is_certain(kind, name):
            raise SeqrlError(
                f"{name} has shape {values.shape}, and there are {rows:,} steps"
                f"{'' if episode is None else f' in episode {episode}'}. Give one flag a step."
            )
    return evidence


def _is_list(values: np.ndarray) -> bool:
    """Of row numbers, as opposed to flags or discounts."""
    return values.dtype.kind in "iuf" and bool((values > 1).any())


def _spans(kind: str, numbers: np.ndarray, rows: int) -> bool:
    """Row numbers reach an end of the log, and the coordinates of a `start` hardly ever do."""
    first, last = numbers.flat[0] == 0, rows - 1 <= numbers.flat[-1] <= rows
    ends = {"beginnings": first, "endings": last, "resets": first or last}
    return ends.get(kind, kind in ("terminations", "truncations", "dones"))


def _by_step(kind: str, values: np.ndarray) -> np.ndarray:
    """From T + 1 flags, which go with the observations unless the last is only padding."""
    padded = bool(values[-2]) != (kind == "continues")
    return values[:-1] if padded or kind == "beginnings" or values[0] > values[1] else values[1:]


def _add(evidence: Evidence, kind: str, name: str, values: np.ndarray) -> None:
    if kind == "continues" and evidence.flags:
        zeros = values.reshape(-1) == 0
        if 2 * (zeros[1:] & zeros[:-1]).sum() > zeros.sum():
            return  # zeros in long runs select rows, and end no episodes
    try:
        evidence.add(kind, name, values)
    except SeqrlError:
        if is_certain(kind, name):
            raise


def _add_lengths(evidence: Evidence, lengths: np.ndarray, needed: bool) -> None:
    ends = np.cumsum(lengths[lengths > 0])
    if lengths.ndim and len(ends) and ends[-1] == evidence.rows:
        evidence.add("endings", "lengths", flags_at(ends.astype(int) - 1, evidence.rows))
    elif needed and not evidence.flags and lengths.ndim and len(lengths) != evidence.rows:
        raise SeqrlError(
            f"The lengths of its episodes add up to {lengths.sum():,}, and there are "
            f"{evidence.rows:,} actions. List the steps of every episode."
        )


def jumps_after(observations: Sequence[np.ndarray], rows: np.ndarray, *beside: np.ndarray) -> bool:
    """Whether the observation changes far more after `rows`, as in a reset, than it usually does
    and than after each set of rows `beside` them."""
    array = next((x for x in observations if x.dtype.kind == "f"), np.zeros(1))
    count = max(8, SAMPLE_NUMBERS // max(1, array[0].size))

    def changes(places: np.ndarray) -> np.ndarray:
        places = places[places < len(array) - 1][:count]
        pairs = array[np.stack([places, places + 1])].astype(float)
        apart = np.ptp(np.nan_to_num(pairs, posinf=0, neginf=0), 0)
        return apart.mean(tuple(range(1, apart.ndim)))

    if len(own := changes(rows)) < 3:
        return False
    usual = max(changes(x).mean() for x in (np.arange(count), *beside))
    return bool(np.median(own) > (2 + 8 / len(own)) * usual)  # a few may be large by chance


def resetting_rows(
    evidence: Evidence,
    observations: Sequence[np.ndarray],
    rewards: np.ndarray | None,
    follows: Callable[[np.ndarray, np.ndarray], np.ndarray] | None,
) -> np.ndarray | None:
    """The steps that only reset an environment, as Gymnasium's vectors take after each flag.

    Such a row holds the final observation, and earns nothing.
    """
    inner = evidence.flagged()[:-1]
    if evidence.ids is not None:
        inner &= evidence.ids[1:] == evidence.ids[:-1]
    rows, first = np.flatnonzero(inner) + 1, observations[0]
    if len(rows) < 2 or evidence.padded or len(first) != evidence.rows:
        return None
    if any((x[rows] != x[rows]).all() for x in evidence.actions):
        return None  # rows with no action are known as final observations, and kept as those
    if rewards is not None and (rewards.dtype.kind not in "biuf" or rewards[rows].any()):
        return None
    if (follows and not follows(rows - 1, rows).all()) or jumps_after(observations, rows - 1):
        return None
    if rewards is not None and rewards[0].any():  # which a true first step did earn
        zeros = (evidence.rows - np.count_nonzero(rewards) - len(rows) + 1) / evidence.rows
        if zeros ** len(rows) < CHANCE:
            return rows
    inside = rows[rows < evidence.rows - 1][:64]
    at, after = ((first[x] == first[0]).reshape(len(x), -1).all(1) for x in (inside, inside + 1))
    one_start = len(inside) > 4 and after.all() and at.mean() < 0.5
    return rows if one_start or jumps_after(observations, rows, rows - 1, rows - 2) else None


def settle_late_flags(
    source: Source, evidence: Evidence, observations: Sequence[np.ndarray]
) -> None:
    """A loop like CleanRL's stores the `done` of the step before, on an episode's first row."""
    kinds = evidence.flags.keys() & {"terminations", "truncations", "dones"}
    rows = np.flatnonzero(evidence.flagged()[1:-1]) + 1
    if evidence.flags.keys() - {"successes"} != kinds or len(rows) < 2:
        return
    proofs = [x for x in (evidence.breaks, find_restarts(evidence.counter)) if x is not None]
    unproven = not proofs and len(observations[0]) == evidence.rows
    if evidence.ids is not None:
        proofs.append(np.append(np.diff(evidence.ids) != 0, False))
    if any(x[rows].mean() > 0.5 for x in proofs):
        return
    if any(x[rows - 1].all() for x in proofs):
        evidence.flags |= {x: np.append(evidence.flags[x][1:], False) for x in kinds}
        source.note("End flags stand on the first row of the next episode, and are moved back.")
    elif unproven and jumps_after(observations, rows - 1, rows, rows[:-1] + 1):
        raise SeqrlError(
            "Its observations jump a row before the end flags. If those mark first steps, name "
            "them episode_starts. Otherwise flag the last step of each episode."
        )


def combined_ids(columns: Sequence[np.ndarray]) -> np.ndarray:
    """[N] For each row, the first row that agrees with it in all `columns`."""
    ids = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = np.unique(column.reshape(-1), return_inverse=True)[1]
        _, first, codes = np.unique(ids * len(ids) + codes, True, True)
        ids = first[codes]
    return ids


def interleaved_order(
    evidence: Evidence, follows: Callable[[np.ndarray, np.ndarray], np.ndarray] | None
) -> np.ndarray | None:
    """[N] The rows by episode, if episodes take turns. None if an id that returns is a new one.

    `follows` says which of some rows lead to some others, where the log shows that.
    """
    ids = evidence.ids
    if ids is None or (ids[1:] >= ids[:-1]).all():
        return None
    order = np.argsort(ids, kind="stable")
    same = ids[order[1:]] == ids[order[:-1]]
    seams = same & (np.diff(order) > 1)
    before, after, flagged = order[:-1][seams], order[1:][seams], evidence.flagged()
    if evidence.counter is not None:
        joined = evidence.counter[after] > evidence.counter[before]
    elif follows:
        joined = follows(before, after)
    else:
        runs = (ids[1:] != ids[:-1]).sum()
        all_flagged = 2 * flagged[order[:-1][~same]].sum() > (~same).sum()
        joined = ~flagged[before] & (all_flagged or 2 * runs > len(ids))
    return order if 2 * joined.sum() > len(joined) else None
