"""Signs that whoever acted went by something that is not logged. No log can rule that out."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.chunking import rows_of
from seqrl.data.holdout import FOLDS, pieces
from seqrl.data.sizes import MOST_TERMS, within_a_sample
from seqrl.methods.world.dynamics import NEGLIGIBLE
from seqrl.nn.baseline import unexplained
from seqrl.ope.judge import Judge

CHECKED_ROWS = 10_000
UNEVEN = 0.4  # the share of the errors' variance that follows the actions within episodes
FOREBODING = 0.02  # the share of the variance in a reward's error that shows in the next step


@torch.no_grad()
def shows_hidden_causes(judge: Judge) -> bool:
    """It is judged on episodes that the world model has not seen. A dither settles the matter."""
    world, log = judge.world, judge.log
    if log.hunches.shape[1] == log.data.action_space.size:
        return False
    starts, ends = pieces(log.data)
    checked = within_a_sample(CHECKED_ROWS, world.count * log.step_size)
    folds = (np.arange(len(starts)) - world.fold) % FOLDS
    # Where few pieces were held out, those that one member skipped join in.
    chosen = np.flatnonzero(folds <= world.count * ((folds == 0).sum() < FOLDS))
    chosen = chosen if len(chosen) else np.arange(len(starts))
    chosen = chosen[:: max(1, int((ends - starts)[chosen].sum()) // checked)]
    lengths = np.minimum(ends - starts, max(1, checked // 4))[chosen]
    rows = torch.from_numpy(rows_of(starts[chosen], lengths))
    owners = torch.from_numpy(np.repeat(np.arange(len(chosen)), lengths))
    members = torch.from_numpy(np.clip(folds[chosen] - 1, 0, world.count - 1))[owners]

    def check(rows: Tensor, members: Tensor) -> tuple[Tensor, ...]:
        """The errors, those made without the history, and what was unusual in the actions."""
        batch, own = world.batch(rows), (members, torch.arange(len(rows)))
        guesses = world.guess(batch), world.guess(batch, 0)
        known = F.pad(batch.transitions.observed[:, None] & world.predicted[:-1], (0, 1), value=1)
        errors = ((world.outcomes(batch) - x.means[own]) * known for x in guesses)
        return *errors, judge.clone.departure(batch.scene, batch.transitions.actions)

    def within(x: Tensor) -> Tensor:
        totals = x.new_zeros(len(chosen), x.shape[1]).index_add(0, owners, x)
        return x - (totals / torch.from_numpy(lengths)[:, None])[owners]

    parts = map(check, rows.split(world.chunk), members.split(world.chunk))
    errors, blind, unusual = map(torch.cat, zip(*parts, strict=True))
    # An action has one effect within episodes and another between them. From earlier actions, a
    # model would guess the very cause that is looked for, so it is not shown them.
    actions = within(log.encode_action(log.sampler.actions_at(rows)))
    if _follows(within(blind), actions, UNEVEN, len(rows) - len(chosen)):
        return True
    # An unexplained reward foretells both the next one and the next action, which cannot cause it.
    now = (owners[1:] == owners[:-1]).nonzero()[:, 0]
    surprise = errors[now, -1:]
    later = errors[now + 1, -1:], unusual[now + 1]
    return len(now) > 1 and all(_follows(surprise, x, FOREBODING, len(now)) for x in later)


def _follows(errors: Tensor, terms: Tensor, share: float, freedom: int) -> bool:
    """Whether `terms` explain that `share` of some column of `errors`, beyond chance."""
    errors, terms = ((x - x.mean(0)).double() for x in (errors, terms))
    whole = errors.square().mean(0)
    followed = whole - unexplained(errors, terms).square().mean(0)
    chance = (10 + 3 * min(terms.shape[1], MOST_TERMS)) / max(1, freedom)
    return bool(
        ((followed > (share + chance) * whole) & (followed > share * NEGLIGIBLE**2 / UNEVEN)).any()
    )
