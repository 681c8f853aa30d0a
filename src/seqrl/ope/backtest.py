"""How well a world model reproduces stretches of the log that it never saw."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from seqrl.data.holdout import FOLDS
from seqrl.methods import recipe
from seqrl.methods.world.logbook import Scene
from seqrl.ope.comparison import CREDIT
from seqrl.ope.judge import MEMBERS, Judge

STEPS, FEWEST_STRETCHES = 25_000, 32  # in all stretches


class Backtest(NamedTuple):
    """The model is given each stretch's start and its actions, and then runs on its own states."""

    rows: np.ndarray  # [n, H], where the stretches lie
    counted: np.ndarray  # [n, H], false past the end of what was held out
    states: np.ndarray  # [n, H, S], as forecast
    rewards: np.ndarray  # [n, H], as forecast
    missed: np.ndarray  # [n], what a stretch really earned beyond the forecast
    claimed: np.ndarray  # [n], what its actions earned in the model, beyond the controller's usual
    divergence: float
    """Two members' forecasts drift this far apart, in deviations of what actions affect."""

    @classmethod
    @torch.no_grad()
    def of(cls, judge: Judge) -> Self:
        log, world, data = judge.log, judge.world, judge.log.data
        steps = min(round(1 / (1 - recipe.critic_discount(data))), data.typical_length)
        folds = (log.folds.long() - world.fold) % FOLDS  # member m never saw m + 1, and none 0
        unseen = (folds <= MEMBERS).nonzero()[:, 0]
        unseen = unseen if len(unseen) else torch.arange(data.steps)
        count = max(FEWEST_STRETCHES, round(world.affordable * STEPS / steps))
        starts = unseen[:: max(steps, len(unseen) // count)]
        # Three runs: the forecast, another member's, and the first with the usual actions.
        own = (folds[starts] - 1).clamp(0, MEMBERS - 1)
        members = torch.cat([own, (own + 1) % MEMBERS, own])
        rows = log.sampler.ahead(starts[:, None], torch.arange(steps))
        within = (rows == starts[:, None] + torch.arange(steps)) & (
            folds[rows] == folds[starts, None]
        )
        counted = within.cummin(1).values

        scene, calm = log.scene(starts.tile(3)), 0 * world.draw_luck(len(members))
        states, rewards = [], []
        for now in rows.T:
            states.append(scene.states[: 2 * len(starts), -1])
            scene, reward, *_ = world.step(scene, _actions(judge, scene, now), members, calm)
            rewards.append(reward)
        logged, _, usual = (torch.stack(rewards, 1) * counted.tile(3, 1)).chunk(3)
        missed = (log.transitions.rewards[rows] * counted - logged).sum(1)
        forecast, other = torch.stack(states, 1).chunk(2)
        apart = (forecast - other)[counted].square().sum(-1) / (~log.exogenous).sum().clamp(min=1)
        parts = rows, counted, forecast, logged, missed, (logged - usual).sum(1)
        return cls._make([*(x.numpy() for x in parts), float(apart.sqrt().mean())])

    @property
    def noise(self) -> float:
        """The deviation of a stretch's miss, over the root of its steps."""
        return float(self.missed.std() / self.counted.sum(1).mean() ** 0.5)

    @property
    def slope(self) -> tuple[float, float]:
        """The share of the claimed effects that came true, and its standard error.

        Where luck drowns them, it falls back on 1 ± `CREDIT`.
        """
        claimed, missed = (x - x.mean(dtype=float) for x in (self.claimed, self.missed))
        total = np.square(claimed).sum() + 1e-30
        beyond = claimed @ missed / total
        variance = np.square(claimed * (missed - beyond * claimed)).sum() / total**2
        weight = CREDIT**2 / (CREDIT**2 + variance)
        return float(1 + weight * beyond), float((weight * variance) ** 0.5)


def _actions(judge: Judge, scene: Scene, rows: Tensor) -> Tensor:
    """For two thirds of `scene` the logged actions, and for the last the controller's usual.

    A logged one is corrected as the controller would have, for where the forecast has drifted.
    Otherwise a plant that needs its controller to stay stable would run away in any model.
    """
    log, encode, size = judge.log, judge.log.encode_action, judge.log.encode_action.continuous_size
    means, _, logits = judge.clone(scene)
    logged = encode(log.sampler.actions_at(rows))
    means[: -len(rows)] += (logged[:, :size] - judge.clone(log.scene(rows))[0]).tile(2, 1)
    for scores, hot in zip(logits, encode.choices(logged[:, size:]), strict=True):
        scores[: -len(rows)] = hot.tile(2, 1)
    return encode.decode(means, logits, (judge.clone.low, judge.clone.high))
