"""Train and score every dataset with every method and seed, in parallel."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from seqrl.cli.data_options import add_data_arguments, table_options
from seqrl.cli.flags import add_flags, given
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import add_setting_arguments, settings
from seqrl.errors import SeqrlError
from seqrl.methods import method_loader
from seqrl.training.options import JobOptions


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("plan", nargs="?", metavar="TOML", help="Run this grid file, or else give --data.")
    add("--out", required=True, metavar="FOLDER", help="All runs go here. Finished ones are kept.")
    about = "Score in one environment, or in one for each DATA. By default, returns are estimated."
    add("--env", nargs="+", metavar="ID", help=about)
    add("--method", nargs="+", metavar="NAME", help="Try these methods. The default is slimdt.")
    add("--preset", choices=["paper"], help="Use the publications' settings.")
    add_setting_arguments(parser, argv, "Try each value, as in --model.width 64,128.")
    add("--seeds", nargs="+", type=_seeds, metavar="N", help="Give 0 1 2, or 0-2, the default.")
    add_flags(parser, JobOptions, ("steps", "seconds", "device"))
    add("--episodes", type=int, metavar="N", help="Score a run on N episodes. The default is 10.")
    add("--workers", type=int, metavar="N", help="Use N processes, or else each GPU or core.")
    add("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto or HOST:6379.")
    add_data_arguments(parser, "--data", about="Each is a dataset of its own.")


def _seeds(text: str) -> list[int]:
    try:
        parts = [[int(x) for x in part.split("-", 1)] for part in text.split(",") if part.strip()]
        return [seed for part in parts for seed in range(part[0], part[-1] + 1)[:200_000]]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like 3, 0,1,2 or 0-4") from None


def run(args: Namespace) -> Outcome:
    from seqrl.grids.running import grid

    seeds = args.seeds and [seed for part in args.seeds for seed in part]
    changes = {"seeds": seeds, "episodes": args.episodes, "workers": args.workers, "ray": args.ray}
    if args.plan and any(
        (args.data, args.env, args.method, args.preset, settings(args), table_options(args))
    ):
        raise SeqrlError(f"{args.plan} names the data and methods. Leave out their flags.")
    options = given(args, JobOptions) | {name: x for name, x in changes.items() if x is not None}
    result = grid(args.plan or _plan(args), progress=True, command=args.line, **options)
    return result.model_dump(), str(result)


def _plan(args: Namespace) -> dict[str, Any]:
    from seqrl.grids.plan import data_names

    if not args.data:
        raise SeqrlError("Give a grid file, or datasets with --data.")
    envs = args.env or [None]
    if len(envs) not in (1, len(args.data)):
        raise SeqrlError(f"There are {len(envs)} environments for {len(args.data)} datasets.")
    rows = zip(data_names(args.data), args.data, envs * len(args.data), strict=False)
    methods = [name for word in args.method or ["slimdt"] for name in word.split(",")]
    fields = {name: method_loader(name)().model_fields for name in methods}

    def own(method: str) -> dict[str, Any]:
        """A field that no method has stays, to be refused."""
        known = {field for x in fields.values() for field in x}
        return {
            name: _tried(text, fields[method].get(name))
            for name, text in settings(args).items()
            if name in fields[method] or name not in known
        }

    return {
        "data": {
            name: {"path": path, "env": env, **table_options(args)} for name, path, env in rows
        },
        "methods": {name: {"preset": args.preset, **own(name)} for name in methods},
    }


def _tried(text: str | None, field: Any) -> list[str | None]:
    """Commas separate the values to try, unless one value is itself a list, such as of columns."""
    from pydantic import TypeAdapter, ValidationError

    values = [x.strip() for x in text.split(",")] if text else []
    with suppress(ValidationError):
        if not values or (
            field and TypeAdapter(field.rebuild_annotation()).validate_python(values)
        ):
            return [text]
    return [*values]
