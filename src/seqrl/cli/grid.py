"""Train and score every dataset with every method and seed, in parallel."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from seqrl.cli.data_options import add_data_arguments, table_options
from seqrl.cli.options import Outcome
from seqrl.cli.setting_options import add_setting_arguments, settings
from seqrl.errors import SeqrlError
from seqrl.methods import method_loader


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("plan", nargs="?", metavar="TOML", help="a grid file; or give --data and other flags")
    add("--out", required=True, metavar="FOLDER", help="for all runs; finished ones are kept")
    add(
        "--env",
        nargs="+",
        metavar="ID",
        help="one for all DATA, or one for each (default: estimate)",
    )
    add("--method", nargs="+", metavar="NAME", help="default: slimdt")
    add("--preset", choices=["paper"], help="the publications' settings")
    add_setting_arguments(parser, argv, "values to try, such as --model.width 64,128")
    add("--seeds", nargs="+", type=_seeds, metavar="N", help="such as 0 1 2, or 0-4 (default: 0-2)")
    add("--steps", type=int, metavar="N", help="updates in each run")
    add("--seconds", type=float, metavar="S", help="or its time (by default, the data decides)")
    add("--episodes", type=int, metavar="N", help="to score each run on (default: 10)")
    add("--workers", type=int, metavar="N", help="processes (default: one for each GPU or core)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, such as auto or HOST:6379")
    add("--device", metavar="NAME", help="cpu or cuda (default: a GPU if there is one)")
    add_data_arguments(parser, "--data", about="datasets: files, folders or ids")


def _seeds(text: str) -> list[int]:
    try:
        parts = [[int(x) for x in part.split("-", 1)] for part in text.split(",") if part.strip()]
        return [seed for part in parts for seed in range(part[0], part[-1] + 1)[:200_000]]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like 3, 0,1,2 or 0-4") from None


def run(args: Namespace) -> Outcome:
    from seqrl.grids.running import grid

    changes = {x: getattr(args, x) for x in ("steps", "seconds", "episodes")}
    changes["seeds"] = args.seeds and [seed for part in args.seeds for seed in part]
    if args.plan and any(
        (args.data, args.env, args.method, args.preset, settings(args), table_options(args))
    ):
        raise SeqrlError(f"{args.plan} names the data and methods. Leave out their flags.")
    options = {x: getattr(args, x) for x in ("workers", "ray", "device")}
    options |= {name: x for name, x in changes.items() if x is not None}
    result = grid(args.plan or _plan(args), args.out, progress=True, command=args.line, **options)
    return result.model_dump(), str(result)


def _plan(args: Namespace) -> dict[str, Any]:
    from seqrl.grids.plan import data_names

    if not args.data:
        raise SeqrlError("Give a grid file, or datasets with --data.")
    envs = args.env or [None]
    if len(envs) not in (1, len(args.data)):
        raise SeqrlError(f"There are {len(envs)} environments for {len(args.data)} datasets.")
    rows = zip(data_names(args.data), args.data, envs * len(args.data), strict=False)
    tried = {
        name: [x.strip() for x in (text or "none").split(",")]
        for name, text in settings(args).items()
    }
    methods = [name for word in args.method or ["slimdt"] for name in word.split(",")]
    fields = {name: method_loader(name)().model_fields for name in methods}

    def own(method: str) -> dict[str, Any]:
        """A field that no method has stays, to be refused."""
        known = {field for x in fields.values() for field in x}
        return {k: x for k, x in tried.items() if k in fields[method] or k not in known}

    return {
        "data": {
            name: {"path": path, "env": env, **table_options(args)} for name, path, env in rows
        },
        "methods": {name: {"preset": args.preset, **own(name)} for name in methods},
    }
