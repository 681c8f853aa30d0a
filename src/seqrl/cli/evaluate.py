"""Score a policy in a Gymnasium environment."""

import statistics
from argparse import ArgumentParser, Namespace

from seqrl.cli.options import Outcome, add_target_arguments, aligned, targets


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that training wrote")
    add("--env", required=True, metavar="ID", help="a Gymnasium id, such as Hopper-v4")
    add("--episodes", type=int, default=10, metavar="N", help="default: 10")
    add_target_arguments(parser)
    add("--seed", type=int, default=0, metavar="N", help="episode i has seed N + i (default: 0)")
    add("--max-steps", type=int, metavar="N", help="step cap (default: the time limit)")
    add("--workers", type=int, metavar="N", help="processes (default: all cores, where it pays)")


def run(args: Namespace) -> Outcome:
    from seqrl.evaluation.scoring import evaluate
    from seqrl.policy.policy import load_policy

    result = evaluate(
        load_policy(args.run),
        args.env,
        episodes=args.episodes,
        seed=args.seed,
        max_steps=args.max_steps,
        workers=args.workers,
        **targets(args),
    )
    score, target = result.normalized_score, result.target_return
    spread = statistics.pstdev(result.returns)
    return result.model_dump(), aligned(
        {
            "Environment": f"{result.env}, {args.episodes} episodes of up to {result.horizon} steps",
            "Target return": None if target is None else f"{target:.6g}",
            "Mean return": f"{result.mean_return:.6g} (standard deviation {spread:.3g})",
            "Score": None if score is None else f"{score:.1f} (0 is random, 100 expert)",
        }
    )
