"""Compare requested with achieved return, and recommend a target."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from seqrl.cli.flags import add_flags, given
from seqrl.cli.options import ENV, RUN, Outcome, remembered
from seqrl.cli.setting_options import ACTING, add_setting_arguments, chosen_policy
from seqrl.evaluation.options import SweepOptions
from seqrl.policy.request import Request

if TYPE_CHECKING:
    from seqrl.evaluation.sweeping import Sweep

BAR_WIDTH = 30


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN)
    parser.add_argument("--env", required=True, metavar="ID", help=ENV)
    add_flags(parser, SweepOptions)
    add_flags(parser, Request, ("horizon", "goal", "skills"))
    add_setting_arguments(parser, argv, ACTING)


def run(args: Namespace) -> Outcome:
    from seqrl.evaluation.sweeping import sweep

    options = given(args, SweepOptions) | given(args, Request)
    policy = chosen_policy(args)
    result = sweep(policy, args.env, **options)
    return remembered(args, policy, "sweep", result.model_dump()), "\n".join(_lines(result))


def _lines(sweep: "Sweep") -> list[str]:
    lines = [f"{'Requested':>10} {'Achieved':>10}  95% interval"]
    least, most = min(sweep.achieved), max(sweep.achieved)
    low, high = sweep.data_range or (-float("inf"), float("inf"))
    for asked, got, bounds in zip(sweep.requested, sweep.achieved, sweep.intervals, strict=True):
        interval = f"{bounds[0]:.4g} to {bounds[1]:.4g}" if bounds else ""
        bar = "#" * (1 + round((BAR_WIDTH - 1) * (got - least) / (most - least or 1)))
        slack = 1e-6 * (high - low) if sweep.data_range else 0
        marks = ["below the data"] * (asked < low - slack)
        marks += ["beyond the data"] * (asked > high + slack)
        marks += ["recommended"] * (asked == sweep.recommended)
        figures = f"{asked:10.5g} {got:10.5g}  {interval:22}"
        lines.append(f"{figures} {bar:{BAR_WIDTH}} {', '.join(marks)}".rstrip())
    flag = "--target-reward" if sweep.per_step else "--target-return"
    lines.append(f"\n{sweep.episodes} episodes of {sweep.env} for each target.")
    if sweep.data_range:
        lines.append(f"The data runs from {low:.5g} to {high:.5g}{' a step' * sweep.per_step}.")
    if (correlation := sweep.rank_correlation) is not None:
        lines.append(f"Within that, the rank correlation with the request is {correlation:.2f}.")
    elif least == most:
        lines.append("The target makes no difference to the return.")
    return [*lines, f"Recommended: {flag} {sweep.recommended:.5g}"]
