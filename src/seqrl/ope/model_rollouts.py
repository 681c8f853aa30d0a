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
LOOKS = 60  # at how far the actions are from the controller's, in an episode
TRACED_STEPS, TRACED_EPISODES = 150, 8

Player = tuple[Policy, Request] | None  # None is the clone of the logging controller


class Fixture(NamedTuple):
    """All that players share. A world is a member of the model, with one share of its noise."""

    starts: np.ndarray  # [episodes], rows of the log
    steps: int
    skipped: int  # the first steps, which are not counted
    noise: tuple[float, ...]
    wary: bool  # if so, an action that no logged controller would take is out of distribution
    seed: int


class Played(NamedTuple):
    """The first three are [players, worlds, episodes]. If the task never ends, they are rates."""

    returns: np.ndarray
    credited: np.ndarray
    """Here a step that is out of distribution earns no more than one of the worst episode."""
    ood_share: np.ndarray
    """This share of the steps was beyond the logged range, or where the members disagree."""
    departures: np.ndarray
    """[players, A] The mean square by which encoded actions differ from the controller's usual."""
    traces: np.ndarray
    """[players, episodes, steps, S + A + 1] Some states, actions and rewards. NaN after the end."""


@torch.no_grad()
def play(judge: Judge, players: Sequence[Player], fixture: Fixture) -> Played:
    """Episodes begin at logged states, and what no action affects follows the log from there."""
    log, world, data = judge.log, judge.world, judge.log.data
    starts, steps, skipped, noise, wary, seed = fixture
    # Each world meets every start, so that the worlds differ only in what they believe.
    shape = len(players), len(noise) * MEMBERS, len(starts)
    _, worlds, episodes = (torch.from_numpy(x.ravel()) for x in np.indices(shape))
    members, count = worlds % MEMBERS, shape[1] * shape[2]
    same = MEMBERS * len(starts)  # episodes with draws of their own
    shares = torch.tensor(noise)[worlds[:count, None] // MEMBERS]
    scene, generator = log.scene(torch.from_numpy(starts)[episodes]), torch.Generator()
    generator.manual_seed(seed)
    acting = [_acting(judge, player, count, seed) for player in players]

    rewards, alive = torch.zeros(len(worlds)), torch.ones(len(worlds), dtype=torch.bool)
    uncertain, lost, strange = torch.zeros(WINDOW, len(worlds)), ~alive, 0 * rewards
    sums, worst = torch.zeros(4, len(worlds), dtype=torch.float64), _worst_rate(data)
    departures, looks = torch.zeros(len(worlds), log.encode_action.size), 0 * rewards
    traced = ((worlds == 0) & (episodes % -(-len(starts) // TRACED_EPISODES) == 0)).nonzero()[:, 0]
    width = log.encode.size + data.action_space.size + 1
    traces = torch.full((len(traced), min(steps - skipped, TRACED_STEPS), width), torch.nan)
    for step in range(steps):
        parts = zip(acting, *(x.split(count) for x in (rewards, *scene)), strict=True)
        actions = torch.cat([act(Scene(*own), earned) for act, earned, *own in parts])
        if step % -(-min(steps, data.typical_length) // LOOKS) == 0:
            departures += alive[:, None] * judge.clone.departure(scene, actions).square()
            looks += alive
            strange = judge.clone.strangeness(scene, actions) if wary else strange
        luck, before = (
            world.draw_luck(same, generator).tile(len(noise), 1),
            scene.states[traced, -1],
        )
        luck[:, : len(log.pace)] *= shares
        scene, rewards, ending, doubt = world.step(scene, actions, members, luck.tile(shape[0], 1))
        uncertain[step % WINDOW] = doubt > 1
        # A plant can find its way back. In an episode, one error may settle all the rest.
        lost = (uncertain.mean(0) > UNCERTAIN_SHARE) | (lost & (not data.continuing))
        ood = strange.maximum(lost | (log.excess(scene.states[:, -1]) > TOLERANCE))
        if step >= skipped:
            sums += alive * torch.stack([rewards, (rewards - worst) * ood, ood, alive])
        if 0 <= step - skipped < TRACED_STEPS:
            now = torch.cat([before, actions[traced], rewards[traced, None]], dim=1)
            traces[:, step - skipped] = now.where(alive[traced, None], torch.nan)
        if not data.continuing:
            alive &= torch.rand(same, generator=generator).tile(len(worlds) // same) > ending
        if not alive.any():
            break

    returns, unearned, ood_steps, lengths = sums.view(4, *shape).numpy()
    per = lengths if data.continuing else 1
    return Played(
        returns=returns / per,
        credited=(returns - np.maximum(0, unearned)) / per,
        ood_share=ood_steps / lengths,
        departures=(
            departures.view(shape[0], count, -1).sum(1) / looks.view(-1, count, 1).sum(1)
        ).numpy(),
        traces=traces.unflatten(0, (shape[0], -1)).numpy(),
    )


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
