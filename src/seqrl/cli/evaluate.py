"""Score a policy in a Gymnasium environment, or judge it from logs alone."""

import statistics
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from seqrl.cli.flags import add_flags, flag_of, given
from seqrl.cli.options import (
    ENV,
    RUN,
    Outcome,
    add_request_arguments,
    aligned,
    log_of,
    remembered,
    request_of,
)
from seqrl.cli.setting_options import ACTING, add_setting_arguments, chosen_policy
from seqrl.errors import SeqrlError
from seqrl.evaluation.options import EvaluateOptions

if TYPE_CHECKING:
    from seqrl.evaluation.info import InfoMetric
    from seqrl.ope.estimation import Estimate

HEADLINES = {
    "better": "Better: the policy is likely to beat the controller that made this log.",
    "worse": "Worse: the policy is likely to earn less than the controller that made this log.",
    "unclear": "Unclear: the policy may be better or worse than the controller that made this log.",
}
REFUSAL = "Unclear: this log cannot tell how well the policy would do."


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN)
    add("--env", metavar="ID", help=ENV)
    add("--data", nargs="+", metavar="DATA", help="Or judge it from this log, with no simulator.")
    add_flags(parser, EvaluateOptions)
    add_request_arguments(parser)
    add_setting_arguments(parser, argv, ACTING)


def run(args: Namespace) -> Outcome:
    if bool(args.env) == bool(args.data):
        raise SeqrlError("Give either an environment (--env ID) or logs (--data DATA).")
    return _in_environment(args) if args.env else _from_logs(args)


def _in_environment(args: Namespace) -> Outcome:
    from seqrl.evaluation.scoring import evaluate

    options = given(args, EvaluateOptions) | request_of(args)
    options["prompt"] = log_of(args, args.prompt) if "prompt" in args else None
    policy = chosen_policy(args)
    result = evaluate(policy, args.env, **options)
    score, target = result.normalized_score, result.target_return
    spread = statistics.pstdev(result.returns)
    return remembered(args, policy, "eval", result.model_dump()), aligned(
        {
            "Environment": f"{result.env}, {len(result.returns)} episodes, "
            f"step cap {result.horizon}",
            "Target return": None if target is None else f"{target:.6g}",
            "Mean return": f"{result.mean_return:.6g} (standard deviation {spread:.3g})",
            "Success": None if result.success_rate is None else f"{result.success_rate:.0%}",
            "Score": None if score is None else f"{score:.1f} (0 is random, 100 expert)",
            "Video": options.get("video"),
        }
        | {f"info[{key!r}]": _averaged(metric) for key, metric in result.info.items()}
    )


def _averaged(metric: "InfoMetric") -> str:
    """Average each figure over the episodes that have it."""
    figures = {name: [x for x in values if x is not None] for name, values in metric}
    return ", ".join(f"{name} {statistics.fmean(x):.6g}" for name, x in figures.items() if x)


def _from_logs(args: Namespace) -> Outcome:
    from seqrl.ope.estimation import estimate

    typed = given(args, EvaluateOptions)
    options = {name: x for name, x in typed.items() if name in ("seed", "task")}
    if playing := sorted({*typed} - {*options, "episodes", "workers"}):
        remedy = "To set the steps, give --horizon." if "max_steps" in playing else "Leave it out."
        raise SeqrlError(f"{flag_of(playing[0])} needs --env. {remedy}")
    policy, log = chosen_policy(args), log_of(args, args.data)
    result = estimate(policy, log, progress=True, **options, **request_of(args))
    return remembered(args, policy, "estimate", result.model_dump()), _described(result)


def _described(result: "Estimate") -> str:
    name, rows = "reward per step" if result.per_step else "return", {}
    if result.target is not None:
        rows["Target"] = f"{result.target:.6g}"
    if result.gain_interval and result.interval:
        rows[f"Gain in {name}"] = _between(result.gain, "90% interval", result.gain_interval)
        rows[f"Estimated {name}"] = _between(
            result.estimated_return, "90% interval", result.interval
        )
    if second := result.second_opinion:
        rows["Gain, with no model"] = _between(second.gain, "90% interval", second.gain_interval)
    if result.logged_range:
        each = "blocks from" if result.per_step else "episodes from"
        rows[f"Logged {name}"] = _between(result.logged_return, each, result.logged_range)
    for x in result.action_errors:
        count = f"{x.episodes} {'blocks' if result.per_step else 'episodes'}"
        rows[f"Action error, {x.data}"] = (
            f"{x.policy:.3f} on {count}; a linear fit {x.linear_fit:.3f}, the previous action "
            f"{x.previous_action:.3f}, the usual action {x.usual_action:.3f}"
        )
    rows["Strays from the log by"] = f"{result.deviation:.3f}"
    if result.sensitivity is not None:
        rows["Responds to the target by"] = (
            f"{result.sensitivity:.3f}, from the worst return to the best"
        )
    notes = [
        "Distances are in standard deviations of the actions, or the share of choices that differ."
    ]
    if result.verdict == "better" and result.pull:
        notes.append("For a gentler start, judge and run it with a lower --model.critic-pull.")
    if [x.data for x in result.action_errors] == ["trained on"]:
        notes.append(
            "It trained on all of this data, which flatters its error. Give newer logs, or train "
            "with --hold-out 0.1."
        )
    headline = REFUSAL if result.reason else HEADLINES[result.verdict]
    lead = filter(None, [headline, result.reason, result.assumption, result.advice])
    return "\n".join([*lead, "", aligned(rows), "", *notes])


def _between(value: float | None, words: str, bounds: tuple[float, float]) -> str:
    return f"{value:.5g} ({words} {bounds[0]:.5g} to {bounds[1]:.5g})"
