"""Beam search over a trajectory model, for many episodes at once."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from seqrl.methods.autoregressive.trajectory_model import REWARD, STATE, VALUE, TrajectoryModel
from seqrl.methods.planning import Ranking
from seqrl.nn.attention import MASKED
from seqrl.nn.sampling import draw
from seqrl.records import NonNegative, Positive, Record

LAST = slice(-1, None)


class Search(Record):
    plan_steps: PositiveInt = 8
    """The planning horizon is how many steps the search looks ahead."""
    beams: PositiveInt = 4
    """The beam width is the plans that survive each step of the search."""
    expansions: PositiveInt = 4
    """Expansions are the actions that each beam tries."""
    temperature: Annotated[Positive, Field(ge=0.01)] = 1.0
    """The sampling temperature applies to those actions. Below 1 they keep to what is likeliest."""
    caution: NonNegative = 0.25
    """The log-likelihood weight sets an action's log-probability beside the return. With 0 the
    search takes any action, however odd, for a gain that may be the model's own error."""
    nucleus: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Nucleus sampling draws actions from the likeliest bins that sum to this probability."""
    ranked: bool = True
    """Ranking keeps the plans with the most return. Without it, the first action tried is taken."""
    cache: bool = True
    """The key-value cache keeps tokens that were read. It changes the time, and not the plan."""


@dataclass
class Beams:
    """n sequences, whose last row is being filled in. Those of one episode are neighbours."""

    model: TrajectoryModel
    rows: Tensor  # [n, K, D]
    mask: Tensor  # [n, K]
    cached: bool
    memory: list[Tensor] | None = None

    def read(self, group: int) -> Tensor:
        """[n, width] The output at that group of the last row. A cache needs them in turn."""
        model, count = self.model, len(self.model.groups)
        kept = min(self.rows.shape[1], model.context)
        place = (kept - 1) * count + group
        # When the window slides, cached keys have seen a row that the window has dropped.
        stale = group == 0 and self.rows.shape[1] > model.context and not model.streams
        if self.memory is not None and not stale:
            token = model.embed(self.rows[:, -1:], group)
            hidden, self.memory = model(token, None, self.memory, place, slice(None))
            return hidden[:, 0]
        tokens = model.tokens(self.rows[:, -kept:])[:, : place + 1]
        mask = self.mask[:, -kept:, None].expand(-1, -1, count).flatten(1)[:, : place + 1]
        empty = model.backbone.empty_memory(tokens.shape[0]) if self.cached else None
        hidden, memory = model(tokens, mask, empty, 0, slice(place, None))
        self.memory = memory if self.cached else None
        return hidden[:, 0]

    def write(self, part: slice, values: Tensor) -> None:
        last = self.rows[:, -1]
        last = torch.cat([last[:, : part.start], values, last[:, part.stop :]], dim=1)
        self.rows = torch.cat([self.rows[:, :-1], last[:, None]], dim=1)

    def add_row(self) -> None:
        self.rows = F.pad(self.rows, (0, 0, 0, 1))
        self.mask = torch.cat([self.mask, self.mask[:, LAST]], dim=1)

    def keep(self, index: Tensor) -> None:
        """Reorder, drop or copy sequences, and their cache with them."""
        self.rows, self.mask = self.rows[index], self.mask[index]
        self.memory = self.memory and [x[index] for x in self.memory]


def search(
    beams: Beams, beam: Search, ranking: Ranking, unit: Tensor, noise: Tensor, legal: Tensor | None
) -> Tensor:
    """[B, depth + 1, D] The best plan of each episode, from the row that holds its present state.

    `noise` is [B, depth, beams × expansions, A]. `legal` [B, A, bins] limits the first action.
    `unit` is that of the returns, which an action's log-probability is weighed against.
    """
    model, (batch, depth, tried, _) = beams.model, noise.shape
    acting = next(i for i, part in enumerate(model.groups) if part.start == model.action)
    episodes, width = torch.arange(batch)[:, None], 1
    hidden, earned = beams.read(acting - 1), noise.new_zeros(batch)
    # With caution, a beam's tries run from nearly the likeliest action to a free sample.
    turns = torch.arange(tried) % beam.expansions
    shares = ((turns + 1) / beam.expansions) ** (2 if beam.caution else 0)
    temperatures = (beam.temperature * shares).repeat(batch)[:, None, None]
    for step in range(depth):
        copies = (episodes * width + torch.arange(tried) * width // tried).flatten()
        beams.keep(copies)
        hidden, earned = hidden[copies], earned[copies]
        for group, part in list(enumerate(model.groups))[acting:]:
            own = slice(part.start - model.action, part.stop - model.action)
            logits = model.logits(hidden, group)
            if legal is not None and not step:
                logits = torch.where(legal[:, own][copies], logits, MASKED)
            logits = logits.log_softmax(-1)
            chances = _nucleus((logits / temperatures).softmax(-1), beam.nucleus)
            bins = draw(chances, noise[:, step, :, own].flatten(0, 1))
            plausibility = logits.gather(-1, bins[..., None]).sum((1, 2))
            earned = earned + beam.caution * unit * ranking.discount**step * plausibility
            beams.write(part, _centres(model, part, bins))
            hidden = beams.read(group)

        beams.add_row()
        outcome: list[Tensor] = []
        for group, part in enumerate(model.groups[:acting]):
            chances = model.logits(hidden, group).softmax(-1)
            means = (chances * model.bins.centres[part]).sum(-1)
            values = _centres(model, part, chances.argmax(-1))
            if not model.scalar:
                means = means + model.changes[part] * beams.rows[:, -2, part]
                values = torch.where(model.continuous[part], means, values)
            beams.write(part, values)
            outcome += means[:, : max(0, STATE - part.start)].unbind(1)
            if part.start <= VALUE < part.stop:
                width = beam.beams if step < depth - 1 else 1
                earned, scores = _returns(ranking, earned, outcome[REWARD], outcome[VALUE], step)
                best = scores.view(-1, tried).topk(width).indices
                best = (episodes * tried + (best if beam.ranked else torch.arange(width))).flatten()
                beams.keep(best)
                earned = earned[best]
            if step < depth - 1 or group < acting - 1:
                hidden = beams.read(group)
    return beams.rows[:, -depth - 1 :]


def _returns(
    ranking: Ranking, earned: Tensor, reward: Tensor, value: Tensor, step: int
) -> tuple[Tensor, Tensor]:
    """What each beam has earned so far, and its whole return up to a constant."""
    weight = ranking.discount**step
    if ranking.values == "advantage":
        return earned + weight * value, earned + weight * value
    earned = earned + weight * reward
    return earned, earned + weight * ranking.discount * value


def _centres(model: TrajectoryModel, part: slice, bins: Tensor) -> Tensor:
    return model.bins.centres[part].T.gather(0, bins)


def _nucleus(chances: Tensor, mass: float) -> Tensor:
    """Only the likeliest bins, as many as it takes to reach `mass`."""
    if mass == 1:
        return chances
    ordered = chances.sort(descending=True).values
    least = torch.where(ordered.cumsum(-1) - ordered < mass, ordered, 1).amin(-1, keepdim=True)
    return chances * (chances >= least)
