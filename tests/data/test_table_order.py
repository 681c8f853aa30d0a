"""A log is never shuffled, and the rows of several machines never become one stream."""

import numpy as np
import pandas as pd
import pytest
from table_samples import frame, rows, runs

from seqrl import SeqrlError, load_dataset

TIMES = pd.date_range("2024-03-29 21:00", periods=40, freq="3h")


def continuing(log, **options):
    return rows(load_dataset(log, continuing=True, **options))


@pytest.mark.parametrize(
    "columns",
    [
        {"Zeitstempel": TIMES.strftime("%d.%m.%Y %H:%M")},
        {"recorded": TIMES, "installed": "2019-05-01"},
        {"Date": TIMES.strftime("%m/%d/%Y"), "Time": TIMES.strftime("%I:%M %p")},
        {"Datum": TIMES.date, "Uhrzeit": TIMES.time},
        {"Date": TIMES.strftime("%d/%m/%Y"), "Time": TIMES.strftime("%H.%M.%S")},
        {"sampled": TIMES.as_unit("ms").astype("int64")},
        {"Time (s)": np.arange(40) * 0.5},
    ],
    ids=",".join,
)
def test_the_time_is_found_under_any_name(columns):
    assert continuing(frame(**columns)[::-1].drop(20)) == [runs(20)[0], runs(21, 19)[1]]


def test_dates_that_are_too_coarse_leave_the_order_to_the_file_or_the_counter():
    log = frame(day=TIMES.date, hour=TIMES.hour)
    assert continuing(log) == runs(40)
    assert continuing(log.assign(step=range(40))[::-1]) == runs(40)
    with pytest.raises(SeqrlError, match="repeats the time"):
        continuing(log[::-1])


@pytest.mark.parametrize(
    "spelling",
    [
        "%y-%m-%d %H:%M",
        "%d/%m/%y %H:%M",
        "%d-%b-%y %I:%M:%S %p",
        "%y-%b-%d %H:%M",
        "%Y%m%d_%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%d/%b/%Y:%H:%M:%S +0530",
        "%a %b %d %H:%M:%S %Y",
        "%A, %B %d, %Y at %I %p",
        "%Y-%m-%d %H:%M:%S.%f000 Europe/London",
    ],
)
def test_more_spellings_of_dates(spelling):
    times = TIMES + pd.Timedelta(days=31)
    data = load_dataset(frame(time=times.strftime(spelling))[::-1], continuing=True)
    assert (rows(data), data.reading.step) == (runs(40), 3 * 3600)


def test_a_column_may_mix_spellings():
    times = [
        "Mar 1st 2024 10:00 p.m.",
        "2024-03-01 23:00",
        "2024-03-01 24:00",
        "2024-03-02T02:00:00.0+01:00",
        "2 March 2024 2:00",
    ]
    assert continuing(frame(time=times)[::-1]) == runs(5)


def test_years_of_two_digits_are_not_taken_for_days():
    months = pd.date_range("2021-01-01", periods=30, freq="MS")
    assert rows(load_dataset(frame(time=months.strftime("%y-%m-%d"), episode=0))) == runs(30)


def test_dates_that_a_spreadsheet_read_the_wrong_way_round_are_refused():
    days = pd.date_range("2024-03-05", periods=60, freq="6h")
    mangled = [x.replace(month=x.day, day=x.month) if x.day <= 12 else x for x in days]
    with pytest.raises(SeqrlError, match="day and month"):
        continuing(frame(time=mangled))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("interval", ["7min", "30min", "1h"])
def test_the_hour_that_clocks_repeat_is_never_interleaved(interval, direction):
    jitter = pd.to_timedelta(np.arange(40, 0, -1) * 20, unit="ms")
    times = (
        pd.date_range("2024-11-03 00:00", periods=40, freq=interval, tz="America/Chicago") + jitter
    )
    log = frame(time=times.strftime("%Y-%m-%d %H:%M:%S.%f"))[::direction]
    with pytest.raises(SeqrlError, match="--time-zone"):
        continuing(log)
    assert continuing(log, time_zone="America/Chicago") == runs(40)
    named = frame(time=times.strftime("%d %b %Y %H:%M:%S %Z")).sample(frac=1, random_state=0)
    assert continuing(named, time_zone="America/Chicago") == runs(40)
    for zone, cause in ((None, "several zones"), ("Europe/Paris", "not a name of Europe/Paris")):
        with pytest.raises(SeqrlError, match=cause):
            continuing(named, time_zone=zone)


def test_a_clock_that_is_set_back_is_refused_and_late_rows_are_sorted():
    times = np.arange(60.0) * 10 + 1000
    with pytest.raises(SeqrlError, match=r"row 30 .* goes back"):
        continuing(frame(time=times - 43 * (times > 1295)))
    assert continuing(frame(time=times - 900 * (times > 1295))) == runs(30, 30)
    late = [*range(20), *range(23, 40), 20, 21, 22, *range(40, 60)]
    assert continuing(frame(time=times).iloc[late]) == runs(60)


