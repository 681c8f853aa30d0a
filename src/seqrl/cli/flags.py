"""Flags from typed records: a field gives its flag's name, type, choices, default and help."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Collection
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from seqrl.cli.spellings import RENAMED, SPELLINGS
from seqrl.records import Record


def add_flags(
    parser: ArgumentParser,
    record: type[Record],
    only: Collection[str] | None = None,
    title: str | None = None,
    prefix: str = "",
) -> None:
    """The record checks the values. Behind a `prefix` they stay text, since each may be "none"."""
    group = parser.add_argument_group(title, record.__doc__) if title else parser
    for name, field in record.model_fields.items():
        if field.exclude or name not in (only or record.model_fields):
            continue
        kinds = [x for x in _kinds(field.annotation) if x is not NoneType]
        choices = [str(x) for kind in kinds if get_origin(kind) is Literal for x in get_args(kind)]
        how: dict[str, Any] = {"metavar": "|".join(choices) or name.split("_")[-1].upper()}
        if kinds == [bool]:
            valued = {"nargs": "?", "const": "true", "metavar": "true|false"}
            how = valued if prefix else {"action": "store_true"}
        elif kinds in ([int], [float]):
            how = {"metavar": "N" if int in kinds else "X", "type": str if prefix else kinds[0]}
        about, required = field.description or "", field.is_required()
        if not required and field.default not in (None, ()) and "action" not in how:
            about += f" The default is {str(field.default).lower()}."
        flags = [f"--{prefix}{x}" for x in dict.fromkeys((name.replace("_", "-"), name))]
        if not prefix:
            flags, how = [flag_of(name)], how | SPELLINGS.get(name, {})
        about = about.replace("%", "%%")
        group.add_argument(*flags, dest=prefix + name, default=SUPPRESS, help=about, **how)


def flag_of(field: str) -> str:
    return "--" + RENAMED.get(field, field).replace("_", "-")


def given(args: Namespace, record: type[Record]) -> dict[str, Any]:
    """The fields whose flags were typed."""
    return {name: x for name, x in vars(args).items() if name in record.model_fields}


def _kinds(annotation: Any) -> list[Any]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [kind for part in parts for kind in _kinds(part)]
    return _kinds(parts[0]) if origin is Annotated else [annotation]
