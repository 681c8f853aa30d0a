"""Write one HTML page about some runs, which needs no network."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments
from seqrl.cli.options import Outcome, log_of


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="Show these runs or grids, and what eval found.")
    add("--out", required=True, metavar="PAGE", help="Write this file, such as report.html.")
    add("--env", metavar="ID", help="Also score and sweep each run in this environment.")
    add("--overwrite", action="store_true", help="Replace PAGE.")
    add_data_arguments(parser, "--data", about="Also judge each run from this log.")


def run(args: Namespace) -> Outcome:
    from seqrl.reports.page import report

    data = log_of(args, args.data) if args.data else None
    options = {"env": args.env, "data": data, "overwrite": args.overwrite, "command": args.line}
    headline = report(args.runs, args.out, progress=True, **options)
    return {"out": args.out, "headline": headline}, f"{headline}\nWrote {args.out}"
