"""Any log reads back as it was written: through a user's CSV, and through our Parquet."""

import csv

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from seqrl import Dataset, SeqrlError, load_dataset
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.tables.written import write_table
from seqrl.data.trees import walk

LENGTHS = st.lists(st.integers(1, 5), min_size=1, max_size=4)
FLOATS = st.floats(-(2.0**60), 2.0**60, width=32)
LEAVES = [
    Leaf.of("box", (2, 2), "float64", -np.inf, np.inf),
    Leaf.of("box", (2,), "float32", -9, 9, names=("step", 'a "b", c')),
    Leaf.of("discrete", (), "int64", 0, 2, labels=("", "NA", "7")),
    Leaf.of("discrete", (), "int64", 0, 2, labels=(0, 5, 10)),
    Leaf.of("multi_discrete", (2,), "int32", 3, 6),
    Leaf.of("multi_binary", (3,), "bool", 0, 1),
]


@given(lengths=LENGTHS, separator=st.sampled_from(",;\t|"), mark=st.sampled_from(".,"), x=st.data())
def test_a_shuffled_log_in_any_dialect(tmp_path_factory, lengths, separator, mark, x):
    values = x.draw(arrays(np.float32, (sum(lengths), 3), elements=FLOATS))
    values[0, 1] = 0.5  # shows the decimal mark, and that the action is continuous
    modes = x.draw(arrays(object, len(values), elements=st.sampled_from(["a;b", 'c,"d"', "é\nf"])))
    steps = [(f"run{5 * e}", t) for e, length in enumerate(lengths) for t in range(length)]
    rows = [
        [*step, mode, *(str(value).replace(".", mark) for value in row)]
        for step, mode, row in zip(steps, modes, values, strict=True)
    ]
    path = tmp_path_factory.mktemp("log") / "log.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(x.draw(st.sampled_from(["", "\ufeff", "A title\n\n"])))
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(["Episode", "time", "obs mode", "obs", "action", "reward"])
        writer.writerows(x.draw(st.permutations(rows)))
    data = load_dataset(path)
    labels = data.observation_space.leaves[0].labels
    assert data.lengths.tolist() == lengths
    assert [labels[code] for code in data.observations["obs mode"]] == list(modes)
    read = np.column_stack([data.observations["obs"], data.actions, data.rewards])
    np.testing.assert_array_equal(read, values)


@st.composite
def spaces(draw):
    leaves = draw(st.lists(st.sampled_from(LEAVES), min_size=1, max_size=3))
    if len(leaves) > 1:
        leaves = [leaf.replace(path=("part", i)) for i, leaf in enumerate(leaves)]
    return Space(leaves=leaves)


def draw_tree(x, space, count):
    parts = []
    for leaf in space.leaves:
        values = st.integers(int(leaf.low[0]), int(leaf.high[0])) if leaf.categorical else FLOATS
        parts.append(
            x.draw(arrays(float, (count, *leaf.shape), elements=values)).astype(leaf.dtype)
        )
    return space.join(parts)


@given(lengths=LENGTHS, observed=spaces(), acted=spaces(), x=st.data())
def test_parquet_round_trip(tmp_path_factory, lengths, observed, acted, x):
    steps = sum(lengths)
    last = np.isin(np.arange(steps), np.cumsum(lengths) - 1)
    data = Dataset.from_arrays(
        observations=draw_tree(x, observed, steps),
        actions=draw_tree(x, acted, steps),
        rewards=x.draw(st.none() | arrays(float, steps, elements=st.floats(-1e9, 1e9))),
        terminations=last & x.draw(arrays(bool, steps)),
        truncations=last,
        final_observations=draw_tree(x, observed, len(lengths)) if steps % 2 else None,
        observation_space=observed,
        action_space=acted,
        horizon=x.draw(st.sampled_from([None, 7])),
        continuing=x.draw(st.booleans()),
    )
    path = tmp_path_factory.mktemp("copy") / "data.parquet"
    write_table(data, path)
    copy = load_dataset(path)
    assert copy.fingerprint == data.fingerprint
    np.testing.assert_equal(*(dict(walk(d.final_observations)) for d in (copy, data)))


def test_written_parquet_takes_options_and_edits(tmp_path):
    path = tmp_path / "data.parquet"
    fields = {"actions": [0, 1, 1, 0], "rewards": [1.0, 2, 3, 4], "terminations": [0, 1, 0, 1]}
    write_table(Dataset.from_arrays(observations=np.eye(4), **fields, horizon=9), path)
    data = load_dataset(path, reward_expression="2 * reward")
    assert (data.returns.tolist(), data.horizon, data.action_space.categories) == ([6, 14], 9, [2])
    pyarrow.parquet.write_table(pyarrow.parquet.read_table(path).take([3, 0, 2, 1]), path)
    assert load_dataset(path).rewards.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"observations": np.zeros((2, 8, 8), np.uint8)}, "images"),
        ({"observations": np.eye(2), "legal_actions": np.ones((2, 2))}, "legal-action masks"),
        ({"observations": np.full((2, 2), 2**60)}, "whole numbers"),
    ],
)
def test_what_a_table_cannot_hold_is_refused(tmp_path, fields, cause):
    data = Dataset.from_arrays(**fields, actions=[0, 1], terminations=[0, 1])
    with pytest.raises(SeqrlError, match=cause):
        write_table(data, tmp_path / "data.parquet")
    assert not list(tmp_path.iterdir())
