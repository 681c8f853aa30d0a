"""Whether each column of a log still measures what it did in a policy's training data.

A new season moves a column by a few deviations. Another unit, or another sensor under its name,
either takes it far beyond its whole range, or moves it in a way that a known conversion or an
exchange of columns undoes.
"""

from collections.abc import Iterator

import numpy as np

from seqrl.data.alignment import aligned
from seqrl.data.dataset import Dataset
from seqrl.data.naming import key_of, listed
from seqrl.data.rereading import check_reading
from seqrl.data.spikes import without_spikes
from seqrl.data.task import Statistics, Task, logged_outcomes
from seqrl.errors import SeqrlError

ROWS = 1000  # that a median is taken of
FAR = 1.5  # beyond the range, in widths of it
MOVED = 1.5  # a distance of two deviations in the mean, or of 4.5 times the spread
UNDONE = 1 / 8  # the most of a column's distance that an explanation may leave
EXPLAINED = 1 / 4  # of the columns that moved. Among many, a few are explained by chance.
STIRRED = 1.0  # a distance that chance does not explain
WILDER = 20  # times the spread: as much as other behaviour can do to a column around zero
# Factors near 1 are left out: a season can double a load, and its spread with it.
FACTORS = (*(10.0**x for x in (1, 2, 3, 4, 5, 6, 9)), 14.504, 57.296, 60.0, 3600.0)
CONVERSIONS = {
    **{f"multiplied by {x:g}": (x, 0.0) for x in FACTORS},
    **{f"divided by {x:g}": (1 / x, 0.0) for x in FACTORS},
    "Fahrenheit instead of Celsius": (1.8, 32.0),
    "Celsius instead of Fahrenheit": (1 / 1.8, -32 / 1.8),
    "kelvin instead of Celsius": (1.0, 273.15),
    "Celsius instead of kelvin": (1.0, -273.15),
}


def comparable(data: Dataset, task: Task) -> Dataset:
    """`data` in the task's layout and without spikes, as in training, unless its steps, units or
    columns mean something else."""
    check_reading(data, task)
    data = without_spikes(aligned(data, task))
    _check_columns(data, task, task.steps > 0)  # an imported policy knows no logged actions
    return data


def check_observations(data: Dataset, task: Task) -> None:
    """For data whose observations alone are in the task's layout."""
    _check_columns(data, task, False)


def _check_columns(data: Dataset, task: Task, actions: bool) -> None:
    seen, chosen, rows = task.observation_space, task.action_space, data.some_rows()
    rows = rows[:: max(1, len(rows) // ROWS)]
    labels, counts = seen.names("observation"), seen.categories
    values = data.packed_observations(rows)
    old, new = _table(task.observations), _table(Statistics.of(seen, data.observation_arrays))
    bounds = old[2:]
    if actions:
        labels, counts = labels + chosen.names("action"), counts + chosen.categories
        values = np.hstack([values, data.packed_actions(rows)])
        old = np.hstack([old, _table(task.actions)])
        new = np.hstack([new, _table(Statistics.of(chosen, data.action_arrays))])
        bounds = np.hstack([bounds, task.action_bounds()])
    checked = np.equal(counts, 0) & (old[1] > 0)  # a policy ignores a column that never changed
    names = np.array(labels, str)[checked]
    old, new, values, (low, high) = (x[:, checked] for x in (old, new, values, bounds))
    stated = set.intersection(*(set(map(key_of, x.reading.units)) for x in (data, task)))
    unstated = np.array([key_of(name) not in stated for name in names], bool)
    causes = dict(_explained(names, old, new, unstated, _earns_otherwise(data, task)))
    beyond = np.median(np.maximum(low - values, values - high), axis=0)
    for i in np.flatnonzero(beyond > FAR * (high - low)).tolist():
        causes.setdefault(i, "lies far from what the policy learned")
    if causes:
        first, *others = causes
        also = f" Also unlike the training data: {listed(names[others].tolist())}." * bool(others)
        raise SeqrlError(
            f"This data is not of the policy's task: {names[first]} {causes[first]}. It runs from "
            f"{new[2, first]:.5g} to {new[3, first]:.5g} here, and from {old[2, first]:.5g} to "
            f"{old[3, first]:.5g} in the training data.{also} Correct the column's unit or name "
            "or, if the plant really runs there now, train anew with this data."
        )


def _earns_otherwise(data: Dataset, task: Task) -> bool:
    if data.rewards is None or not task.outcomes:
        return False
    low, high = task.outcomes[0], task.outcomes[-1]
    return bool(abs(logged_outcomes(data).mean() - (low + high) / 2) > high - low)


def _table(x: Statistics) -> np.ndarray:
    """[4, C] Means, deviations, minima and maxima."""
    return np.array([x.mean, x.std, x.min, x.max])


def _distance(old: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """On a logarithmic scale of both the shift and the spread. Calm spells are common, so a
    narrower spread counts half."""
    wider = np.log(std / old[1])
    return np.hypot(np.arcsinh((mean - old[0]) / old[1]), np.maximum(wider, -wider / 2))


def _explained(
    names: np.ndarray, old: np.ndarray, new: np.ndarray, unstated: np.ndarray, unusual: bool
) -> Iterator[tuple[int, str]]:
    varies = np.flatnonzero(new[1] > 0)
    distances = _distance(old[:, varies], *new[:2, varies])
    moved, room = varies[distances > MOVED], UNDONE * distances[distances > MOVED]
    factors, offsets = np.transpose(list(CONVERSIONS.values()))
    causes, sources = {}, {}
    for i, allowed in zip(moved, room, strict=True):
        mean, std = new[:2, i]
        converted = _distance(old[:, i], (mean - offsets) / factors, std / factors)
        if unstated[i] and converted.min() < allowed:
            causes[i] = f"seems to be in another unit ({list(CONVERSIONS)[converted.argmin()]})"
        # An exchange shows in two columns at once, so each may fit less closely.
        sources[i] = set(moved[_distance(old[:, moved], mean, std) < 2 * allowed])
    if unusual or set(varies[distances > STIRRED]) - causes.keys():
        # The plant was run in another way, so a wider spread alone shows no other unit.
        plausible = (abs(old[0]) < old[1]) & (old[1] < new[1]) & (new[1] < WILDER * old[1])
        plausible &= abs(new[0]) < 2 * new[1]
        causes = {i: cause for i, cause in causes.items() if not plausible[i]}
    for i in (among := _exchanged(sources)):
        causes[i] = f"seems to hold the values of {names[min(sources[i] & among)]}"
    if len(causes) >= EXPLAINED * len(moved):
        yield from sorted(causes.items())


def _exchanged(sources: dict[int, set[int]]) -> set[int]:
    """The columns that hold the values of one another, given whose values each may hold."""
    among = set(sources)
    while True:
        taken = set().union(*(sources[i] for i in among))
        kept = {i for i in among & taken if sources[i] & among}
        if kept == among:
            return among
        among = kept
