"""The flags that say how to read DATA."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset

# Each field of TableOptions, with what follows its flag (None for a switch) and its help.
TABLE_FLAGS = {
    "episode_column": ("NAMES", "what tells episodes or machines apart (default: episode)"),
    "time_column": ("NAMES", "what orders rows, or date,time (default: found by name or content)"),
    "observation_columns": ("NAMES", "default: obs*"),
    "action_columns": ("NAMES", "default: action*"),
    "terminated_column": ("NAME", "true where the task ended an episode (default: terminated)"),
    "truncated_column": ("NAME", "true where a time limit did (default: truncated)"),
    "probability_column": ("NAME", "the probability of the logged action (default: action_prob)"),
    "categorical_columns": ("NAMES", "categories, even if they look like numbers"),
    "ignore_columns": ("NAMES", "columns that no default may take"),
    "action_type": (
        "discrete|count|continuous",
        "whole-number actions are codes, counts or settings",
    ),
    "tag_column": ("NAME", "with one reading a row: the sensor's name (default: tag)"),
    "value_column": ("NAME", "and its reading (default: value)"),
    "reward_column": ("NAME", "default: reward"),
    "cost_column": ("NAME", "or a column to minimise"),
    "reward_expression": ("TEXT", "or arithmetic over columns: '-power - abs(temp - 21)'"),
    "reward_next_row": (None, "an action's reward is logged on the following row"),
    "short_episodes": ("terminated|truncated", "how short episodes ended, if no flags say"),
    "file_episodes": ("separate|shared", "whether an episode can go on in another file"),
    "continuing": (None, "the task never ends; a table is cut at gaps in time"),
    "max_gap": ("TIME", "the longest pause that is no gap (default: 1.5 usual intervals)"),
    "resample": ("TIME", "make one step of each such interval: 15min"),
    "resample_reward": ("sum|mean", "how an interval's rewards combine (default: sum)"),
    "missing": (
        "HOW",
        "refuse (default), previous, drop or a number; by column: previous,reward=0",
    ),
    "sentinels": ("NUMBERS", "codes for no reading, such as -9999, or none (default: found)"),
    "date_order": ("day-first|month-first|year-first", "how to read 01/02/24"),
    "time_zone": ("ZONE", "of times that state no offset: Europe/Berlin"),
    "separator": ("CHAR", "a character, tab or space (default: found from the file)"),
    "decimal": (".|,", "the decimal mark (default: found from the file)"),
    "header_line": ("N", "the line that names the columns (default: found from the file)"),
    "encoding": ("NAME", "of text files (default: utf-8)"),
    "sheet": ("NAME", "of a spreadsheet (default: the largest table)"),
}
ABOUT = "a file, a folder, a dataset id, or several tables of one log"


def add_data_arguments(
    parser: ArgumentParser, name: str = "data", nargs: str = "+", more: str = "", about: str = ABOUT
) -> None:
    parser.add_argument(name, nargs=nargs, metavar="DATA", help=about + more)
    group = parser.add_argument_group("tables", "NAMES are comma-separated names or globs.")
    for field, (value, about) in TABLE_FLAGS.items():
        flag = "--" + field.replace("_", "-")
        if value is None:
            group.add_argument(flag, action="store_true", default=SUPPRESS, help=about)
        else:
            choices = value.split("|") if "|" in value else None
            group.add_argument(flag, metavar=value, choices=choices, default=SUPPRESS, help=about)


def table_options(args: Namespace) -> dict[str, Any]:
    return {name: x for name, x in vars(args).items() if name in TABLE_FLAGS}


def read_data(args: Namespace) -> "Dataset":
    from seqrl.data.loading import load_dataset

    return load_dataset(args.data[0] if len(args.data) == 1 else args.data, **table_options(args))
