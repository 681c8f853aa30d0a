"""From what a user passes as a policy to the rollouts that play it."""

import os
from dataclasses import replace
from typing import Any

from seqrl.errors import SeqrlError
from seqrl.evaluation.agents import Rule
from seqrl.evaluation.environments import Environment
from seqrl.evaluation.options import PlayOptions
from seqrl.evaluation.rollouts import Rollouts
from seqrl.policy.policy import Policy, as_policy
from seqrl.policy.request import Request

Player = Policy | str | os.PathLike[str] | Rule


def rollouts_for(
    player: Player | None,
    environment: Environment,
    options: PlayOptions,
    request: Request,
    prompt: Any = None,
) -> tuple[Rollouts, Policy | None]:
    """Also return the policy with its task chosen, if there is one. None plays at random."""
    policy = None
    if isinstance(player, Policy | str | os.PathLike):
        policy = environment.task_of(as_policy(player), options.task, prompt)
        rollouts = Rollouts.of(policy, environment, request, options.max_steps)
    elif player is not None and (not callable(player) or isinstance(player, type)):
        raise SeqrlError(
            f"The policy is {player!r:.80}. Give a Policy, the folder of one, or a function or "
            "callable object from an observation to an action."
        )
    elif not request.is_default or options.task is not None or prompt is not None:
        who = "Random actions have" if player is None else "A callable has"
        raise SeqrlError(f"{who} no target, goal or task. Give a policy, or leave those out.")
    else:
        rollouts = Rollouts.of_rule(player, environment, options.max_steps)
    return replace(rollouts, reset_options=options.options), policy
