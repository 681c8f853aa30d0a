"""A second opinion that needs no model of the task: the logged episodes, weighted by importance.

    gain = mean over episodes of Σ_t (w_t − 1) δ_t,    δ_t = r_t + V(s_{t+1}) − V(s_t)

w_t is 1 over the chance of the logged actions up to step t if the policy repeats them all, and
otherwise 0. V is a quick fit of the logged returns to go. It takes out noise, and adds no bias.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from seqrl.data import regression
from seqrl.data.chunking import rows_of
from seqrl.data.dataset import Dataset
from seqrl.policy.policy import Policy
from seqrl.policy.replay import replay
from seqrl.policy.request import Request
from seqrl.records import Record

SHORT = 20  # steps in a typical episode; past this, no episode repeats a policy's actions
MOST_STEPS, BATCHES = 50_000, 8
FEWEST_MATCHES = 30  # effective episodes that the policy repeats
LEEWAY = 0.05  # by which the weights' mean may miss 1, besides chance
FOLDS, RIDGE = 2, 0.01


class SecondOpinion(Record):
    gain: float
    gain_interval: tuple[float, float]
    probabilities: Literal["logged", "estimated"]
    matches: int
    """In effect, the policy repeats this many of the logged episodes."""


def can_be_weighted(data: Dataset, horizon: int) -> bool:
    short = not data.continuing and data.typical_length <= SHORT
    whole = np.mean(data.terminated | (data.lengths >= horizon)) > 1 - LEEWAY
    return bool(short and whole and data.rewards is not None and all(data.action_space.categories))


def second_opinion(
    policy: Policy,
    request: Request,
    data: Dataset,
    horizon: int,
    chances: Callable[[np.ndarray], np.ndarray],
) -> SecondOpinion | None:
    """None unless it is sound. `chances` gives those of the logged actions at some rows."""
    assert data.rewards is not None
    episodes = np.arange(data.episodes)[:: -(-data.steps // MOST_STEPS)]
    episodes = episodes[data.lengths[episodes].argsort(kind="stable")]  # a batch waits for its last
    starts, lengths = data.starts[episodes], np.minimum(data.lengths[episodes], horizon)
    rows, ends = rows_of(starts, lengths), lengths.cumsum()
    owners = np.repeat(np.arange(len(episodes)), lengths)

    def so_far(x: np.ndarray) -> np.ndarray:
        totals = x.cumsum(dtype=float)
        return totals - np.append(0, totals[ends - 1])[owners]

    batches = (x for x in np.array_split(np.arange(len(starts)), BATCHES) if len(x))
    commands = policy.commands(request)
    own = [replay(policy, data, starts[x], lengths[x], [commands] * len(x)) for x in batches]
    chosen, logged = np.concatenate(own), data.packed_actions(rows)
    if not all(np.isin(x, y).all() for x, y in zip(chosen.T, logged.T, strict=True)):
        return None
    repeated = so_far((chosen != logged).any(1)) == 0
    weights = repeated * np.exp(so_far(-np.log(chances(rows).clip(min=1e-12))).clip(max=100))
    last = weights[ends - 1]
    matches = last.sum() ** 2 / (last @ last + 1e-30)
    # Weights that do not average 1 show choices that the log never made, or wrong chances.
    if (
        matches < FEWEST_MATCHES
        or abs(last.mean() - 1) > LEEWAY + 3 * last.std() / len(last) ** 0.5
    ):
        return None

    rewards = data.rewards[rows]
    to_go = (earned := so_far(rewards))[ends - 1][owners] - earned + rewards
    known = regression.standardised((rows - starts[owners])[:, None])
    if regression.is_narrow(data):
        known = np.hstack([known, regression.states_at(data, rows)])
    centred = to_go - to_go.mean()
    values = to_go - regression.held_out_errors(
        centred, regression.expanded(known), owners % FOLDS, RIDGE
    )
    later = np.roll(values, -1)
    later[ends - 1] = 0
    gains = np.bincount(owners, (weights - 1) * (rewards + later - values))
    margin = stdtrit(matches - 1, 0.95) * gains.std(ddof=1) / len(gains) ** 0.5
    # The weight that is missing may be that of choices which the log never tried there.
    untried = max(0, 1 - last.mean()) * (earned[ends - 1].mean() - earned[ends - 1].min())
    return SecondOpinion(
        gain=gains.mean(),
        gain_interval=(gains.mean() - margin - untried, gains.mean() + margin),
        probabilities="estimated" if data.probabilities is None else "logged",
        matches=round(matches),
    )
