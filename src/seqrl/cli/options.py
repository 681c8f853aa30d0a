"""Flags and output that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import Any

Outcome = tuple[dict[str, Any], str]  # what --json prints, and what a person reads


def add_target_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target-return",
        type=float,
        metavar="R",
        help="total reward to aim for in an episode (default: the best that the data supports)",
    )
    parser.add_argument(
        "--target-reward",
        type=float,
        metavar="R",
        help="for a task that never ends: reward per step to aim for",
    )


def targets(args: Namespace) -> dict[str, Any]:
    return {"target_return": args.target_return, "target_reward": args.target_reward}


def add_episode_arguments(parser: ArgumentParser, episodes: int) -> None:
    add = parser.add_argument
    add("--env", required=True, metavar="ID", help="a Gymnasium id, such as Hopper-v4")
    add("--episodes", type=int, default=episodes, metavar="N", help=f"default: {episodes}")
    add_target_arguments(parser)
    add("--seed", type=int, default=0, metavar="N", help="episode i has seed N + i (default: 0)")
    add("--max-steps", type=int, metavar="N", help="step cap (default: the time limit)")


def episode_options(args: Namespace) -> dict[str, Any]:
    return targets(args) | {
        "episodes": args.episodes,
        "seed": args.seed,
        "max_steps": args.max_steps,
    }


def aligned(rows: dict[str, Any]) -> str:
    """Labelled lines, without those whose value is None."""
    width = max(map(len, rows))
    return "\n".join(
        f"{label:{width}}  {value}" for label, value in rows.items() if value is not None
    )
