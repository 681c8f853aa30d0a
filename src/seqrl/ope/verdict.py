"""Is a policy better than the controller that made a log? The evidence, weighed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.predictability import fixed_actions
from seqrl.methods.world.logbook import obstacle, too_short, without_variety
from seqrl.ope import advice, illustration
from seqrl.ope.arena import Arena, Finding
from seqrl.ope.comparison import Gain
from seqrl.ope.illustration import Illustration
from seqrl.ope.importance import SecondOpinion, can_be_weighted, second_opinion
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

NEGLIGIBLE = 0.1  # a distance between actions that counts as none
MOSTLY_UNKNOWN = 0.5  # the share of its steps beyond the log, past which a policy is not judged
WORTH_KNOWING = 0.25  # a gain, in deviations of the logged returns
HIDDEN = (
    "Whoever acted seems to have known something that is not logged, so the log cannot tell what "
    "the actions caused from what they went along with. Add that to the observations if you can."
)


class Evidence(NamedTuple):
    """It has a `gain`, or else a `reason`."""

    gain: Gain | None = None
    reason: str | None = None
    advice: str | None = None
    assumption: str | None = None
    second_opinion: SecondOpinion | None = None
    illustration: Illustration | None = None
    borne_out: float = 1.0


def weigh(
    policy: Policy,
    request: Request,
    data: Dataset,
    horizon: int,
    deviation: float,
    arena: Callable[[], Arena],
) -> Evidence:
    """`deviation` is the policy's distance from the logged actions. `arena` is slow at first."""
    found = _from_model(policy, request, data, horizon, deviation, arena)
    if not can_be_weighted(data, horizon) or too_short(data):
        return found
    if data.probabilities is not None:
        chances: Callable[[np.ndarray], np.ndarray] = data.probabilities.take
    elif found.gain and not arena().judge.clone.skills.any():  # which know how an episode ended
        chances = partial(_cloned_chances, arena())
    else:
        return found
    if not (second := second_opinion(policy, request, data, horizon, chances)):
        return found
    first, other = found.gain, Gain(second.gain, *second.gain_interval)
    found = found._replace(second_opinion=second)
    if first and (first.low > other.high or first.high < other.low):
        why = "The model and the weighted episodes disagree, so the interval covers both."
        return found._replace(gain=other.covering(first), assumption=f"{found.assumption} {why}")
    if first and first.high - first.low < other.high - other.low:
        return found
    assumption = "This assumes that the logged probabilities are right, and the task unchanged."
    assumption = assumption if data.probabilities is not None else str(found.assumption)
    return found._replace(gain=other, reason=None, assumption=assumption, borne_out=1.0)


def _from_model(
    policy: Policy,
    request: Request,
    data: Dataset,
    horizon: int,
    deviation: float,
    learned: Callable[[], Arena],
) -> Evidence:
    if reason := obstacle(data):
        return Evidence(reason=reason)
    if deviation > NEGLIGIBLE and (reason := without_variety(data)):
        action = data.action_space.names("action").index(fixed_actions(data)[0])
        return Evidence(reason=reason, advice=advice.more_variety(data, horizon, action, deviation))
    arena = learned()
    log, played = arena.judge.log, arena.play([(policy, request)])
    found, shown = arena.compare(played), illustration.same_stretch(log, played.traces)
    gain, share = found.gain(1), found.ood_share[1].mean()

    elements = log.encode_action.sources.numpy()
    variety, departure = (np.bincount(elements, x) ** 0.5 for x in played.departures)
    wanted = max(abs(gain.mean), WORTH_KNOWING * arena.outcomes.std(), 1e-30)
    action = int((departure / (variety + NEGLIGIBLE)).argmax())
    own = departure[action], variety[action], (gain.high - gain.low) / wanted
    evidence = Evidence(
        advice=advice.more_variety(data, horizon, action, *own),
        illustration=Illustration(
            same_stretch=shown, forecast=illustration.forecast(log, arena.backtest)
        ),
    )
    if arena.finding is Finding.CONFOUNDED:
        return evidence._replace(reason=HIDDEN)
    if not share <= MOSTLY_UNKNOWN:
        doubt = f" {arena.finding.sentence}" * (arena.finding is not Finding.FOLLOWS)
        reason = f"The policy spends {share:.0%} of its time beyond what the log shows.{doubt}"
        return evidence._replace(reason=reason)
    hidden = "the operators acted only on what is logged"
    if log.hunches.shape[1]:
        every = log.hunches.shape[1] == data.action_space.size
        hidden = "the dither was random" + f", that where there is none {hidden}," * (not every)
    assumption = f"This assumes that {hidden} and that the task stays as the log shows it."
    if policy.task.reading.options.get("dither_column") and not log.hunches.shape[1]:
        assumption += " The policy's own log had a column of dither, and this one has none."
    if arena.finding is not Finding.FOLLOWS:
        assumption += f" {arena.finding.sentence} So the evidence is only rough."
    # A trial is sized for the part of the gain that the backtest bears out.
    borne_out = float(np.clip(arena.record.slope[0], NEGLIGIBLE, 1))
    return evidence._replace(gain=gain, assumption=assumption, borne_out=borne_out)


@torch.no_grad()
def _cloned_chances(arena: Arena, rows: np.ndarray) -> np.ndarray:
    judge = arena.judge
    return torch.cat(
        [*map(judge.clone.chances, torch.from_numpy(rows).split(judge.world.chunk))]
    ).numpy()
