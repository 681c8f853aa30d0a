import numpy as np
import pytest

from seqrl.data.probabilities import logged_probabilities

CHOSEN = np.array([2, 0])
DISTRIBUTIONS = np.array([[0.1, 0.2, 0.7], [0.4, 0.6, 1e-9]])


@pytest.mark.parametrize("logarithms", [False, True])
@pytest.mark.parametrize("values", [[0.7, 0.4], [[0.7], [0.4]], DISTRIBUTIONS])
def test_the_probability_is_that_of_the_action_taken(values, logarithms):
    values = np.log(values) if logarithms else np.array(values)
    np.testing.assert_allclose(logged_probabilities(values, logarithms, CHOSEN), [0.7, 0.4])


def test_only_a_density_may_exceed_one():
    assert logged_probabilities(np.array([3.0, 0.5]), False, None).tolist() == [3, 0.5]
    assert logged_probabilities(np.array([3.0, 0.5]), False, CHOSEN) is None


@pytest.mark.parametrize(
    "values", [[0.5, np.nan], [0.5, 0], [-0.7, -0.1], DISTRIBUTIONS / 2, [[0.5, 0.5]] * 2]
)
def test_unusable_values_give_nothing(values):
    assert logged_probabilities(np.array(values), False, CHOSEN) is None
