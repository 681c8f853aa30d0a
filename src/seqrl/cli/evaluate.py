"""Score a policy in a Gymnasium environment."""

import statistics
from argparse import ArgumentParser, Namespace

from seqrl.cli.options import Outcome, add_episode_arguments, aligned, episode_options
from seqrl.cli.setting_options import ACTING, add_setting_arguments, chosen_policy


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that training wrote")
    add_episode_arguments(parser, episodes=10)
    add("--workers", type=int, metavar="N", help="processes (default: all cores, where it pays)")
    add_setting_arguments(parser, argv, ACTING)


def run(args: Namespace) -> Outcome:
    from seqrl.evaluation.scoring import evaluate

    result = evaluate(chosen_policy(args), args.env, workers=args.workers, **episode_options(args))
    score, target = result.normalized_score, result.target_return
    spread = statistics.pstdev(result.returns)
    return result.model_dump(), aligned(
        {
            "Environment": f"{result.env}, {args.episodes} episodes, step cap {result.horizon}",
            "Target return": None if target is None else f"{target:.6g}",
            "Mean return": f"{result.mean_return:.6g} (standard deviation {spread:.3g})",
            "Success": None if result.success_rate is None else f"{result.success_rate:.0%}",
            "Score": None if score is None else f"{score:.1f} (0 is random, 100 expert)",
        }
    )
