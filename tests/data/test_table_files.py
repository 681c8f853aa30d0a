"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.io.common import get_handle

from seqrl import SeqrlError, load_dataset
from seqrl.data.tables.sources import is_table

CLEAN = """episode,step,obs_a,obs_b,action,reward
1,0,0.5,1200.25,0.25,-1.5
1,1,1.5,2,0.5,-2
2,0,2.5,3,0.75,-3
2,1,3.5,4,1.25,-4
"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)
FRAME = pd.DataFrame([map(float, x.split(",")) for x in LINES], columns=HEADER.strip().split(","))
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "old line ends": CLEAN.replace("\n", "\r"),
    "header": " Episode , STEP,Obs A,Obs B,Action,Reward \n" + "".join(LINES),
    "title": "Plant 4; line 2\nExported,today,,,,\n\n" + CLEAN,
    "blank rows": HEADER + "\n,,,,,\n".join(LINES) + "  \n\n",
    "joined exports": HEADER + HEADER.join(LINES),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "minus signs": CLEAN.replace("-", "−"),
    "newest first": HEADER + "".join(LINES[::-1]),
    "interleaved": HEADER + "".join(LINES[i] for i in (2, 0, 1, 3)),
    "units": HEADER + ",s,°C,m3/h,%,EUR\n" + "".join(LINES),
    "joined with units": (HEADER + "-,s,K,K,1/min,-\n").join(["", *LINES]),
    "spaces": "# " + CLEAN.replace(",", "   "),
    "some trailing separators": CLEAN.replace("\n", ",\n", 3),
    "padded": CLEAN.replace(",", " , ").replace("1200.25 ", '"1,200.25"') + "\x1a",
    "accounts": CLEAN.replace("-1.5", "(1.5)").replace("-2", "2-").replace("1200", "\uff11200"),
    "remarks": f"```csv\n{HEADER}# calibrated, by, shift, B, at, noon\n{''.join(LINES)}```\n",
    "json with remarks": "// plant 4\n" + FRAME.to_json(orient="records", lines=True) + "# end",
    "wide title": "Site,Berlin,Unit,Boiler,Shift,Night\n" + CLEAN,
    "row names": HEADER + "".join(f'"{i}",{x}' for i, x in enumerate(LINES)),
    "a row twice": CLEAN + LINES[1],
    "json array": FRAME.to_json(orient="records", indent=1),
    "json lines": "\ufeff" + FRAME.to_json(orient="records", lines=True),
}


def assert_clean(data):
    np.testing.assert_array_equal(data.observations, FRAME[["obs_a", "obs_b"]])
    assert data.observations.dtype == np.float32
    assert data.actions.tolist() == [[0.25], [0.5], [0.75], [1.25]]
    assert (data.returns.tolist(), data.ends.tolist()) == ([-3.5, -7], [2, 4])


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_gives_the_clean_result_whatever_its_name(read, way):
    assert_clean(read(SAVED[way], "log.dat"))


def test_frames_and_parquet_give_the_clean_result(read):
    assert_clean(load_dataset(FRAME))
    assert_clean(load_dataset(FRAME.set_index(["episode", "step"])))
    assert_clean(load_dataset(pa.table(FRAME).to_reader()))
    assert_clean(read(FRAME.to_parquet(), "log"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_compressed_text(tmp_path, kind, suffix):
    path, content = (
        tmp_path / f"log.{kind}.{suffix}",
        CLEAN if kind == "csv" else SAVED["json lines"],
    )
    with get_handle(
        path, "wb", is_text=False, compression=None if suffix == "zst" else "infer"
    ) as file:
        file.handle.write(
            pa.compress(content.encode(), "zstd") if suffix == "zst" else content.encode()
        )
    assert_clean(load_dataset(path))
    assert_clean(load_dataset(tmp_path))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(SeqrlError, match="damaged"):
        load_dataset(path)


def test_text_that_unpacks_without_bound_is_refused(read, monkeypatch):
    monkeypatch.setattr("seqrl.data.formats.source.ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(SeqrlError, match="would unpack"):
        read(gzip.compress((HEADER + LINES[0] * 10**6).encode()), "log.csv.gz")


def test_a_spreadsheet(tmp_path):
    times = pd.to_datetime(FRAME.step + 9 * FRAME.episode, unit="h", origin="2024-01-31")
    log = FRAME.drop(columns="step").assign(Logged=times)
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["Plant 4"], "By": ["shift B"]}).to_excel(book, sheet_name="Notes")
        for name, part in (("Monday", log[1::-1]), ("Tuesday", log[2:].assign(note="ok"))):
            part.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
            book.sheets[name].write(0, 0, f"Export of {name}")
    assert_clean(load_dataset(path))
    assert load_dataset(path, sheet="tuesday").returns.tolist() == [-7]
    with pytest.raises(SeqrlError, match="Notes, Monday, Tuesday"):
        load_dataset(path, sheet="Friday")
    log.assign(obs_a=[1, 2, "ERR", 4]).to_excel(path, startrow=2)
    with pytest.raises(SeqrlError, match="sheet Sheet1, line 6: column 'obs_a' holds 'ERR'"):
        load_dataset(path)


@pytest.mark.parametrize(
    "text",
    [
        "".join(LINES),
        "Plant 4\n\n" + "".join(LINES).replace(",", ";").replace(".", ","),
        "".join(LINES).replace(",", " "),
        "".join(x.replace("\n", ",run A,ok\n") for x in LINES),
    ],
    ids=["plain", "title and decimal commas", "spaces", "text columns"],
)
def test_without_a_header_the_first_row_is_data(read, text):
    places = {"episode_column": "column 1", "observation_columns": "column [34]"}
    assert_clean(read(text, action_columns="column 5", reward_column="column 6", **places))


@pytest.mark.parametrize(
    "printed",
    [
        str,
        repr,
        lambda x: list(x),
        lambda x: tuple(x.tolist()),
        lambda x: x.reshape(4, 8),
        lambda x: f"tensor({x.tolist()}, device='cuda:0')",
    ],
)
def test_arrays_printed_into_cells(read, printed):
    values = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    log = pd.DataFrame({"obs": [str(printed(x)) for x in values], "action": "[0.5]", "episode": 0})
    np.testing.assert_allclose(read(log.to_csv(index=False)).observations, values, atol=1e-7)


def test_an_array_that_numpy_shortened_is_refused(read):
    with pytest.raises(SeqrlError, match="left out"):
        read(f"episode,obs,action\n0,{np.arange(2000.0) / 2},0.5\n".replace("\n ", " "))


def test_a_long_file_is_read_whole_across_its_pieces(read, monkeypatch):
    monkeypatch.setattr("seqrl.data.tables.delimited.PIECE", 1)
    lines = [f'0,"a\n""b"",",{i},0.5\n' + "\n" * (i % 7 == 0) for i in range(9000)]
    text = "episode,note,obs,action\n" + "".join(lines)
    assert read(text).observations[:, 0].tolist() == list(range(9000))
    with pytest.raises(SeqrlError, match=f"line {text.count(chr(10)) + 1}: column 'obs'"):
        read(text + "0,,x,0.5")


def test_another_encoding_is_refused_until_it_is_named(read):
    with pytest.raises(SeqrlError, match="--encoding"):
        read(CLEAN.encode("utf-16"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))


def test_an_ambiguous_decimal_mark_is_asked_for(read):
    text = "episode;obs;action\n1;1,234;a\n1;5;b\n"
    with pytest.raises(SeqrlError, match=r"'1,234' in column 'obs'.*--decimal"):
        read(text)
    assert read(text, decimal=".").observations[0] == 1234
    assert read(text, decimal=",").observations[0] == np.float32(1.234)


def test_a_bad_value_is_refused_with_the_line_that_an_editor_shows(read):
    text = 'Title\n\nepisode,note,obs,action\n1,"two\nlines",1,0.5\n\n,,,\n1,,oops,0.5\n'
    with pytest.raises(SeqrlError, match=r"log.csv, line 8: column 'obs' holds 'oops'"):
        read(text)


@pytest.mark.parametrize("cells", [["ERR"] * 600 + ["1.5"], ["21 °C", "22 °C"], ["1", "inf"]])
def test_words_among_numbers_make_no_categories(read, cells):
    with pytest.raises(SeqrlError, match="not a finite number"):
        read("episode,obs,action\n" + "".join(f"1,{cell},0.5\n" for cell in cells))


def test_lists_and_structs_are_spread_and_late_keys_are_seen(read):
    rows = [{"obs": [i, 0.5], "action": {"x": 0.5}} for i in range(4)]
    rows[1]["terminated"] = True
    data = read("\n".join(map(json.dumps, rows)), missing=0)
    assert data.observation_space.names("") == ["obs_0", "obs_1"]
    assert data.action_space.names("") == ["action.x"]
    assert (data.observations[:, 0].tolist(), data.ends.tolist()) == ([0, 1, 2, 3], [2, 4])
    rows[2]["obs"].append(1)
    with pytest.raises(SeqrlError, match="line 3: the list in column 'obs' has 3 values"):
        read("\n".join(map(json.dumps, rows)), missing=0)
    assert read('episode,obs,action\n1,"[1.5, 2]",0.5\n').observations.tolist() == [[1.5, 2]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", HEADER, "no rows"),
        ("a.csv", CLEAN + CLEAN.replace("obs_a,obs_b", "obs_b,obs_a"), "a second header"),
        ("a.csv", CLEAN[:-12], "line 5 has 3"),
        ("a.csv", CLEAN + '2,2,1,1,1,"4', "line 6 has a quote"),
        ("a.csv", bytes(range(256)) * 9, "not UTF-8"),
        ("a.csv", "a," * 2**21, "more than 2 MB"),
        ("a.csv", "a," * 20_000 + "a\n", "more than 10,000 columns"),
        ("a.csv", CLEAN.replace("obs_b", "obs_a"), "2 columns called 'obs_a'"),
        ("a.jsonl", "\n\n" + SAVED["json lines"][1:-9], "line 6 is not JSON"),
        ("a.parquet", FRAME.to_parquet()[:-99], "damaged or cut short"),
    ],
    ids=lambda x: x if isinstance(x, str) and len(x) < 30 else "",
)
def test_damaged_and_oversized_files_are_refused(read, name, content, cause):
    with pytest.raises(SeqrlError, match=cause):
        read(content, name)


def test_odd_paths_and_names_stay_text(read, tmp_path):
    (tmp_path / "it's 1x.csv").write_text(HEADER + LINES[0])
    text = CLEAN.replace("obs_a", '"obs\'); --"""').replace("reward", '"cost, [€]"')
    assert_clean(read(text, "it's [1]*.csv", reward_column="cost, [€]"))
    assert_clean(read(text, reward_expression="`cost, [€]`"))


def test_a_folder_or_glob_is_read_in_natural_order(tmp_path):
    (tmp_path / "notes.md").write_text("one, two")
    assert not is_table(tmp_path)
    (tmp_path / "day2.csv").write_text(HEADER + "".join(LINES[:2]))
    FRAME[2:].assign(episode=1).to_parquet(tmp_path / "day10.parquet")
    assert_clean(load_dataset(tmp_path / "day*"))
    assert "notes.md" in load_dataset(tmp_path).notes[0]
    FRAME.drop(columns="obs_b").to_parquet(tmp_path / "day11.parquet")
    with pytest.raises(SeqrlError, match=r"day11\.parquet lacks the column 'obs_b'"):
        load_dataset(tmp_path)


def test_files_in_different_units_are_refused(tmp_path):
    for i, unit in enumerate(["°C", "°F"]):
        (tmp_path / f"{i}.csv").write_text(f"{HEADER},,{unit},,,\n{LINES[2 * i]}", "utf-8")
    with pytest.raises(SeqrlError, match=r"obs_a is in °F in 1\.csv, but in °C"):
        load_dataset(tmp_path)
