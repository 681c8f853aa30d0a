"""The flags --model.FIELD, which set the fields of a method."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

if TYPE_CHECKING:
    from seqrl.methods.contract import Method
    from seqrl.policy.policy import Policy

MODEL = "model."
ACTING = "change a setting that only acting reads, such as --model.guidance 0"


def add_method_arguments(parser: ArgumentParser, method: "type[Method]") -> None:
    """One flag for each field, with its help."""
    group = parser.add_argument_group(f"settings of {method.name}", method.__doc__)
    for name, field in method.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))  # with the members of a union
        choices = [x for kind in kinds if get_origin(kind) is Literal for x in get_args(kind)]
        switch = bool in kinds
        default = "" if field.default is None else f" (default: {str(field.default).lower()})"
        group.add_argument(
            *dict.fromkeys([f"--{MODEL}{name.replace('_', '-')}", f"--{MODEL}{name}"]),
            dest=MODEL + name,
            default=SUPPRESS,
            nargs="?" if switch else None,
            const="true" if switch else None,
            metavar="|".join(map(str, choices)) or ("true|false" if switch else "VALUE"),
            help=f"{field.description or ''}{default}".replace("%", "%%"),
        )


def add_setting_arguments(parser: ArgumentParser, argv: list[str], about: str) -> None:
    """For a saved policy, whose method is not known yet: take what was typed, and check later."""
    example = f"--{MODEL}FIELD"
    parser.add_argument(example, metavar="VALUE", default=SUPPRESS, help=about)
    flags = {word.partition("=")[0] for word in argv if word.startswith(f"--{MODEL}")}
    for flag in flags - {example}:
        parser.add_argument(flag, nargs="?", const="true", default=SUPPRESS, help=SUPPRESS)


def settings(args: Namespace) -> dict[str, Any]:
    typed = {k.removeprefix(MODEL): x for k, x in vars(args).items() if k.startswith(MODEL)}
    return {name: None if text.lower() == "none" else text for name, text in typed.items()}


def chosen_policy(args: Namespace) -> "Policy":
    from seqrl.policy.policy import load_policy

    policy, changes = load_policy(args.run), settings(args)
    return policy.with_settings(**changes) if changes else policy
