"""The `seqrl` command. Modules here import the library only when they run, so help is instant."""

import argparse
import gc
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from seqrl.cli import (
    collect,
    convert,
    demo,
    evaluate,
    export,
    finetune,
    grid,
    import_model,
    inspect,
    report,
    sweep,
    train,
)
from seqrl.errors import SeqrlError, explaining_hardware
from seqrl.files import DiskFull, explaining_full_disk
from seqrl.version import __version__

# Each module has a docstring, `add_arguments(parser, argv)` and `run(args) -> (result, text)`.
COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "train": train,
    "finetune": finetune,
    "eval": evaluate,
    "sweep": sweep,
    "grid": grid,
    "report": report,
    "export": export,
    "convert": convert,
    "collect": collect,
    "import": import_model,
}


def program() -> int:
    """`main` as a process of its own. Importing torch makes millions of lasting objects, and
    searching those for garbage, then and at the exit, would cost over a second."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    typed = sys.argv[1:] if argv is None else argv
    argv = _with_negative_values(typed)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # its encoding may lack a letter of some name
            stream.reconfigure(errors="backslashreplace")
    try:
        args = _parser(argv).parse_args(argv or ["--help"])
        args.line = shlex.join(["seqrl", *typed])
        with _stdout_to_stderr(), explaining_hardware(), explaining_full_disk():
            result, text = COMMANDS[args.command].run(args)
        if text:  # under torchrun, only the first process has any
            print(json.dumps(result) if args.json else text)
    except DiskFull as error:
        return _fail(f"{error}{_how_to_go_on(argv)}", 2)
    except SeqrlError as error:
        return _fail(str(error), 2)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        remedy = "Check the path and its permissions, and try again."
        return _fail(f"{error.strerror or error}{where}. {remedy}", 2)
    except KeyboardInterrupt:
        return _fail(f"Interrupted.{_how_to_go_on(argv)}", 130)
    return 1 if result.get("failed") else 0


def _how_to_go_on(argv: list[str]) -> str:
    if argv[:1] in (["train"], ["finetune"]):
        return " To go on, repeat the command with --resume."
    return " To go on, repeat the command." if argv[:1] == ["grid"] else ""


def _with_negative_values(argv: Sequence[str]) -> list[str]:
    """argparse would take the value in `--target-return -1e3` for a flag, but not after an `=`."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch("--[^=]+", words[-1]) and re.fullmatch("-(?!-|h$).+", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "seqrl",
        description="Turn logged episodes into a policy. Start with `seqrl demo`, then: "
        "`seqrl inspect DATA`, `seqrl train DATA --out RUN`, `seqrl eval RUN --env ID`.",
        epilog=f"Methods: {train.METHOD_NAMES}. Common flags: --json, --seed; for training --out, "
        "--method, --steps, --seconds, --env. `seqrl COMMAND --help` explains them all.",
    )
    parser.add_argument("--version", action="version", version=f"seqrl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if name in argv[:1]:
            module.add_arguments(command, argv[1:])
        command.add_argument("--json", action="store_true", help="Print the result as one object.")
    return parser


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Simulators print, from Python and from C. Only the result belongs on stdout."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _fail(message: str, status: int) -> int:
    print(f"seqrl: {message}", file=sys.stderr)
    return status
