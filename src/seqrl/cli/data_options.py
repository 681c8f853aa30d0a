"""The flags that say how to read DATA."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset


def add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file or folder of logged episodes")


def read_data(args: Namespace) -> "Dataset":
    from seqrl.data.loading import load_dataset

    return load_dataset(args.data)
