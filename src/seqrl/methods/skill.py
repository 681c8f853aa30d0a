"""Whether a log's better returns come from acting better, or only from luck."""

import numpy as np
import torch
import torch.nn.functional as F

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import pieces
from seqrl.data.returns import ReturnExtrapolator, mean_reward_ahead, running_total
from seqrl.data.sizes import step_numbers, thinned
from seqrl.data.task import Statistics
from seqrl.nn.baseline import FEATURES, FOLDS, Baseline, unexplained
from seqrl.nn.encoders import VectorEncoder

FEWEST_PIECES, MOST_FEATURES = 8, 300  # past either, the log cannot show that skill is absent
MOST_ROWS = 25_000
CURVED = 32  # random features by which the return's effect may vary, beside the observation
RIDGE = 0.02
SLIGHT = 0.01  # a share of the variance in actions
LASTING = 0.5  # the correlation between what the two halves of an episode earn


def returns_are_luck(data: Dataset, lookahead: int) -> bool:
    """Luck takes evidence, since ignoring real skill costs far more than chasing luck does.

    The return must tell nothing more of the action than the observation does, on held-out episodes.
    And episodes must not differ for good, as they do when only their first steps show the skill.
    """
    seen, chosen = data.observation_space, data.action_space
    few = len(pieces(data)[0]) < FEWEST_PIECES
    if few or data.rewards is None or seen.media or step_numbers(seen, chosen) > MOST_FEATURES:
        return False
    if not data.continuing and _lasting(data):
        return False
    share, error = _told_by_the_return(data, lookahead)
    return share < 2 * error and share + 2 * error < SLIGHT


def _lasting(data: Dataset) -> bool:
    assert data.rewards is not None
    totals, middles = running_total(data.rewards), data.starts + data.lengths // 2
    halves = (data.starts, middles), (middles, data.ends)
    first, second = ((totals[b] - totals[a]) / np.maximum(b - a, 1) for a, b in halves)
    together = np.mean((first - first.mean()) * (second - second.mean()))
    return bool(together > LASTING * first.std() * second.std())


def _told_by_the_return(data: Dataset, lookahead: int) -> tuple[float, float]:
    """The share of what the observation leaves of the actions' variance, and its standard error."""
    rows = np.random.default_rng(0).permutation(data.some_rows())[:MOST_ROWS]
    rows = thinned(rows, step_numbers(data.observation_space, data.action_space) + FEATURES)
    groups = np.searchsorted(pieces(data)[0], rows, side="right") - 1
    if data.continuing:
        scores = mean_reward_ahead(data, lookahead)[rows]
    else:
        scores = ReturnExtrapolator(data, data.time_limit).returns[groups]
    ranks = np.searchsorted(np.sort(scores), scores)
    ranks = torch.from_numpy((ranks - ranks.mean()) / max(ranks.std(), 1))
    states, actions = (
        VectorEncoder.of(space, Statistics.of(space, [*arrays]))(torch.from_numpy(x).float())
        for space, arrays, x in (
            (data.observation_space, data.observation_arrays, data.packed_observations(rows)),
            (data.action_space, data.action_arrays, data.packed_actions(rows)),
        )
    )
    known = F.pad(Baseline(states.shape[1]).expand(states), (1, 0), value=1.0).double()
    terms = ranks[:, None] * known[:, : 1 + states.shape[1] + CURVED]
    both = unexplained(torch.cat([actions.double(), terms], dim=1), known)
    errors, terms = both.split([actions.shape[1], terms.shape[1]], dim=1)
    ridge = RIDGE * len(rows) * torch.eye(terms.shape[1])
    gains = np.zeros(len(rows))
    for held in (groups % FOLDS == i for i in range(FOLDS)):
        weights = torch.linalg.solve(
            terms[~held].T @ terms[~held] + ridge, terms[~held].T @ errors[~held]
        )
        gains[held] = (errors[held].square() - (errors[held] - terms[held] @ weights).square()).sum(
            1
        )
    gains = np.bincount(groups, gains)[np.unique(groups)] / (float(errors.square().sum()) + 1e-12)
    return float(gains.sum()), float(gains.std() * len(gains) ** 0.5)
