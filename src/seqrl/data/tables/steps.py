"""From rows in order to steps: where episodes end, what is missing, and what each action earned."""

from functools import partial

import numpy as np

from seqrl.data import fields
from seqrl.data.boundaries import Episodes, Evidence, ends_of, find_breaks
from seqrl.data.chunking import last_of
from seqrl.data.leaves import LARGEST_VALUE
from seqrl.data.missing import Gaps, Rules, settle
from seqrl.data.naming import spelling_of
from seqrl.data.tables.continuing import cut_at_gaps
from seqrl.data.tables.intervals import GAP, usual_interval
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.scan import Block
from seqrl.errors import SeqrlError


def gather_evidence(log: Log, groups: np.ndarray, options: TableOptions) -> Evidence:
    _check_flags(log, Rules(options.missing))
    evidence, last = log.evidence(), last_of(groups)
    if options.continuing:
        last = cut_at_gaps(log, last, options)
    if log.episode is not None or last[:-1].any() or options.file_episodes == "separate":
        if log.episode is None:  # flags on two rows running are then an episode of one step
            last |= (flagged := evidence.flagged()) & np.append(flagged[1:], False)
        evidence.ids = np.cumsum(last, dtype=np.int32) - last
    # LeRobot sets next.done on the last few frames.
    names = {fields.plain(x) for x in (*log.roles.order.episode, *log.roles.flags)}
    evidence.only_ids = {"episode_index", "next_done"} <= names
    evidence.ordered = log.time is not None
    evidence.counter = None if log.counter is None else log.counter.values[:, 0]
    evidence.actions = [x.values + 1 if x.coded else x.values for x in log.actions]  # 0 is spare
    if log.rewards and not log.roles.expression:
        evidence.rewards = log.rewards[0].values[:, 0]
    if log.following is not None:
        evidence.breaks = find_breaks([log.observations[-1].values], [log.following.values])
    return evidence


def _check_flags(log: Log, rules: Rules) -> None:
    """A lost flag could join two episodes, unless ids keep them apart or the user vouches for 0."""
    if (block := log.flags) is None or not block.gappy.any():
        return
    acted = ~np.all([np.isnan(x.values).all(1) for x in log.actions], axis=0)
    for i in np.flatnonzero(block.gappy).tolist():
        name, lost = block.names[i], np.isnan(block.values[:, i]) & acted
        rule = rules.default if (named := rules.of([name])) is None else named
        if not lost.any() or log.roles.flags[name] == "successes":
            continue
        if rule != 0 and (rule == "refuse" or log.episode is None):
            remedy = f"Correct it, or give --missing {name}=0 if it means false."
            raise log.unreadable(block, i, int(lost.argmax()), remedy)
        log.notes.append(f"{lost.sum():,} missing flags in {name!r} count as false.")


def settle_missing(log: Log, episodes: Episodes, options: TableOptions) -> np.ndarray:
    """Refuse or fill the unreadable cells. Returns [N] the steps that are to be dropped."""
    rules, roles, first = Rules(options.missing), log.roles, np.append(True, episodes.last[:-1])
    # A held reading may enter an expression, unless all do: that would copy the reward.
    states = {*roles.observations, *roles.actions}
    if all(x.gappy[0] for x in log.rewards) and log.rewards:
        lost = np.all([np.isnan(x.values[:, 0]) for x in log.rewards], axis=0)
        if (lost & ~(first if episodes.late_rewards else episodes.final)).any():
            states = set()
    rules.check([*roles.observations, *roles.actions, *roles.reward, *roles.flags])
    columns = []
    for blocks, late in (
        (log.observations, False),
        (log.actions, episodes.late_actions),
        (log.rewards, episodes.late_rewards),
    ):
        for block, i in ((x, i) for x in blocks for i in np.flatnonzero(x.gappy).tolist()):
            name, spare = block.names[i], first if late else episodes.final
            earns = blocks is log.rewards and not (roles.expression and name in states)
            role = ("term" if roles.expression else "reward") if earns else "state"
            refusal = partial(log.unreadable, block, i)
            columns.append(Gaps(name, block.values[:, i], role, refusal, spare, late, block.coded))  # type: ignore[arg-type]
    dropped, notes = settle(columns, episodes.last, rules)
    log.notes += dict.fromkeys(notes)
    return dropped


def earned(
    log: Log, episodes: Episodes, dropped: np.ndarray, options: TableOptions, strict: bool
) -> Block | None:
    """What each row's action earned. If `strict`, an expression's labels must occur in the log."""
    if not log.rewards:
        log.notes.append(
            "No rewards. Give --reward-column, --cost-column or --reward-expression to have some."
        )
        return None
    if (expression := log.roles.expression) is None:
        values = log.rewards[0].values[:, 0]
        values = values if options.cost_column is None else 0 - values
    else:
        blocks = dict(zip(expression.columns, log.rewards, strict=True))
        codes = {
            x: partial(_codes_of, y, y.names[0] in log.roles.categorical) for x, y in blocks.items()
        }
        for name, label in expression.labels:
            if strict and not codes[name](label):
                raise SeqrlError(
                    f"The reward expression compares {name!r} with {label!r}, which it never "
                    f"holds. Use one of {list(blocks[name].codes)[:20]}."
                )
        values = expression({name: (x.values[:, 0], codes[name]) for name, x in blocks.items()})
    if episodes.late_rewards:
        values = np.roll(values, -1)
    used = ~dropped & ~episodes.final
    if expression and (wrong := used & ~(np.abs(values) < LARGEST_VALUE)).any():
        row = int(wrong.argmax())
        raise SeqrlError(
            f"{log.rows.locate(row + episodes.late_rewards)}: the reward expression gives "
            f"{values[row]}. Guard divisions, roots and logarithms with max or where."
        )
    reward = Block(["reward"], "number")
    reward.values = values.astype(np.float32, copy=False)[:, None]
    log.rows.exchange(log.rewards, [reward])
    return reward


def _codes_of(block: Block, verbatim: bool, label: str) -> list[int]:
    spelling = str if verbatim else spelling_of
    return [code for text, code in block.codes.items() if spelling(text) == spelling(label)]


def unfinished(log: Log, last: np.ndarray) -> np.ndarray:
    """[E] Which episodes were still running when the log stopped."""
    starts, ends = ends_of(last)
    times, origins = log.times, log.rows.origins
    if times is not None:
        interval = usual_interval(times, last)
        # One clock runs through all episodes, unless most start at the same reading.
        if np.median(times[starts]) - times[starts].min() > GAP * interval:
            return times[ends - 1] >= times.max() - interval / 2
    numbered = log.episode is not None and all(map(str.isdigit, log.episode.codes))
    if times is not None and numbered:
        latest = len(ends) - 1
    elif (origins[starts] > origins[ends - 1]).any():  # newest first
        latest = int(origins[ends - 1].argmin())
    else:
        latest = int(origins[ends - 1].argmax())
    return np.arange(len(ends)) == latest
