import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import format_samples as s
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrl import SeqrlError, load_dataset
from seqrl.data.formats import source

# Loads each path with 512 MB and 20 s of processor time to spare, and prints the refusals.
CAPPED = """
import json, resource, sys, psutil, seqrl.data.loading, seqrl.data.formats.arrow
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        print(json.dumps(f"loaded {seqrl.load_dataset(path)}"))
    except seqrl.SeqrlError as error:
        print(json.dumps(str(error)))
"""


def capped_messages(paths):
    if sys.platform != "linux":
        pytest.skip("the caps are Linux's")
    result = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    messages = map(json.loads, result.stdout.splitlines())
    return {Path(path).name: message for path, message in zip(paths, messages, strict=True)}


def main_file(path):
    """The file of a dataset that holds its last steps."""
    files = [x for x in sorted(Path(path).rglob("*.*")) if x.suffix != ".json"]
    return files[-1] if files else Path(path)


def with_array(path, name, shape, **layout):
    with h5py.File(main_file(path), "a") as file:
        del file[name]
        file.create_dataset(name, shape, "f4", **layout)
    return path


def npz_declaring(path, shape, zeros=0):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    s.write_npz(path, s.flat_without("observations"))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("observations.npy", header.getvalue() + bytes(zeros))
    return path


def test_truncated_files_of_every_format_are_refused(tmp_path):
    paths = []
    for name, write in s.WRITERS.items():
        for share in (0.1, 0.9):
            paths.append(write(tmp_path / f"{name}-{share}"))
            file = main_file(paths[-1])
            file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    messages = capped_messages(paths)
    assert {name: x for name, x in messages.items() if "damaged or incomplete" not in x} == {}


def test_tiny_files_that_declare_huge_arrays_are_refused(tmp_path):
    def written(name):
        return s.WRITERS[name](tmp_path / name)

    huge = (3, 10**10)
    paths = [
        with_array(written("d4rl"), "observations", huge),
        with_array(written("d3rlpy-1"), "actions", (10**7,), chunks=(1,)),
        with_array(written("d3rlpy-2"), "observations_0", huge),
        with_array(
            written("robomimic"), "data/demo_1/obs", (3,), maxshape=(None,), chunks=(10**9,)
        ),
        with_array(written("minari-hdf5"), "episode_2/rewards", (10**11,)),
        npz_declaring(tmp_path / "npz", huge),
        written("minari-arrow"),
        s.write_pickle(
            tmp_path / "pickle", [{"obs": np.zeros((99, 99)), "act": s.ROWS.repeat(11)}] * 9999
        ),
    ]
    box = {"type": "Box", "shape": huge, "low": 0, "high": 1, "dtype": "float32"}
    s.edit_json(tmp_path / "minari-arrow/data/metadata.json", observation_space=json.dumps(box))
    messages = capped_messages(paths)
    assert {name: x for name, x in messages.items() if "would unpack to" not in x} == {}


def test_pickles_that_declare_huge_lengths_are_refused(tmp_path):
    contents = {
        "bytes": b"\x80\x05\x96" + (2**40).to_bytes(8, "little") + b".",
        "memo": b"\x80\x04]r\xff\xff\xff\x7f.",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(SeqrlError, match="damaged"):
            load_dataset(tmp_path / name)


def test_compression_bombs_are_refused_unless_the_limit_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "ALWAYS_ALLOWED_BYTES", 2**20)
    archive = npz_declaring(tmp_path / "npz", (9, 10**5), zeros=36 * 10**5)
    robot = s.write_lerobot(tmp_path / "robot")
    pq.write_table(pa.table({"episode_index": np.zeros(10**6, int)}), main_file(robot))
    monkeypatch.setenv("SEQRL_MAX_EXPANSION", "100")
    for path in (archive, robot):
        with pytest.raises(SeqrlError, match="SEQRL_MAX_EXPANSION"):
            load_dataset(path)
    monkeypatch.setenv("SEQRL_MAX_EXPANSION", "5000")
    s.write_npz(archive, s.flat_without("next_observations", observations=np.zeros((9, 10**5))))
    assert load_dataset(archive).observations.shape == (9, 10**5)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_cannot_bring_in_another_file(kind, tmp_path):
    other = str(s.write_hdf5(tmp_path / "other"))
    with h5py.File(s.write_hdf5(tmp_path / "log", s.flat_without("rewards")), "a") as file:
        if kind == "link":
            file["rewards"] = h5py.ExternalLink(other, "rewards")
        elif kind == "storage":
            file.create_dataset("rewards", (9,), "u1", external=[(other, 0, 9)])
        else:
            layout = h5py.VirtualLayout((9,), "f4")
            layout[:] = h5py.VirtualSource(other, "rewards", (9,))
            file.create_virtual_dataset("rewards", layout)
    with pytest.raises(SeqrlError, match="nothing outside a dataset"):
        load_dataset(tmp_path / "log")


def test_a_path_template_cannot_leave_the_dataset(tmp_path):
    other, path = s.write_lerobot(tmp_path / "other"), s.write_lerobot(tmp_path / "log")
    for start in ("../other", other):
        s.edit_json(path / "meta/info.json", data_path=f"{start}/data/chunk-000/file-000.parquet")
        with pytest.raises(SeqrlError, match="outside the dataset"):
            load_dataset(path)


def test_a_minari_dataset_that_lacks_an_episode_is_refused(tmp_path):
    with h5py.File(main_file(s.write_minari(tmp_path / "log")), "a") as file:
        del file["episode_1"]
    with pytest.raises(SeqrlError, match="2 of its 3 episodes"):
        load_dataset(tmp_path / "log")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.ones(3)}, "rewards has 3 rows in episode 2, which has 4 steps"),
        ({"rewards": np.float32([1, np.nan, 1, 1])}, "NaN at episode 2, step 1"),
        ({"observations": np.ones((4, 3))}, r"shape \(3,\) in episode 2"),
        ({"observations": np.ones((4, 2), complex)}, "plain numbers"),
        ({"action_mask": np.ones((4, 2))}, "Only one of episode 2 and the first has legal_actions"),
    ],
)
def test_a_bad_episode_is_named(changes, message, tmp_path):
    episodes = s.episode_dicts()
    episodes[2] |= changes
    with pytest.raises(SeqrlError, match=message):
        load_dataset(s.write_pickle(tmp_path / "log", episodes))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (s.flat_without("actions"), "no actions: its keys are"),
        (s.flat_without(timeouts=s.TIMEOUTS[1:]), "timeouts has shape (8,), and there are 9 steps"),
        (s.flat_without(terminals=s.ROWS), "terminals is 2.0 at row 2"),
        (s.flat_without(observations=np.array([{}] * 9)), "plain numbers"),
    ],
)
def test_a_bad_flat_file_is_explained(arrays, message, tmp_path, cli):
    assert message in cli.refusal("inspect", s.write_npz(tmp_path / "log", arrays))


def test_an_unknown_file_lists_the_formats(tmp_path, cli):
    (tmp_path / "log.hdf5").write_bytes(bytes(range(256)))
    assert "no known format" in cli.refusal("inspect", tmp_path / "log.hdf5")
