"""Train a policy on logged episodes."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments
from seqrl.cli.flags import add_flags
from seqrl.cli.job_options import (
    add_job_arguments,
    job_data,
    job_options,
    job_outcome,
    job_settings,
)
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import MODEL
from seqrl.methods import BUILT_IN, configured, method_loader

METHOD_NAMES = ", ".join(BUILT_IN)


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    about = f"Choose from {METHOD_NAMES}. The default is slimdt. Add --help to list its settings."
    add("--method", default="slimdt", metavar="NAME", help=about)
    add("--preset", choices=["paper"], help="Use the publication's settings, not our best recipe.")
    about = "The policy will run here: check its spaces, and take its time limit. A,B is two tasks."
    add("--env", metavar="ID", help=about)
    add_job_arguments(parser, default_critic="By default the evidence decides.")
    about = "For generalist and multi-game-dt, each is a task. With none, udrl learns in --env."
    add_data_arguments(parser, nargs="*", about=about)
    if any(word.startswith(("--method", f"--{MODEL}")) for word in argv):
        early = ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
        early.add_argument("--method", default=parser.get_default("method"))
        method = method_loader(early.parse_known_args(argv)[0].method)()
        add_flags(parser, method, title=f"settings of {method.name}", prefix=MODEL)


def run(args: Namespace) -> Outcome:
    from seqrl.api import train

    envs = [x.strip() for x in args.env.split(",")] if args.env else []
    method = configured(
        args.method, args.preset, envs[0] if len(envs) == 1 else None, job_settings(args)
    )
    data = job_data(args, method.takes_several)
    return job_outcome(train(data, method, env=envs, **job_options(args)), args)
