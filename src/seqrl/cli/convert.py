"""Write a dataset as a Minari folder or a Parquet table."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from seqrl.cli.data_options import add_data_arguments, read_data
from seqrl.cli.options import Outcome


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("out", metavar="OUT", help="a file ending in .parquet, or else a folder for Minari")
    add("--overwrite", action="store_true", help="replace the dataset at OUT")


def run(args: Namespace) -> Outcome:
    from seqrl.data.saving import check_destination, save_dataset

    check_destination(Path(args.out).expanduser(), args.overwrite)  # before a long read
    data = read_data(args)
    print(data, *data.notes, sep="\n", file=sys.stderr)
    save_dataset(data, args.out, args.overwrite)
    result = {"out": args.out, "steps": data.steps, "episodes": data.episodes}
    return result, f"Wrote {data.steps:,} steps in {data.episodes:,} episodes to {args.out}"
