"""Show what was understood of a dataset, and what in it will hurt training."""

from argparse import ArgumentParser, Namespace

from seqrl.cli.data_options import add_data_arguments, read_data
from seqrl.cli.options import Outcome


def add_arguments(parser: ArgumentParser, argv: list[str]) -> None:
    add_data_arguments(parser)


def run(args: Namespace) -> Outcome:
    from seqrl.data.summary import inspect

    summary = inspect(read_data(args))
    return summary.model_dump(), str(summary)
