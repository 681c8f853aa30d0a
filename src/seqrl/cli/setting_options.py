"""The flags --model.FIELD, which set the fields of a method."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from seqrl.records import with_none

if TYPE_CHECKING:
    from seqrl.policy.policy import Policy

MODEL = "model."
ACTING = "Change a setting that only acting reads, as in --model.guidance 0."


def add_setting_arguments(parser: ArgumentParser, argv: list[str], about: str) -> None:
    """For a saved policy, whose method is not known yet: take what was typed, and check later."""
    example = f"--{MODEL}FIELD"
    parser.add_argument(example, metavar="VALUE", default=SUPPRESS, help=about)
    flags = {word.partition("=")[0] for word in argv if word.startswith(f"--{MODEL}")}
    for flag in flags - {example}:
        parser.add_argument(flag, nargs="?", const="true", default=SUPPRESS, help=SUPPRESS)


def settings(args: Namespace) -> dict[str, Any]:
    return with_none({k.removeprefix(MODEL): x for k, x in vars(args).items() if MODEL in k})


def chosen_policy(args: Namespace) -> "Policy":
    from seqrl.policy.policy import load_policy

    policy, changes = load_policy(args.run), settings(args)
    return policy.with_settings(**changes) if changes else policy
