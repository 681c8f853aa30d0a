"""From tables to a dataset: open, find the roles, read, order, split into episodes, assemble."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from seqrl.data.boundaries import Episodes, find_episodes, find_terminated
from seqrl.data.dataset import Dataset
from seqrl.data.missing import dropping_note, rest_of_episode
from seqrl.data.naming import key_of, listed
from seqrl.data.probabilities import logged_probabilities
from seqrl.data.reading import Reading
from seqrl.data.spaces import Space
from seqrl.data.storage import gather
from seqrl.data.tables.batches import by_step
from seqrl.data.tables.continuing import resample
from seqrl.data.tables.finder import Finder
from seqrl.data.tables.intervals import regular_interval
from seqrl.data.tables.leaves import assemble, typed_actions
from seqrl.data.tables.log import Log, read_log, with_rows
from seqrl.data.tables.long_form import widened
from seqrl.data.tables.options import REWARD_FIELDS, TableOptions, names_in
from seqrl.data.tables.ordering import arrange
from seqrl.data.tables.roles import find_roles
from seqrl.data.tables.scan import Block
from seqrl.data.tables.sources import open_tables, source_name
from seqrl.data.tables.steps import earned, gather_evidence, settle_missing, unfinished
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import duration, zone_of
from seqrl.data.tables.written import Schema, read_written
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError

HINTS = ("decimal", "date_order", "dither_column")


def read_table(source: Any, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> Dataset:
    """`given` and `remembered` are fields of `TableOptions`."""
    replaced = [*HINTS, *(REWARD_FIELDS if given.keys() & REWARD_FIELDS else ())]
    options = TableOptions.merged(
        {name: x for name, x in remembered.items() if name not in replaced},
        given,
        hints={name: remembered[name] for name in HINTS if name in remembered},
    )
    if options.time_zone:
        zone_of(options.time_zone)
    with TemporaryDirectory() as scratch:
        tables, notes = open_tables(source, options, Path(scratch))
        if schema := Schema.shared_by(tables):
            options = TableOptions.merged(given, continuing=options.continuing)
            data = read_written(tables, schema, options)
            data = data or schema.added_to(_read(tables, schema.defaults_for(options), True))
        else:
            data = _read(tables, options, strict="reward_expression" in given)
    return data.replace(source=source_name(source), notes=(*notes, *data.notes))


def _read(tables: Sequence[Table], given: TableOptions, strict: bool) -> Dataset:
    for table in tables:
        table.verbatim = set(map(key_of, names_in(given.categorical_columns)))
    tables, options, long_log = [by_step(table, given) for table in tables], given, None
    if wide := widened(tables, given):
        tables, options, long_log = [wide[0]], *wide[1:]
    log = read_log(tables, find_roles(with_rows(tables), Finder.of(tables, options)), options)
    log.notes[:0] = long_log.notes if long_log else ()
    _check_roles(log, options)
    evidence = gather_evidence(log, arrange(log, options), options)
    if (episodes := find_episodes(evidence, options)) is None:
        raise SeqrlError(
            f"Nothing in {tables[0].name} marks where episodes end. Name the --episode-column or "
            "a --terminated-column, make each file one episode with --file-episodes separate, or "
            "say that the task never ends with --continuing (continuing=True)."
        )
    log.notes += episodes.notes
    dropped = settle_missing(log, episodes, options)
    reward = earned(log, episodes, dropped, options, strict)
    terminated = np.zeros(len(log.rows), bool)
    rewards = None if reward is None else reward.values[:, 0]
    running = unfinished(log, episodes.last)
    terminated[episodes.last], notes = find_terminated(
        evidence, episodes, rewards, running, options
    )
    log.notes += notes
    del evidence, rewards  # they hold on to arrays that are about to be replaced
    data = _dataset(log, episodes, dropped, terminated, reward, options)
    return data.replace(reading=_reading(log, long_log or log, data, given))


def _check_roles(log: Log, options: TableOptions) -> None:
    says_why = {"terminations", "truncations"} & set(log.roles.flags.values())
    if options.short_episodes and (says_why or options.continuing):
        raise SeqrlError("--short-episodes is for episodes without end flags. Leave it out.")
    if options.reward_next_row and not log.rewards:
        raise SeqrlError("--reward-next-row needs rewards. Name the --reward-column.")
    if options.observation_columns is None and len(log.rows) >= 20:
        seen, chosen = _fractional(log.observations[-1]), _fractional(log.actions[-1])
        for shared in seen.keys() & chosen.keys():
            raise SeqrlError(
                f"The observation {seen[shared]!r} equals the action {chosen[shared]!r}, "
                "so a policy may be seeing its own answer. Name the --observation-columns, with "
                "it only if it is known before the action is chosen."
            )


def _fractional(block: Block) -> dict[bytes, str]:
    """The columns that cannot be alike by chance, each under its first values."""
    columns = () if block.coded else zip(block.names, block.values[:1000].T, strict=True)
    return {x.tobytes(): name for name, x in columns if len(np.unique(x % 1)) > 10}


def _dataset(
    log: Log,
    episodes: Episodes,
    dropped: np.ndarray,
    terminated: np.ndarray,
    reward: Block | None,
    options: TableOptions,
) -> Dataset:
    last, final, roles, observed = episodes.last, episodes.final, log.roles, None
    if episodes.late_actions:
        for block in filter(None, (*log.actions, log.probabilities, log.dither)):
            block.values = np.roll(block.values, -1, axis=0)
    if dropped.any():
        dropped = dropped if options.continuing else rest_of_episode(dropped, last)
        log.notes.append(dropping_note(int((dropped & ~final).sum()), options.continuing))
    complete = not dropped.any() and options.resample is None
    if dropped.any() or final.any():
        if not len(steps := np.flatnonzero(~dropped & ~final)):
            raise SeqrlError(
                "No step is left: every episode starts with a missing value, or has only its "
                "final observation. Fill with --missing previous, or leave out a column."
            )
        terminated = (terminated | np.roll(terminated & final, -1))[steps]
        last = last[steps] | np.append(np.diff(steps) > 1, True)
        if complete and np.append(final, False)[steps[last] + 1].all():
            observed = _with_finals(log, steps, steps[last] + 1)
        log.rows.take(steps)
    if not (numbers := log.actions[-1]).coded:
        log.actions[-1:] = typed_actions(numbers, options.action_type, len(log.actions) == 1)
        typed = [x for x in log.actions if x is numbers or x not in log.rows.blocks]
        log.rows.exchange([numbers], typed)
    elif options.action_type in ("continuous", "count"):
        raise SeqrlError("The actions are text, so not numbers. Leave out --action-type.")
    if options.resample is not None:
        means = [x for x in (*log.actions, log.dither) if x and not x.coded]
        last = resample(log, last, reward, means, options)
        terminated = np.zeros(len(last), bool)
    if observed is None:
        observed = (*assemble(log.observations, roles.observations), None)
        if complete and log.following and len(log.observations) == 1:
            finals = log.following.values[last]
            observed = (*observed[:2], None if np.isnan(finals).any() else finals)
    actions, action_space = assemble(log.actions, roles.actions)
    if log.dither:
        blank = int(np.isnan(log.dither.values).sum())
        blanks = f" Its {blank:,} cells without a number count as none." * bool(blank)
        log.notes.append(f"The dither is in {listed(roles.dither)}.{blanks}")
    if roles.unused:
        log.notes.append(f"Unused columns: {listed(roles.unused, 200)}.")
    return Dataset.from_arrays(
        observations=observed[0],
        observation_space=observed[1],
        final_observations=observed[2],
        actions=actions,
        action_space=action_space,
        rewards=None if reward is None else reward.values,
        probabilities=_probabilities(log, actions, action_space, options),
        dither=log.dither and log.dither.values,
        terminations=terminated,
        truncations=last & ~terminated,
        continuing=options.continuing,
        sentinels=(),
    ).replace(notes=tuple(log.notes))


def _with_finals(
    log: Log, steps: np.ndarray, finals: np.ndarray
) -> tuple[Tree, Space, Tree] | None:
    """Observations, their space and final observations, whose categories must share codes."""
    if any(np.isnan(block.values).any() for block in log.observations if block.gappy.any()):
        return None
    tree, space = assemble(log.observations, log.roles.observations)
    log.rows.exchange(log.observations, [])
    arrays = space.split(tree, "observations")
    kept, final = (space.join([gather(x, rows) for x in arrays]) for rows in (steps, finals))
    return kept, space, final


def _probabilities(
    log: Log, actions: Tree, space: Space, options: TableOptions
) -> np.ndarray | None:
    if log.probabilities is None or options.resample is not None:
        return None
    leaf = space.leaves[0]
    chosen = actions if len(space.leaves) == 1 and leaf.kind == "discrete" else None
    if chosen is not None and leaf.labels and log.probabilities.width > 1:  # they count from 0
        chosen = np.array(leaf.labels)[chosen] if type(leaf.labels[0]) is int else None
    found = logged_probabilities(log.probabilities.values, log.roles.logarithms, chosen)
    if found is None and options.probability_column:
        raise SeqrlError(f"{listed(log.probabilities.names)} must hold probabilities above 0.")
    if found is None:
        log.notes.append(f"{listed(log.probabilities.names)} holds no usable probabilities.")
    return found


def _reading(log: Log, source: Log, data: Dataset, given: TableOptions) -> Reading:
    """The options with which a later log gives the same columns, whatever values it happens to
    hold. `source` is the log as the files have it."""
    roles, options = log.roles, given.model_dump(mode="json", exclude_defaults=True)
    coded = [x.names[0] for x in log.actions if x.coded and x.kind != "words"]
    options |= {"observation_columns": roles.observations, "action_columns": roles.actions}
    if categorical := sorted({*roles.categorical, *coded}):
        options["categorical_columns"] = categorical
    if numbers := [block for block in log.actions if not block.coded]:
        options["action_type"] = "count" if numbers[0].whole else "continuous"
    options |= {"dither_column": roles.dither} if roles.dither else {}
    found = {"date_order": source.date_order, "decimal": source.rows.decimal}
    options = given.hints | {name: x for name, x in found.items() if x} | options
    step, last = None, data.terminations | data.truncations
    if given.resample is not None:
        step = duration(given.resample, "resample", log.dated)
    elif log.times is not None and not roles.order.counted:
        step = regular_interval(log.times, last)
    return Reading(options=options, step=step, dated=log.dated, units=_units(log))


def _units(log: Log) -> dict[str, str]:
    roles, units = log.roles, dict[str, str]()
    for table in (x for x in log.rows.tables if x.units):
        for name in (*roles.observations, *roles.actions, *roles.reward):
            if (unit := table.unit(name)) and units.setdefault(name, unit) != unit:
                raise SeqrlError(
                    f"{name} is in {unit} in {table.name}, but in {units[name]} in an earlier "
                    "file. Convert one of them, or correct its row of units."
                )
    return units
