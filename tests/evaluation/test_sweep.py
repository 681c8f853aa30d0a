import numpy as np
import pytest
from toy_tasks import TINY, Tank, tank_data

import seqrl
from seqrl.evaluation.sweeping import good_enough


def test_it_spans_the_data_and_each_point_equals_an_evaluation(tank_run, cli):
    run, _ = tank_run
    result = cli.json("sweep", run, "--env", "Tank-v0", "--episodes", 5)
    (worst, best), asked, got = result["data_range"], result["requested"], result["achieved"]
    assert best == pytest.approx(tank_data().returns.max(), abs=1e-3)
    assert asked[0] < worst < best < asked[-1] - 0.9 * (best - worst)
    assert result["rank_correlation"] > 0.95
    assert got[asked.index(result["recommended"])] > 0.9 * max(got)
    for i in (0, 5, 13):
        alone = seqrl.evaluate(run, "Tank-v0", episodes=5, target_return=asked[i])
        assert alone.mean_return == pytest.approx(got[i], rel=1e-4)
        assert result["intervals"][i][0] <= got[i] <= result["intervals"][i][1]
    text = cli.text("sweep", run, "--env", "Tank-v0", "--targets", "-50,100,900", "--episodes", 1)
    assert all(x in text for x in ("below the data", "beyond the data", "Recommended: --target-r"))


def test_processes_change_nothing(tank_run):
    one, two = (seqrl.sweep(tank_run[0], "Tank-v0", episodes=3, workers=n) for n in (1, 2))
    assert one.achieved == pytest.approx(two.achieved, rel=1e-4)


def test_a_task_that_never_ends_is_swept_per_step(no_onnx):
    data = tank_data().replace(continuing=True)
    policy = seqrl.train(data, seqrl.SlimDT(**TINY, lookahead=5, baseline=False), steps=200)
    result = seqrl.sweep(policy, Tank, targets=[3, 6], episodes=3, max_steps=25)
    assert result.per_step and 1 < result.achieved[0] < result.achieved[1] - 1 < 8


def test_targets_within_noise_of_the_best_are_good_enough():
    returns = np.array([[1, 2, 1, 2], [9, 11, 8, 12], [11, 9, 12, 8.4], [5, 5, 5, 5]])
    assert good_enough(returns).tolist() == [False, True, True, False]
    assert good_enough(returns + np.array([[0], [0], [5], [0]])).tolist() == [
        False,
        False,
        True,
        False,
    ]


def test_refusals(tank_run, no_onnx):
    with pytest.raises(seqrl.SeqrlError, match="It has no target at all"):
        seqrl.sweep(seqrl.train(tank_data(), seqrl.BC(**TINY), steps=1), Tank)
    with pytest.raises(seqrl.SeqrlError, match=r"targets\.1 cannot be nan"):
        seqrl.sweep(tank_run[0], Tank, targets=[1, np.nan])
