"""Logs of tasks that never end: gaps in time, and resampling."""

from collections.abc import Sequence

import numpy as np

from seqrl.data.boundaries import ends_of
from seqrl.data.chunking import last_of
from seqrl.data.tables.intervals import GAP, usual_interval
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.scan import Block
from seqrl.data.tables.times import duration
from seqrl.errors import SeqrlError


def cut_at_gaps(log: Log, last: np.ndarray, options: TableOptions) -> np.ndarray:
    """[N] Which rows end a stretch."""
    if log.times is None:
        if (options.max_gap, options.resample) != (None, None):
            raise SeqrlError("--max-gap and --resample need times. Name the --time-column.")
        log.notes.append("No time column, so gaps in the log cannot be seen.")
        return last
    usual = usual_interval(log.times, last)
    step = 0.0 if options.resample is None else duration(options.resample, "resample", log.dated)
    if step and GAP * step < usual:
        raise SeqrlError(
            f"--resample {options.resample} is finer than the log, whose rows are usually "
            f"{_span(log, usual)} apart. Give at least that."
        )
    longest = GAP * max(usual, step)
    if options.max_gap is not None:
        longest = duration(options.max_gap, "max_gap", log.dated)
    gaps = np.append(np.diff(log.times) > longest * (1 + 1e-6), False) & ~last
    if options.max_gap is None and gaps.sum() > max(10, len(gaps) / 5):
        raise SeqrlError(
            f"The times are irregular: rows are usually {_span(log, usual)} apart, but "
            f"{gaps.sum():,} of {len(gaps):,} wait over {_span(log, longest)}. Give a longer "
            "interval with --resample, or the longest pause to accept with --max-gap."
        )
    log.notes.append(
        f"Rows are usually {_span(log, usual)} apart. The log was cut at {gaps.sum():,} gaps of "
        f"more than {_span(log, longest)} (--max-gap)."
    )
    return last | gaps


def resample(
    log: Log, last: np.ndarray, reward: Block | None, means: Sequence[Block], options: TableOptions
) -> np.ndarray:
    """Make one row of each interval, and return which of the new rows end a stretch.

    It has the observation with which the interval began, so nothing is known ahead of time. The
    blocks in `means` are averaged.
    """
    assert log.times is not None and options.resample is not None
    step, times = duration(options.resample, "resample", log.dated), log.times
    starts, ends = ends_of(last)
    usual = min(step, usual_interval(times, last) or step)
    # Half a row's margin keeps a row that is logged a little early in its own interval.
    elapsed = times - np.repeat(times[starts], ends - starts) + usual / 2
    counts = (elapsed[ends - 1] // step).astype(np.int64) + 1
    firsts = np.cumsum(counts) - counts
    if counts.sum() > 100 * len(times):
        raise SeqrlError("Nearly all resampled steps would be empty. Give a smaller --max-gap.")
    bins = (elapsed // step).astype(np.int64) + np.repeat(firsts, ends - starts)
    sizes = np.bincount(bins)
    whole = np.ones(len(sizes), bool)
    whole[firsts + counts - 1] = elapsed[ends - 1] + usual >= counts * step
    if not whole.any():
        raise SeqrlError(f"No stretch of the log lasts {_span(log, step)}. Lower --resample.")
    rows = np.cumsum(sizes) - sizes - (sizes == 0)  # an empty interval holds the row before it
    combined = {}
    for block in (*means, *filter(None, [reward])):
        totals = np.array([np.bincount(bins, values) for values in block.values.T], float).T
        if block is not reward or options.resample_reward == "mean":
            totals = totals / np.maximum(sizes, 1)[:, None]
            totals[sizes == 0] = block.values[rows[sizes == 0]]
        totals = totals.round() if block.whole else totals
        combined[block] = totals[whole].astype(np.float32, order="C")
    log.rows.take(rows[whole])
    for block, values in combined.items():
        block.values = values
    log.notes.append(
        f"Resampled to {_span(log, step)}: first observation, mean continuous action, "
        f"{options.resample_reward} of rewards. {(sizes == 0).sum():,} empty intervals repeat the "
        f"row before; {sizes[~whole].sum():,} rows in unfinished intervals were left out."
    )
    return last_of(np.repeat(np.arange(len(counts)), counts)[whole])


def _span(log: Log, length: float) -> str:
    return f"{length:g} s" if log.dated else f"{length:g}"
