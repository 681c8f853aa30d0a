"""How likely the logging policy was to take each action, from whatever it logged about that."""

import numpy as np

from seqrl.data.leaves import LARGEST_VALUE

ROUNDING = 0.02  # logs often keep two or three digits


def logged_probabilities(
    values: np.ndarray, logarithms: bool, chosen: np.ndarray | None
) -> np.ndarray | None:
    """[N] The probability, or density, of each action taken. None if `values` cannot give it.

    `values` is that of the action [N], or a distribution over K categories [N, K]. `chosen` [N]
    is the index of the category taken, if the action is a single category.
    """
    with np.errstate(over="ignore"):
        table = np.asarray(values, np.float64).reshape(len(values), -1)
        table = np.exp(table) if logarithms else table
    taken = table[:, 0]
    if table.shape[1] > 1:
        if chosen is None or not 0 <= chosen.min() <= chosen.max() < table.shape[1]:
            return None
        if not ((table >= 0).all() and (abs(table.sum(1) - 1) <= ROUNDING).all()):
            return None
        taken = table[np.arange(len(table)), chosen.reshape(-1).astype(np.intp)]
    if chosen is None and (taken == 1).all():
        return None  # what a policy that draws nothing logs in place of a density
    # A density may exceed 1. An action that was taken cannot have been impossible.
    largest = LARGEST_VALUE if chosen is None else 1 + 1e-5
    return taken if ((taken > 0) & (taken < largest)).all() else None
