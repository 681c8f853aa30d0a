"""Episodes in a judge's world model. All players meet the same starts and disturbances."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.task import logged_outcomes
from seqrl.methods.world.logbook import Scene
from seqrl.ope.judge import MEMBERS, Judge
from seqrl.policy.batch import BatchActor
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

WINDOW, UNCERTAIN_SHARE = 20, 0.3  # of recent steps, past which an episode is out of distribution
TOLERANCE = 0.1  # standard deviations beyond the logged range that still count as within it
ENDLESS_STEPS, WARM_UP = 400, 0.1  # for a task that never ends, and the share that is not counted

Player = tuple[Policy, Request] | None  # None is the clone of the logging controller


class Played(NamedTuple):
    """Each is [players, members, episodes]. For a task that never ends, returns are per step."""

    returns: np.ndarray
    credited: np.ndarray
    """Here a step that is out of distribution earns no more than one of the worst episode."""
    ood_share: np.ndarray
    """This share of the steps was beyond the logged range, or where the members disagree."""
    lengths: np.ndarray


def steps_to_play(data: Dataset, horizon: int) -> int:
    return min(ENDLESS_STEPS, max(1, data.typical_length // 2)) if data.continuing else horizon


@torch.no_grad()
def play(
    judge: Judge, players: Sequence[Player], noise: np.ndarray, steps: int, seed: int
) -> Played:
    """Each member plays one episode for each share of the world's `noise`.

    Episodes begin at logged states, and what no action affects follows the log from there.
    """
    log, world, data = judge.log, judge.world, judge.log.data
    shape, generator = (len(players), MEMBERS, len(noise)), torch.Generator().manual_seed(seed)
    _, members, episodes = (torch.from_numpy(x.ravel()) for x in np.indices(shape))
    # Each member meets every start, so that the members differ only in what they believe.
    starts = _start_rows(data, len(noise), steps, np.random.default_rng(seed))
    scene, shares = log.scene(torch.from_numpy(starts)[episodes]), torch.tensor(noise).float()
    count = MEMBERS * len(noise)
    acting = [_acting(judge, player, count, seed) for player in players]

    rewards, alive = torch.zeros(len(members)), torch.ones(len(members), dtype=torch.bool)
    uncertain, lost = torch.zeros(WINDOW, len(members)), ~alive
    sums, first = torch.zeros(4, len(members), dtype=torch.float64), int(WARM_UP * steps)
    worst = _worst_rate(data)
    for step in range(steps):
        parts = zip(acting, *(x.split(count) for x in (rewards, *scene)), strict=True)
        actions = torch.cat([act(Scene(*own), earned) for act, earned, *own in parts])
        luck = world.draw_luck(count, generator)
        luck[:, : len(log.pace)] *= shares[episodes[:count], None]
        scene, rewards, ending, doubt = world.step(scene, actions, members, luck.tile(shape[0], 1))
        uncertain[step % WINDOW] = doubt > 1
        # A plant can find its way back. In an episode, one error may settle all the rest.
        lost = (uncertain.mean(0) > UNCERTAIN_SHARE) | (lost & (not data.continuing))
        ood = lost | (log.excess(scene.states[:, -1]) > TOLERANCE)
        if step >= first * data.continuing:
            sums += alive * torch.stack([rewards, (rewards - worst) * ood, ood, alive])
        if not data.continuing:
            alive &= torch.rand(count, generator=generator).tile(shape[0]) > ending
        if not alive.any():
            break

    returns, unearned, ood_steps, lengths = sums.view(4, *shape).numpy()
    per = lengths if data.continuing else 1
    credited = returns - np.maximum(0, unearned)
    return Played(returns / per, credited / per, ood_steps / lengths, lengths)


def _acting(
    judge: Judge, player: Player, count: int, seed: int
) -> Callable[[Scene, Tensor], Tensor]:
    """A policy acts through its own step function, so its history and target need no care."""
    if player is None:
        generator = torch.Generator().manual_seed(seed + 1)
        return lambda scene, _: judge.clone.act(scene, generator)
    policy, request = player
    actor = BatchActor(policy, [policy.commands(request)] * count, seed)

    def act(scene: Scene, rewards: Tensor) -> Tensor:
        seen = judge.log.encode.decode_joined(scene.states[:, -1])
        actions = actor.act_packed(observation=seen.numpy(), reward=rewards[:, None].numpy())
        return torch.from_numpy(actions)

    return act


def _worst_rate(data: Dataset) -> float:
    """Return what a step earns in the poorest episode, or after a termination."""
    assert data.returns is not None
    rates = logged_outcomes(data) if data.continuing else data.returns / data.lengths
    return min(float(rates.min()), 0.0 if data.terminated.any() else np.inf)


def _start_rows(data: Dataset, count: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Return first rows that are spread over the log."""
    marks = (np.arange(count) + rng.random()) / count
    if not data.continuing:
        return data.starts[(marks * data.episodes).astype(int)]
    room = np.maximum(data.lengths - steps + 1, 0)
    places = (marks * room.sum()).astype(int)
    episodes = np.searchsorted(room.cumsum(), places, side="right")
    return data.starts[episodes] + places - (room.cumsum() - room)[episodes]
