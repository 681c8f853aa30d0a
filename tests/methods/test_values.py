"""What every method makes of spikes, counts, names and very wide steps."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_tasks import TINY, prepared, tank_data

import seqrl
from seqrl.data import sizes
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.methods import BUILT_IN, method_loader
from seqrl.methods.world.logbook import Logbook
from seqrl.ope.hidden_causes import shows_hidden_causes
from seqrl.ope.judge import Judge
from seqrl.policy.batch import BatchActor

NAMES = [name for name in BUILT_IN if name != "auto"]
METHODS = {name: method_loader(name)()(width=16, batch_size=8) for name in NAMES} | {
    "critic": seqrl.SlimDT(**TINY, critic=True, baseline=True),
    "gato": seqrl.Generalist(**TINY, tokens="scalar", context_tokens=32),
}
each_method = pytest.mark.parametrize("name", METHODS)


@each_method
def test_spikes_leave_every_scale_and_target_as_it_was(name):
    clean = tank_data(episodes=40)
    arrays = {x: getattr(clean, x).copy() for x in ("observations", "actions", "rewards")}
    for array, rows in zip(arrays.values(), ([31, 402], [77, 615], [250]), strict=True):
        array[rows] = 51_234.5
    models = []
    for data in (clean, clean.replace(**arrays)):
        torch.manual_seed(0)
        models.append(prepared(METHODS[name], data))
    ours, theirs = (model.task for model in models)
    np.testing.assert_allclose(ours.observations.std, theirs.observations.std, rtol=0.01)
    np.testing.assert_allclose(ours.actions.max, theirs.actions.max)
    span = np.ptp(clean.rewards)
    assert ours.best_return(ours.horizon) == pytest.approx(
        theirs.best_return(ours.horizon), abs=span
    )
    for one, other in zip(*(model.buffers() for model in models), strict=True):
        largest = [x[x.isfinite()].double().abs().sum() for x in (one, other)]
        assert largest[1] <= 2 * largest[0] + 1


def orders(mixed):
    rng = np.random.default_rng(0)
    counts, box = rng.integers(3, 40, 240), spaces.Box(2, 45, (), np.int64)
    others = {"price": rng.random((240, 1), "f4"), "van": rng.integers(3, size=240)}
    space = spaces.Dict(crates=box, price=spaces.Box(0, 1, (1,)), van=spaces.Discrete(3))
    return seqrl.Dataset.from_arrays(
        observations=rng.normal(size=(240, 2)),
        actions={"crates": counts} | others if mixed else counts,
        rewards=rng.random(240),
        truncations=np.arange(240) % 12 == 11,
        action_space=space if mixed else box,
    )


@pytest.mark.parametrize("mixed", [False, True])
@each_method
def test_counts_leave_the_model_whole_and_in_range(name, mixed, no_onnx):
    """A crowd's actions go unchecked into the model behind an estimate."""
    data = orders(mixed)
    crowd = BatchActor(seqrl.train(data, METHODS[name], steps=2), [{"goal": [0]}] * 20, 0)
    actions = crowd.act_packed(observation=10 * data.observations[:20], horizon=12)
    counts = actions[:, 0]
    assert (counts == counts.round()).all() and 2 <= counts.min() <= counts.max() <= 45
    if mixed:
        assert (actions[:, 1] != actions[:, 1].round()).any()


def test_a_count_stays_within_bounds_that_are_not_whole():
    data = orders(mixed=False)
    leaf = data.action_space.leaves[0].replace(low=[1.4], high=[45.6])
    task = seqrl.BC().task_of(data.replace(action_space=Space(leaves=(leaf,))))
    assert np.ravel(task.action_bounds()).tolist() == [2, 45]


def test_keys_match_columns_as_the_table_reader_matches_them():
    leaf = Leaf.of("box", (2,), "float32", -np.inf, np.inf, names=["Inlet Temp", "flow_rate"])
    space, packed = Space(leaves=(leaf,)), np.zeros(2)
    space.pack({"FLOW  rate ": 2, "other": 9, "inlet_temp": 1}, packed, (), "observation")
    assert packed.tolist() == [1, 2]
    space.pack({"flow rate": 9, "flow_rate": 4, "Inlet Temp": 3}, packed, (), "observation")
    assert packed.tolist() == [3, 4]
    with pytest.raises(seqrl.SeqrlError, match="all name 'Inlet Temp'"):
        space.pack({"inlet temp": 1, "inlet_temp": 5, "flow_rate": 2}, packed, (), "observation")


def wide(observations, **fields):
    rng, steps = np.random.default_rng(0), len(observations)
    return seqrl.Dataset.from_arrays(
        observations=observations,
        actions=rng.random(steps),
        rewards=rng.random(steps),
        truncations=np.arange(steps) % 20 == 19,
        **fields,
    )


class Largest(torch.overrides.TorchFunctionMode):
    """The most numbers that any one tensor held."""

    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


def test_large_images_are_learned_in_smaller_batches():
    data = wide(np.zeros((20, 300, 400, 3), np.uint8))
    model = prepared(seqrl.SlimDT(critic=True), data)
    (frames,) = model.sample().media
    assert frames.numel() <= sizes.BATCH_NUMBERS
    assert 2 * model.critic.count * frames[0, 0].numel() <= sizes.BATCH_NUMBERS


def test_a_batch_that_cannot_fit_is_refused_with_one_that_can(monkeypatch):
    monkeypatch.setattr(sizes, "free_memory", lambda: 5e9)
    with pytest.raises(seqrl.SeqrlError, match=r"5.0 GB is free. Lower batch_size to 31,"):
        seqrl.train(wide(np.zeros((20, 300, 400, 3), np.uint8)), seqrl.BC(batch_size=5000), steps=1)


def test_many_categories_make_no_table_of_every_row_by_every_category(monkeypatch):
    monkeypatch.setattr(sizes, "SAMPLE_NUMBERS", 100_000)
    data = wide(np.arange(8000) % 200, observation_space=spaces.Discrete(200))
    with Largest() as largest:
        prepared(seqrl.SlimDT(baseline=True), data)
        shows_hidden_causes(Judge(Logbook(data, torch.device("cpu"))))
    assert largest.size <= 8000 * 200 / 2


def test_too_many_categories_in_all_are_refused():
    data = wide(
        np.zeros((20, 30), int), observation_space=spaces.MultiDiscrete([9000] + [4000] * 29)
    )
    with pytest.raises(seqrl.SeqrlError, match=r"125,000 .* observation_0 alone has 9,000"):
        seqrl.train(data, steps=1)
