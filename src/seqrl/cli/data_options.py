"""The flags that say how to read DATA."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from seqrl.cli.flags import add_flags, given
from seqrl.data.tables.options import TableOptions

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset

ABOUT = "DATA is a file, a folder, a dataset id, or several tables of one log."


def add_data_arguments(
    parser: ArgumentParser, name: str = "data", nargs: str = "+", about: str = ""
) -> None:
    parser.add_argument(name, nargs=nargs, metavar="DATA", help=f"{about} {ABOUT}")
    add_flags(parser, TableOptions, title="tables")


def table_options(args: Namespace) -> dict[str, Any]:
    return given(args, TableOptions)


def read_data(args: Namespace) -> "Dataset":
    from seqrl.data.loading import load_dataset

    return load_dataset(args.data[0] if len(args.data) == 1 else args.data, **table_options(args))
