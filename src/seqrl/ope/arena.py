"""Where policies meet the clone of the logging controller, and how far it can be believed."""

from collections.abc import Sequence
from enum import Enum
from functools import cached_property

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator, running_total
from seqrl.data.task import logged_outcomes
from seqrl.ope.backtest import Backtest
from seqrl.ope.comparison import Comparison, TrackRecord
from seqrl.ope.hidden_causes import shows_hidden_causes
from seqrl.ope.judge import MEMBERS, Judge
from seqrl.ope.model_rollouts import Fixture, Played, Player, play

STEPS = 25_000  # for each player, in all of its episodes
FEWEST_EPISODES, MOST_EPISODES = 8, 256  # in each member
LONGEST, LEAST_EFFORT = 1000, 0.2  # steps of an episode that are played
ENDLESS_STEPS, WARM_UP = 400, 0.1  # for a task that never ends, and the share that is not counted
STEADY = 0.1  # deviations of the state; members that drift further apart compound their errors
AT_HOME = 0.05  # the share of its steps that the clone may spend off the log, which it never left
FAITHFUL = 0.5  # of the deviation of logged returns, within which the clone must come to their mean
LEAST_SPREAD = 0.1  # in deviations of the reward, for each step of a log whose returns are alike
CALM = 0.3  # the share of a model's noise that is left in, where most may be its own error
LEAST_VARIETY = 0.05  # in deviations of the logged actions


class Finding(Enum):
    FOLLOWS, LOST, BLIND, CONFOUNDED = range(4)

    @property
    def sentence(self) -> str:
        return (
            "A model follows the task.",
            "No model of the task could reproduce the log's episodes.",
            "No observation shows an effect of the actions.",
            "The logged actions seem to answer to something that is not logged.",
        )[self.value]


class Arena:
    """With less `effort`, everyone plays fewer steps. `longest` cuts long episodes short."""

    def __init__(
        self,
        judge: Judge,
        horizon: int,
        seed: int,
        effort: float = 1.0,
        longest: int | None = LONGEST,
    ) -> None:
        self.judge, self.data = judge, (data := judge.log.data)
        whole = min(ENDLESS_STEPS, max(1, data.typical_length // 2)) if data.continuing else horizon
        steps = min(whole, round(max(effort, LEAST_EFFORT) * (longest or whole)))
        self.skipped = int(WARM_UP * steps) * data.continuing
        self.lasting = 1 if data.continuing else min(steps, data.typical_length)
        """The steps that a return is the sum of."""
        each = MEMBERS * (steps if data.continuing else min(steps, data.typical_length * 2))
        count = effort * judge.world.affordable * STEPS / each
        count = int(np.clip(count, FEWEST_EPISODES, MOST_EPISODES))
        starts = _start_rows(data, count, steps, np.random.default_rng(seed))
        self.usual = Fixture(starts, steps, self.skipped, (1.0,), False, seed)
        self.span = (
            "an episode" if steps == horizon else f"in the first {steps:,} steps of an episode"
        )
        self.span = "a step" if data.continuing else self.span

    @cached_property
    def finding(self) -> Finding:
        if shows_hidden_causes(self.judge):
            return Finding.CONFOUNDED
        # It would replay the log whatever a policy did, and so overlook any slow effect.
        if self.judge.log.exogenous.all() and self.data.typical_length > 1:
            return Finding.BLIND
        if not self.backtest.divergence < STEADY:
            return Finding.LOST
        logged, luck = self._logged(played := self._usual_play)
        miss = abs(played.returns.mean() - logged) - luck
        spread = max(
            self.outcomes.std(), LEAST_SPREAD * self.judge.log.reward_spread * self.lasting
        )
        follows = played.ood_share.mean() < AT_HOME and miss < FAITHFUL * spread
        return Finding.FOLLOWS if follows else Finding.LOST

    @cached_property
    def fixture(self) -> Fixture:
        """Models that do not follow the task are believed only about actions like the logged."""
        if self.finding is Finding.FOLLOWS:
            return self.usual
        noise = (1.0, CALM) if self.finding is Finding.LOST else (1.0,)
        return self.usual._replace(noise=noise, wary=True)

    @cached_property
    def controller(self) -> Played:
        played = self._usual_play
        if calm := self.fixture.noise[1:]:
            more = play(self.judge, [None], self.usual._replace(noise=calm))
            returns, credited, ood_share = (
                np.concatenate(x, axis=1) for x in zip(played[:3], more[:3], strict=True)
            )
            return Played(returns, credited, ood_share, more.departures, played.traces)
        return played

    @cached_property
    def _usual_play(self) -> Played:
        return play(self.judge, [None], self.usual)

    @cached_property
    def backtest(self) -> Backtest:
        return Backtest.of(self.judge)

    @cached_property
    def outcomes(self) -> np.ndarray:
        return logged_outcomes(self.data.replace(horizon=self.usual.steps))

    @cached_property
    def record(self) -> TrackRecord:
        logged, luck = self._logged(self.controller)
        resolution = self.backtest.noise * self.lasting / self.data.steps**0.5
        return TrackRecord(self.backtest.slope, resolution, logged, luck)

    def _logged(self, cloned: Played) -> tuple[float, float]:
        """What the clone should earn, and the standard error of its miss.

        Where the start and the disturbances settle a return, the same stretches tell that best.
        """
        data, starts, own = self.data, self.usual.starts, cloned.returns[0].mean(0)
        assert data.rewards is not None
        if data.continuing:
            totals = running_total(data.rewards)
            last = np.minimum(starts + self.usual.steps, data.ends[data.episodes_of(starts)])
            same = (totals[last] - totals[starts + self.skipped]) / (last - starts - self.skipped)
        else:
            same = ReturnExtrapolator(data, self.usual.steps).returns[data.episodes_of(starts)]
        distinct = len(np.unique(starts))
        paired = (own - same).var(ddof=1) / distinct
        apart = own.var(ddof=1) / len(own) + self.outcomes.var() / len(self.outcomes)
        logged = same.mean() if paired < apart else self.outcomes.mean()
        return float(logged), float(min(paired, apart) ** 0.5)

    def play(self, players: Sequence[Player]) -> Played:
        """Player i of the result is `players[i − 1]`, after the clone."""
        parts = self.controller, play(self.judge, players, self.fixture)
        return Played(*map(np.concatenate, zip(*parts, strict=True)))

    def compare(self, played: Played) -> Comparison:
        squares = played.departures.mean(1)
        distances = np.sqrt(squares / max(squares[0], LEAST_VARIETY**2))
        return Comparison(played.returns, played.credited, played.ood_share, distances, self.record)


def _start_rows(data: Dataset, count: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Return first rows that are spread over the log, or over its returns."""
    marks = (np.arange(count) + rng.random()) / count
    if not data.continuing:
        order = ReturnExtrapolator(data, steps).returns.argsort(kind="stable")
        return data.starts[order[(marks * data.episodes).astype(int)]]
    room = np.maximum(data.lengths - steps + 1, 0)
    places = (marks * room.sum()).astype(int)
    episodes = np.searchsorted(room.cumsum(), places, side="right")
    return data.starts[episodes] + places - (room.cumsum() - room)[episodes]
