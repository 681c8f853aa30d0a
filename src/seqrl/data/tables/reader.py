"""From tables to a dataset."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from seqrl.data.dataset import LARGEST_VALUE, Dataset
from seqrl.data.naming import listed
from seqrl.data.spaces import Space, Tree
from seqrl.data.tables.continuing import cut_at_gaps, resample
from seqrl.data.tables.endings import infer_terminated
from seqrl.data.tables.leaves import assemble, discrete_actions, split_off
from seqrl.data.tables.log import Log, read_log
from seqrl.data.tables.missing import rest_of_episode, settle_missing
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.ordering import arrange, ends_of
from seqrl.data.tables.parquet import Schema, read_written
from seqrl.data.tables.roles import Roles, find_roles
from seqrl.data.tables.scan import Block, gather
from seqrl.data.tables.sources import open_tables, source_name
from seqrl.data.tables.sql import connect
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import zone_of
from seqrl.errors import SeqrlError


def read_table(source: Any, options: TableOptions) -> Dataset:
    if options.time_zone:
        zone_of(options.time_zone)
    with TemporaryDirectory() as scratch, closing(connect(options.time_zone)) as connection:
        tables, notes = open_tables(source, options, connection, Path(scratch))
        schema = Schema.shared_by(tables)
        data = read_written(tables, schema, options) if schema else None
        if data is None:
            data = _read(tables, schema.defaults_for(options) if schema else options)
            data = data.replace(**schema.facts) if schema else data
    return data.replace(source=source_name(source), notes=(*notes, *data.notes))


def _read(tables: list[Table], options: TableOptions) -> Dataset:
    roles = find_roles(tables, options)
    _check_roles(roles, options, tables[0].name)
    log = read_log(tables, roles, options)
    last = arrange(log, options)
    if options.continuing:
        last = cut_at_gaps(log, last, options)
    dropped = settle_missing(log, last, options)
    reward = _reward(log, roles, last, dropped, options)
    terminated = _terminated(log, last, reward, options)
    # With late rewards, an episode's last row is no step but its final observation.
    spare = last & options.reward_next_row
    if dropped.any() and not options.continuing:
        dropped = rest_of_episode(dropped, last)
    observed = None
    if dropped.any() or spare.any():
        steps, last, terminated = _remaining(log, last, terminated, dropped, spare, options)
        if not dropped.any() and options.resample is None:
            observed = _with_finals(log, roles, steps, steps[last] + 1)
        log.rows.take(steps)
    _type_actions(log, options)
    if options.resample is not None:
        means = [block for block in log.actions if not block.coded]
        last = resample(log, last, reward, means, options)
        terminated = np.zeros(len(last), bool)
    observations, observation_space, final_observations = observed or (
        *assemble(log.observations, roles.observations),
        None,
    )
    actions, action_space = assemble(log.actions, roles.actions)
    if roles.unused:
        log.notes.append(f"Unused columns: {listed(roles.unused, 200)}.")
    return Dataset.from_arrays(
        observations=observations,
        actions=actions,
        rewards=None if reward is None else reward.values,
        terminations=terminated,
        truncations=last & ~terminated,
        final_observations=final_observations,
        observation_space=observation_space,
        action_space=action_space,
        continuing=options.continuing,
        sentinels=(),
    ).replace(notes=tuple(log.notes))


def _check_roles(roles: Roles, options: TableOptions, name: str) -> None:
    flagged = roles.terminated or roles.truncated
    if not (roles.episode or flagged or options.continuing or options.file_episodes == "separate"):
        raise SeqrlError(
            f"Nothing in {name} marks where episodes end. Name the --episode-column or a "
            "--terminated-column, make each file one episode with --file-episodes separate, or "
            "say that the task never ends with --continuing (continuing=True)."
        )
    if options.short_episodes and (flagged or options.continuing):
        raise SeqrlError("--short-episodes is for episodes without end flags. Leave it out.")
    if options.reward_next_row and not roles.reward:
        raise SeqrlError(f"--reward-next-row needs rewards. Name the --reward-column of {name}.")


def _reward(
    log: Log, roles: Roles, last: np.ndarray, dropped: np.ndarray, options: TableOptions
) -> Block | None:
    """What each row's action earned."""
    if not roles.reward:
        log.notes.append(
            "No rewards. Give --reward-column, --cost-column or --reward-expression to have some."
        )
        return None
    if roles.expression is None:
        values = log.rewards[0].values[:, 0]
        values = values if options.cost_column is None else 0 - values
    else:
        inputs = zip(roles.expression.columns, log.rewards, strict=True)
        values = roles.expression({name: (x.values[:, 0], list(x.codes)) for name, x in inputs})
    if options.reward_next_row:
        values = np.where(last, np.nan, np.roll(values, -1))
    if roles.expression is not None:
        wrong = ~(np.abs(values) < LARGEST_VALUE) & ~dropped & ~(last & options.reward_next_row)
        if wrong.any():
            row = int(wrong.argmax())
            raise SeqrlError(
                f"{log.rows.locate(row + options.reward_next_row)}: the reward expression gives "
                f"{values[row]}. Guard divisions, roots and logarithms with max or where."
            )
    reward = Block(["reward"], "number")
    reward.values = values.astype(np.float32, copy=False)[:, None]
    log.rows.exchange(log.rewards, [reward])
    log.rewards = [reward]
    return reward


