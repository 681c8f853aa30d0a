"""The flags and the output that `train` and `finetune` share."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

from seqrl.cli.data_options import table_options
from seqrl.cli.flags import add_flags, given
from seqrl.cli.options import Outcome, aligned, log_of, remembered
from seqrl.cli.setting_options import settings
from seqrl.data.options import LogOptions
from seqrl.errors import SeqrlError
from seqrl.training.options import JobOptions

if TYPE_CHECKING:
    from seqrl.data.rereading import Log
    from seqrl.policy.policy import Policy


def add_job_arguments(parser: ArgumentParser, default_critic: str) -> None:
    add_flags(parser, JobOptions)
    about = f"Improve on the logged actions, or only imitate them. {default_critic}"
    parser.add_argument("--critic", action=BooleanOptionalAction, help=about)


def job_options(args: Namespace) -> dict[str, Any]:
    return given(args, JobOptions) | {"progress": True}


def job_settings(args: Namespace) -> dict[str, Any]:
    return ({} if args.critic is None else {"critic": args.critic}) | settings(args)


def job_data(args: Namespace, several: bool) -> "list[Log] | None":
    """With `several`, each DATA is a task of its own, and table options apply to the tables."""
    from seqrl.data.rereading import Log

    if not (several and len(args.data or ()) > 1):
        return [log_of(args, args.data)] if args.data else None
    from seqrl.data.tables.sources import is_table

    others = given(args, LogOptions)
    if others != table_options(args) and not any(map(is_table, args.data)):
        raise SeqrlError("None of the datasets is a table. Leave out the table options.")
    return [log_of(args, [x]) if is_table(x) else Log(x, others) for x in args.data]


def job_outcome(policy: "Policy", args: Namespace) -> Outcome:
    from seqrl.training.processes import is_first

    if not is_first():
        return {}, ""
    out, facts = args.out, policy.config.provenance
    result = {"out": out, "method": policy.config.method, "tasks": policy.tasks, **facts}
    played = f"{result['env_steps']:,} steps of {result['env']}" if "env_steps" in result else None
    judging = f"--env {facts['env']}" if facts["env"] else "--env ID, or --data DATA"
    reasons = facts.get("selection", {}).get("reasons", ())
    starts = [x or "the shared weights" for x in facts.get("started_from", ())]
    remembered(args, policy, "train", {})
    return result, aligned(
        {
            "Trained": "{method}, {steps:,} steps in {seconds:.1f} s".format(**result),
            "Tasks": ", ".join(policy.tasks) if len(policy.tasks) > 1 else None,
            "Choice": " ".join(x for x in reasons if not x.startswith("Tried")) or None,
            "Result": facts.get("improvement", {}).get("reason"),
            "Started from": ", ".join(starts) or None,
            "Played": played,
            "Saved": out,
            "Next": f"seqrl eval {out} {judging}",
        }
    )
