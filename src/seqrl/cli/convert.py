"""Write a dataset as a Minari folder, or as a Parquet or CSV table."""

import sys
from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments, read_data
from seqrl.cli.options import Outcome
from seqrl.files import user_path


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("out", metavar="OUT", help="Write this .parquet, .csv or .tsv file, or this Minari folder.")
    add("--overwrite", action="store_true", help="Replace the dataset at OUT.")


def run(args: Namespace) -> Outcome:
    from seqrl.data.saving import check_destination, save_dataset

    check_destination(user_path(args.out), args.overwrite)  # before a long read
    data = read_data(args)
    print(data, *data.notes, sep="\n", file=sys.stderr)
    save_dataset(data, args.out, args.overwrite)
    result = {"out": args.out, "steps": data.steps, "episodes": data.episodes}
    return result, f"Wrote {data.steps:,} steps in {data.episodes:,} episodes to {args.out}"