@pytest.mark.parametrize("time", [{"time": TIMES}, {"step": range(40)}])
def test_exact_repeats_are_left_out(time, tmp_path):
    log = frame(**time)
    assert continuing(pd.concat([log[:25], log[15:], log[39:]])) == runs(40)
    assert rows(load_dataset(pd.concat([log, log]).assign(episode=3))) == runs(40)
    log[:25].to_csv(tmp_path / "1.csv", index=False)
    log[15:].to_csv(tmp_path / "2.csv", index=False)
    assert continuing(tmp_path) == runs(40)


def fleet(name, offset):
    times = np.concatenate([TIMES, TIMES + pd.Timedelta(offset)])
    return frame(time=times, **{name: np.repeat(["north", "south"], 40)})


@pytest.mark.parametrize("offset", ["0s", "90min", "120h"])
@pytest.mark.parametrize("name", ["Site", "machine_id", "pumpNo"])
def test_each_machine_is_a_stream_of_its_own(name, offset):
    for log in (fleet(name, offset), fleet(name, offset).sort_values("time")):
        assert continuing(log) == runs(40, 40)
        assert continuing(log.drop(columns="time")) == runs(40, 40)


def test_machines_that_number_their_episodes_alike_stay_apart():
    log = frame(robot=[1] * 4 + [2] * 4, episode=[0, 0, 1, 1] * 2, step=[0, 1] * 4)
    assert sorted(rows(load_dataset(log.sort_values("step")))) == runs(2, 2, 2, 2)


@pytest.mark.parametrize("offset", ["0s", "90min"])
def test_a_column_of_another_name_that_tells_machines_apart_is_asked_about(offset):
    log = fleet("Anlage", offset)
    with pytest.raises(SeqrlError, match=r"'Anlage' .* several machines"):
        continuing(log.sort_values("time", kind="stable"))
    with pytest.raises(SeqrlError, match="--episode-column"):
        continuing(log)
    assert continuing(log.sort_values("time"), episode_column="Anlage") == runs(40, 40)


def test_an_operator_or_a_mode_splits_nothing():
    rng = np.random.default_rng(0)
    log = frame(time=TIMES, operator=np.repeat(list("abab"), 10), mode=rng.choice(list("wxyz"), 40))
    assert continuing(log.assign(pump=rng.integers(2, size=40), room=rng.normal(size=40))) == runs(
        40
    )


MIXED = np.random.default_rng(0).permutation(40)
IDS, STEPS = np.divmod(np.arange(40), 10)


@pytest.mark.parametrize(
    "columns",
    [
        {"T": 80.0 - STEPS},
        {"step": STEPS, "seconds": 100 - 5 * STEPS},
        {"step": STEPS, "due": TIMES[MIXED]},
        {"updated": TIMES[MIXED], "date": TIMES},
    ],
    ids=",".join,
)
def test_what_only_looks_like_a_time_orders_nothing(columns):
    assert rows(load_dataset(frame(episode=IDS, **columns))) == runs(10, 10, 10, 10)


@pytest.mark.parametrize("columns", [{"timestep": STEPS}, {"ts": 1_700_000_000 + np.arange(40)}])
def test_rows_in_no_order_are_sorted_by_a_column_that_is_named_like_a_time(columns):
    assert rows(load_dataset(frame(episode=IDS, **columns).iloc[MIXED])) == runs(10, 10, 10, 10)


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m%d%H%M", "%d%b%Y:%H:%M:%S", "%Y年%m月%d日"])
def test_compact_dates_run_on_through_the_end_of_a_month(spelling):
    days = pd.date_range("2024-01-20", periods=40).strftime(spelling)
    assert continuing(frame(logged=days)[::-1]) == runs(40)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"due": TIMES[MIXED], "episode": IDS}, "not in the order of due"),
        ({"time": [*TIMES[:-1].astype(str), "Total"], "episode": 0}, "'Total'.* not a known date"),
        ({"when": [None, *TIMES[1:]], "episode": 0}, "'when' is empty"),
        ({"time": TIMES - pd.to_timedelta(IDS // 2 * 9000, "D"), "episode": 0}, "goes back"),
        ({"date": TIMES[IDS], "article": [f"no. {x}" for x in MIXED]}, "repeats the time"),
    ],
)
def test_times_that_cannot_be_trusted_are_refused(columns, cause):
    with pytest.raises(SeqrlError, match=cause):
        load_dataset(frame(**columns), continuing="episode" not in columns)


def test_a_repeated_or_late_row_beside_an_end_flag_stays_in_its_episode():
    log = frame(time=TIMES, done=STEPS == 9)
    for order in (np.sort([*range(40), 9]), [*range(8), 9, 8, *range(10, 40)]):
        assert rows(load_dataset(log.iloc[order])) == runs(10, 10, 10, 10)


def test_episodes_are_counted_on_each_machine_and_patients_may_return():
    log = fleet("machine", "0s").assign(run=[f"run {x % 2}" for x in [*IDS] * 2])
    assert rows(load_dataset(log.sort_values("time"), episode_column="run")) == runs(*[10] * 8)
    visits = frame(patient=IDS % 2, time=TIMES)
    assert load_dataset(visits, episode_column="patient").lengths.tolist() == [20, 20]
