import numpy as np
import pytest
from scipy import stats

from seqrl.evaluation import statistics as s


def test_worked_values():
    assert s.standard_error([1, 2, 3, 6]) == pytest.approx((14 / 3 / 4) ** 0.5)
    assert s.mean_interval([1, 3]) == pytest.approx((2, 2 - 12.7062, 2 + 12.7062), abs=1e-3)
    assert s.interquartile_mean([[0, 1, 2, 3], [4, 5, 6, 1000]]).value == 3.5
    # On the first dataset 3 of 4 pairs win; on the second 1 wins and 2 tie.
    assert s.probability_of_beating([[2, 4], [1, 2]], [[1, 3], [1, 2]]).value == (0.75 + 0.5) / 2


def test_one_run_gives_no_interval():
    assert s.standard_error([5]) is None
    for found in (
        s.mean_interval([5]),
        s.interquartile_mean([[5]]),
        s.mean_difference([[7]], [[2]]),
    ):
        assert (found.value, found.bounds) == (5, None)


def test_the_bootstrap_redraws_runs_and_never_datasets():
    assert s.interquartile_mean([[0, 0, 0], [100, 100, 100]]) == (50, 50, 50)


def test_they_agree_with_scipy():
    ours, theirs = np.random.default_rng(0).normal([[1], [0]], [[1], [3]], (2, 9))
    welch = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert s.mean_difference([ours], [theirs]).bounds == pytest.approx(tuple(welch))
    tied = theirs.round()
    assert s.rank_correlation(ours, tied) == pytest.approx(stats.spearmanr(ours, tied).statistic)
    wins = stats.mannwhitneyu(ours, theirs).statistic
    assert s.probability_of_beating([ours], [theirs]).value == pytest.approx(wins / 81)


@pytest.mark.parametrize(("datasets", "seeds"), [(1, 3), (3, 3), (3, 12)])
def test_intervals_cover_the_truth_even_with_few_seeds(datasets, seeds):
    draws = np.random.default_rng(0).normal(size=(150, 2, datasets, seeds))
    middles = [s.interquartile_mean(ours) for ours, _ in draws]
    odds = [s.probability_of_beating(*both) for both in draws]
    assert 0.9 <= np.mean([x.low <= 0 <= x.high for x in middles]) < 1
    assert np.mean([x.low <= 0.5 <= x.high for x in odds]) >= 0.9
