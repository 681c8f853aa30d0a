"""Beat a sluggish controller from its log, and get a low and a high return from one policy."""

import sys
from argparse import ArgumentParser, Namespace

from seqrl.cli.options import Outcome


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="The default is 0.")


def run(args: Namespace) -> Outcome:
    from seqrl.learning.demo import ENV, run_demo

    result = run_demo(args.seed, tell=lambda line: print(line, file=sys.stderr))
    pairs = zip(result["requested"], result["achieved"], strict=True)
    lines = [f"  asked for {asked:4.0f}, achieved {got:6.1f}" for asked, got in pairs]
    oven = result["oven"]
    return result, "\n".join(
        [
            "An oven, mean distance from its set point in 20 new episodes:",
            f"  the logged controller {oven['controller_error']:5.2f} degrees",
            f"  the policy            {oven['policy_error']:5.2f} degrees",
            f"  {oven['reason']}",
            f"One policy on {ENV}, mean return of 20 episodes:",
            *lines,
        ]
    )
