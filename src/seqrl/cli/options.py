"""Flags and output that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from seqrl.cli.data_options import table_options
from seqrl.cli.flags import add_flags, flag_of, given
from seqrl.cli.setting_options import settings
from seqrl.data.tables.options import TableOptions
from seqrl.errors import SeqrlError
from seqrl.files import user_path
from seqrl.policy.request import Request

if TYPE_CHECKING:
    from seqrl.data.dataset import Dataset
    from seqrl.data.rereading import Log
    from seqrl.policy.policy import Policy

RUN = "Use the policy in this folder, which training wrote."
ENV = "Play in this Gymnasium environment, such as Hopper-v4."

Outcome = tuple[dict[str, Any], str]  # what --json prints, and what a person reads


def add_request_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, Request)
    about = "Imitate this episode of the demonstration, if it has several."
    parser.add_argument("--demonstration-episode", type=int, metavar="N", help=about)
    add_flags(parser, TableOptions, title="tables")


def log_of(args: Namespace, sources: list[str]) -> "Log":
    """Those files with the table flags that were given, to be read as a policy's data was."""
    from seqrl.data.rereading import Log

    return Log(sources[0] if len(sources) == 1 else sources, table_options(args))


def _demonstration(args: Namespace) -> "Dataset":
    from seqrl.data.rereading import check_reading
    from seqrl.policy.policy import load_policy

    if not args.run:
        raise SeqrlError(
            "Random actions imitate nothing. Give a RUN, or leave out --demonstration."
        )
    task = load_policy(args.run).for_task(vars(args).get("task")).task
    check_reading(data := log_of(args, args.demonstration).like(task), task)
    return data if args.demonstration_episode is None else data.episode(args.demonstration_episode)


def request_of(args: Namespace) -> dict[str, Any]:
    if "demonstration" in args:
        return given(args, Request) | {"demonstration": _demonstration(args)}
    if args.demonstration_episode is not None:
        raise SeqrlError("--demonstration-episode needs --demonstration DATA.")
    if (typed := [*table_options(args)]) and not any(vars(args).get(x) for x in ("data", "prompt")):
        raise SeqrlError(f"{flag_of(typed[0])} needs --demonstration DATA.")
    return given(args, Request)


def remembered(
    args: Namespace, policy: "Policy", kind: str, result: dict[str, Any]
) -> dict[str, Any]:
    """`result`, after keeping it in the run's folder for `seqrl report`."""
    from seqrl.training.history import remember

    reset = {"reset options": args.options} if "options" in args else {}
    changed = ", ".join(f"{name} {value}" for name, value in (settings(args) | reset).items())
    note = {"default_request": False, "changed": changed} if changed and kind != "train" else {}
    folder = user_path(args.out if kind == "train" else args.run)
    remember(folder, kind, args.line, policy.config.weights_sha256, result | note)
    return result


def aligned(rows: dict[str, Any]) -> str:
    """Labelled lines, without those whose value is None."""
    width = max(map(len, rows))
    return "\n".join(
        f"{label:{width}}  {value}" for label, value in rows.items() if value is not None
    )
