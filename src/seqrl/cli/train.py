"""Train a policy on logged episodes."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Literal, get_args, get_origin

from seqrl.cli.data_options import add_data_arguments, read_data
from seqrl.cli.options import Outcome, aligned
from seqrl.methods import BUILT_IN, method_loader

METHOD_NAMES = ", ".join(BUILT_IN)
MODEL = "model."


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="RUN", help="folder for the policy, metrics and checkpoint")
    add(
        "--method",
        default="slimdt",
        metavar="NAME",
        help=f"one of {METHOD_NAMES} (default: slimdt). With --help, it lists the method's "
        "settings, each of which is a flag --model.FIELD VALUE",
    )
    add("--preset", choices=["paper"], help="the publication's settings instead of our best recipe")
    add("--steps", type=int, metavar="N", help="train for exactly N updates")
    add("--seconds", type=float, metavar="S", help="or for S seconds (default: the data decides)")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--env", metavar="ID", help="where the policy will run: checks spaces, sets the horizon")
    add("--device", metavar="NAME", help="cpu or cuda (default: a GPU if there is one)")
    add("--resume", action="store_true", help="go on with an interrupted run")
    add("--overwrite", action="store_true", help="replace the run in RUN")
    add_data_arguments(parser)
    if any(word.startswith(("--method", f"--{MODEL}")) for word in argv):
        _add_model_arguments(parser, argv)


def _add_model_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    early = ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    early.add_argument("--method", default=parser.get_default("method"))
    method = method_loader(early.parse_known_args(argv)[0].method)()
    group = parser.add_argument_group(f"settings of {method.name}", method.__doc__)
    for name, field in method.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))  # with the members of a union
        choices = [x for kind in kinds if get_origin(kind) is Literal for x in get_args(kind)]
        switch = bool in kinds
        default = "" if field.default is None else f" (default: {str(field.default).lower()})"
        group.add_argument(
            *dict.fromkeys([f"--{MODEL}{name.replace('_', '-')}", f"--{MODEL}{name}"]),
            dest=MODEL + name,
            default=SUPPRESS,
            nargs="?" if switch else None,
            const="true" if switch else None,
            metavar="|".join(map(str, choices)) or ("true|false" if switch else "VALUE"),
            help=f"{field.description or ''}{default}".replace("%", "%%"),
        )


def run(args: Namespace) -> Outcome:
    from seqrl.api import train
    from seqrl.data.known_tasks import task_of_env
    from seqrl.training.run import check_folder

    kind, known = method_loader(args.method)(), task_of_env(args.env or "")
    method = kind.paper(known.name if known else None) if args.preset else kind()
    changes = {k.removeprefix(MODEL): x for k, x in vars(args).items() if k.startswith(MODEL)}
    method = method.replace(**{k: None if x.lower() == "none" else x for k, x in changes.items()})
    check_folder(Path(args.out).expanduser(), args.resume, args.overwrite)  # before a long read
    data = read_data(args)
    print(data, *data.notes, sep="\n", file=sys.stderr)
    names = ("steps", "seconds", "seed", "env", "out", "resume", "overwrite", "device")
    policy = train(data, method, progress=True, **{name: getattr(args, name) for name in names})
    result = {"out": args.out, "method": method.name, **policy.config.provenance}
    return result, aligned(
        {
            "Trained": f"{method.name}, {result['steps']:,} steps in {result['seconds']:.1f} s",
            "Saved": args.out,
            "Next": f"seqrl eval {args.out} --env {data.env_id or args.env or 'ID'}",
        }
    )
