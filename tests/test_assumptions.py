"""Where a library does something other than one would expect."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from toy_tasks import sign_data

import seqrl
from seqrl.data.spaces import Space
from seqrl.evaluation.environments import Environment

FRAME = pd.DataFrame(
    {
        "episode": [0, 0, 1, 1],
        "obs": [1.0, 2, 3, 4],
        "action": [0.5, 0.1, 0.2, 0.3],
        "reward": [1.0, 2, 3, 4],
    }
)


def test_a_folders_name_is_no_column(tmp_path):
    (folder := tmp_path / "reward=0.5").mkdir()
    FRAME.to_parquet(folder / "log.parquet")
    assert seqrl.load_dataset(folder / "log.parquet").rewards.tolist() == [1, 2, 3, 4]


def test_a_zones_abbreviation_is_not_guessed():
    times = ["00:00 GMT", "00:30 GMT", "02:00 BST", "02:30 BST"]
    with pytest.raises(seqrl.SeqrlError, match="02:00:00 BST"):
        seqrl.load_dataset(FRAME.assign(time=[f"2024-03-31 {x[:5]}:00{x[5:]}" for x in times]))
    for zone in ("Z", " UTC", "+01:00", " Europe/London", ""):
        times = [f"2024-03-30 0{hour}:00:00{zone}" for hour in (2, 1, 4, 3)]
        assert seqrl.load_dataset(FRAME.assign(time=times)).rewards.tolist() == [2, 1, 4, 3]


def test_columns_that_duckdb_has_no_type_for_are_harmless():
    frame = FRAME.assign(
        month=pd.period_range("2024-01", periods=4, freq="M"), band=pd.cut(FRAME.obs, 2)
    )
    assert seqrl.load_dataset(frame).steps == 4 and frame.month.dtype == "period[M]"


def test_json_keys_that_differ_in_case_are_refused(tmp_path):
    FRAME.assign(OBS=0.5).to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    with pytest.raises(seqrl.SeqrlError, match="two letter cases"):
        seqrl.load_dataset(tmp_path / "log.jsonl")


def test_columns_meet_a_dicts_keys_by_name():
    class Sorted(gymnasium.Env):
        observation_space = spaces.Dict(
            {x: spaces.Box(-999, 999, (1,)) for x in ("speed", "angle")}
        )
        action_space = spaces.Box(-1, 1, (1,))

    data = seqrl.load_dataset(
        FRAME.drop(columns="obs").assign(obs_speed=FRAME.obs, obs_angle=-FRAME.obs)
    )
    seen, _ = Environment.of(Sorted).spaces_for(data.observation_space, data.action_space)
    seen.pack({"speed": [100], "angle": [0.5]}, packed := np.zeros(2, "f4"), (), "observation")
    assert packed.tolist() == [100, 0.5]


def test_an_action_stays_inside_a_float64_box():
    box = spaces.Box(-0.1, 0.1, (2,), np.float64)
    assert box.contains(Space.from_gymnasium(box).unpack(np.float32([0.1, -0.1])))
    with pytest.raises(seqrl.SeqrlError, match="must be strings"):
        Space.from_gymnasium(spaces.Dict({1: box}))


def test_minari_lists_what_we_write(tmp_path, monkeypatch, capsys):
    import minari.cli

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seqrl.save_dataset(sign_data(), tmp_path / "sign-v0")
    minari.cli._show_dataset_table(minari.list_local_datasets(), "Local")
    assert "sign-v0" in capsys.readouterr().out
