"""Train a policy on logged episodes."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments
from seqrl.cli.job_options import add_job_arguments, job_data, job_options, job_outcome
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import MODEL, add_method_arguments, settings
from seqrl.errors import SeqrlError
from seqrl.methods import BUILT_IN, method_loader

METHOD_NAMES = ", ".join(BUILT_IN)


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add(
        "--method",
        default="slimdt",
        metavar="NAME",
        help=f"one of {METHOD_NAMES} (default: slimdt). With --help, it lists the method's "
        "settings, each of which is a flag --model.FIELD VALUE",
    )
    add("--preset", choices=["paper"], help="the publication's settings instead of our best recipe")
    add("--env", metavar="ID", help="where the policy will run: checks spaces, sets the horizon")
    add_job_arguments(parser, default_critic="off, unless there is no data")
    add_data_arguments(parser, nargs="*", more=". With none, udrl learns in --env from nothing")
    if any(word.startswith(("--method", f"--{MODEL}")) for word in argv):
        early = ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
        early.add_argument("--method", default=parser.get_default("method"))
        add_method_arguments(parser, method_loader(early.parse_known_args(argv)[0].method)())


def run(args: Namespace) -> Outcome:
    from seqrl.api import train
    from seqrl.data.known_tasks import task_of_env

    kind, known = method_loader(args.method)(), task_of_env(args.env or "")
    method = kind.paper(known.name if known else None) if args.preset else kind()
    if args.critic is not None and "critic" in kind.model_fields:
        method = method.replace(critic=args.critic)
        method = method.replace(target_return=None) if args.critic else method  # a preset's
    elif args.critic:
        raise SeqrlError(f"{kind.name} takes no critic. Use a return-conditioned method: slimdt.")
    method = method.replace(**settings(args))
    return job_outcome(train(job_data(args), method, env=args.env, **job_options(args)), args.out)