def _terminated(
    log: Log, last: np.ndarray, reward: Block | None, options: TableOptions
) -> np.ndarray:
    """[N] The rows on which the task ended an episode."""
    terminated = np.zeros(len(last), bool)
    if log.terminated is not None:
        terminated = log.terminated.values[:, 0] == 1
    if options.continuing:
        return terminated
    if not log.flags:
        rewards = None if reward is None else reward.values[:, 0]
        shifted = last | (np.append(last[1:], True) & options.reward_next_row)
        terminated[last] = infer_terminated(
            log, last, None if rewards is None else rewards[~shifted], options.short_episodes
        )
    elif unflagged := (last & ~log.flagged()).sum():
        log.notes.append(f"{unflagged:,} episodes have no end flag. They are kept as truncated.")
    return terminated


def _remaining(
    log: Log,
    last: np.ndarray,
    terminated: np.ndarray,
    dropped: np.ndarray,
    spare: np.ndarray,
    options: TableOptions,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that stay, which of them end an episode, and which are terminations."""
    steps = np.flatnonzero(~dropped & ~spare)
    if not len(steps):
        raise SeqrlError(
            "No step is left: every episode starts with a missing value, or has one row and a "
            "reward on the next. Fill with --missing previous, or leave out a column."
        )
    if spare.any():
        starts, ends = ends_of(last)
        log.notes.append(
            f"Rewards come from the next row, so the last row of each of {len(ends):,} episodes "
            f"is no step. {(ends - starts == 1).sum():,} had no other row."
        )
        terminated = np.append(terminated[1:], False)
    if lost := (dropped & ~spare).sum():
        how = "cutting the log there"
        if not options.continuing:
            how = "from the first such value to the end of its episode, which counts as cut short"
        log.notes.append(f"Dropped {lost:,} rows for missing values, {how}.")
    return steps, last[steps] | np.append(np.diff(steps) > 1, True), terminated[steps]


def _with_finals(
    log: Log, roles: Roles, steps: np.ndarray, finals: np.ndarray
) -> tuple[Tree, Space, Tree]:
    """Observations, their space and final observations, whose categories must share codes."""
    tree, space = assemble(log.observations, roles.observations)
    log.rows.exchange(log.observations, [])
    arrays = space.split(tree, "observations")
    kept, final = (space.join([gather(x, rows) for x in arrays]) for rows in (steps, finals))
    return kept, space, final


def _type_actions(log: Log, options: TableOptions) -> None:
    if discrete := discrete_actions(log.actions, options.action_type):
        numbers = log.actions.pop()
        parts = split_off(numbers, discrete)
        log.actions += parts
        log.rows.exchange([numbers], parts)
