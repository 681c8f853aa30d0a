"""The flags and the output that `train` and `finetune` share."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqrl.cli.data_options import read_data
from seqrl.cli.options import Outcome, aligned

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset
    from seqrl.policy.policy import Policy


def add_job_arguments(parser: ArgumentParser, default_critic: str) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="RUN", help="folder for the policy, metrics and checkpoint")
    add("--steps", type=int, metavar="N", help="train for exactly N updates")
    add("--seconds", type=float, metavar="S", help="or for S seconds (offline, the data decides)")
    about = "or, when learning online, for N steps of the environment (default: 100000)"
    add("--env-steps", type=int, metavar="N", help=about)
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    about = f"learn values too, to do better than the logged actions (default: {default_critic})"
    add("--critic", action=BooleanOptionalAction, help=about)
    add("--device", metavar="NAME", help="cpu or cuda (default: a GPU if there is one)")
    add("--resume", action="store_true", help="go on with an interrupted run")
    add("--overwrite", action="store_true", help="replace the run in RUN")


def job_options(args: Namespace) -> dict[str, Any]:
    names = ("steps", "seconds", "env_steps", "seed", "out", "resume", "overwrite", "device")
    return {"progress": True, **{name: getattr(args, name) for name in names}}


def job_data(args: Namespace) -> "Dataset | None":
    from seqrl.training.run import check_folder

    check_folder(Path(args.out).expanduser(), args.resume, args.overwrite)  # before a long read
    if not args.data:
        return None
    data = read_data(args)
    print(data, *data.notes, sep="\n", file=sys.stderr)
    return data


def job_outcome(policy: "Policy", out: str) -> Outcome:
    result = {"out": out, "method": policy.config.method, **policy.config.provenance}
    played = f"{result['env_steps']:,} steps of {result['env']}" if "env_steps" in result else None
    return result, aligned(
        {
            "Trained": "{method}, {steps:,} steps in {seconds:.1f} s".format(**result),
            "Played": played,
            "Saved": out,
            "Next": f"seqrl eval {out} --env {result['env'] or 'ID'}",
        }
    )
