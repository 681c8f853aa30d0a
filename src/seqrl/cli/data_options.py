"""The flags that say how to read DATA."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset
    from seqrl.data.reading import Reading

# Each field of TableOptions, with what follows its flag (None for a switch) and its help.
TABLE_FLAGS = {
    "episode_column": ("NAMES", "what tells episodes apart (default: episode)"),
    "time_column": ("NAMES", "what orders rows, or date,time (default: time, timestamp or step)"),
    "observation_columns": ("NAMES", "default: obs*"),
    "action_columns": ("NAMES", "default: action*"),
    "terminated_column": ("NAME", "true where the task ended an episode (default: terminated)"),
    "truncated_column": ("NAME", "true where a time limit did (default: truncated)"),
    "categorical_columns": ("NAMES", "categories, even if they look like numbers"),
    "action_type": ("continuous|discrete", "what actions that are whole numbers mean"),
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
    "missing": ("HOW", "for missing values: refuse (default), previous, drop, or a number"),
    "date_order": ("day-first|month-first", "how to read 01/02/2024"),
    "time_zone": ("ZONE", "of times that state none: Europe/Berlin"),
    "separator": ("CHAR", "a character or tab (default: found from the file)"),
    "decimal": (".|,", "the decimal mark (default: found from the file)"),
    "header_line": ("N", "the line that names the columns (default: found from the file)"),
    "encoding": ("NAME", "of text files (default: utf-8)"),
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


def read_data(
    args: Namespace, sources: list[str] | None = None, like: "Reading | None" = None
) -> "Dataset":
    from seqrl.data.loading import read_like
    from seqrl.data.reading import Reading

    sources = sources or args.data
    source = sources[0] if len(sources) == 1 else sources
    return read_like(source, like or Reading(), **table_options(args))


def read_each(args: Namespace) -> list["Dataset"]:
    """One dataset for each DATA. Table options apply to those that are tables."""
    from seqrl.data.loading import load_dataset
    from seqrl.data.tables import is_table

    if table_options(args).keys() - {"continuing"} and not any(map(is_table, args.data)):
        raise SeqrlError("None of the datasets is a table. Leave out the table options.")
    return [
        read_data(args, [x]) if is_table(x) else load_dataset(x, continuing="continuing" in args)
        for x in args.data
    ]
