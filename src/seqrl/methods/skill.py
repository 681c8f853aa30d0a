"""Whether a log's better returns come from acting better, or only from luck."""

import numpy as np

from seqrl.data import regression
from seqrl.data.dataset import Dataset
from seqrl.data.holdout import pieces
from seqrl.data.returns import ReturnExtrapolator, mean_reward_ahead
from seqrl.data.support import FEWEST_PIECES, FOLDS, LASTING, persistence

MOST_ROWS = 25_000
CURVED = 32  # random features by which the return's effect may vary, beside the observation
RIDGE = 0.02
SLIGHT = 0.01  # a share of the variance in actions


def returns_are_luck(data: Dataset, lookahead: int) -> bool:
    """Luck takes evidence, since ignoring real skill costs far more than chasing luck does.

    The return must tell nothing more of the action than the observation does, on held-out episodes.
    And episodes must not differ for good, as they do when only their first steps show the skill.
    """
    if (
        len(pieces(data)[0]) < FEWEST_PIECES
        or data.rewards is None
        or not regression.is_narrow(data)
    ):
        return False
    if persistence(data) > LASTING:
        return False
    share, error = _told_by_the_return(data, lookahead)
    return share < 2 * error and share + 2 * error < SLIGHT


def _told_by_the_return(data: Dataset, lookahead: int) -> tuple[float, float]:
    """The share of what the observation leaves of the actions' variance, and its standard error."""
    rows = np.random.default_rng(0).permutation(data.some_rows())[:MOST_ROWS]
    groups = np.searchsorted(pieces(data)[0], rows, side="right") - 1
    if data.continuing:
        scores = mean_reward_ahead(data, lookahead)[rows]
    else:
        scores = ReturnExtrapolator(data, data.time_limit).returns[groups]
    ranks = regression.standardised(np.searchsorted(np.sort(scores), scores))
    states = regression.states_at(data, rows)
    actions = np.hstack(regression.encoded(data.action_space, data.packed_actions(rows)))
    known = regression.expanded(states)
    terms = ranks[:, None] * known[:, : 1 + states.shape[1] + CURVED]
    both = regression.residuals(np.hstack([actions, terms]), known)
    errors, terms = np.split(both, [actions.shape[1]], axis=1)
    left = regression.held_out_errors(errors, terms, groups % FOLDS, RIDGE)
    gains = (errors**2 - left**2).sum(1)
    gains = np.bincount(groups, gains)[np.unique(groups)] / (np.square(errors).sum() + 1e-12)
    return float(gains.sum()), float(gains.std() * len(gains) ** 0.5)
