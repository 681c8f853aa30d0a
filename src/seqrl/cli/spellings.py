"""How to type the options whose values are more than a word or a number."""

import json
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any


def _goal(text: str) -> list[Any] | dict[str, Any]:
    def value(item: str) -> Any:
        with suppress(ValueError):
            return float(item)
        return {"true": True, "false": False}.get(item.strip().lower(), item.strip())

    items = text.strip().strip("[]()").split(",")
    if "=" not in text:
        return [value(item) for item in items]
    return {name: value(x) for name, _, x in (item.rpartition("=") for item in items)}


def _numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",") if item.strip()]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like 500 or 0,500,1000") from None


def _rate_limit(text: str) -> list[float] | dict[str, float]:
    try:
        if "=" not in text:
            return [float(item) for item in text.split(",")]
        pairs = (item.rpartition("=") for item in text.split(","))
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not like 0.1, 0.1,0.5 or valve=0.1,fan=0.5") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise ArgumentTypeError(f"""'{text}' is not JSON like '{{"low": 0.1}}'""") from None


RENAMED = {"options": "reset_options"}  # a flag that says more than its field

# By field: the arguments of argparse's `add_argument` that its type does not decide.
SPELLINGS: dict[str, dict[str, Any]] = {
    "goal": {"type": _goal, "metavar": "1.5,-2|x=1.5,y=-2"},
    "targets": {"type": _numbers, "metavar": "0,500,1000"},
    "rate_limit": {"type": _rate_limit, "metavar": "0.1|0.1,0.5|valve=0.1,fan=0.5"},
    "skills": {"metavar": "'fast,not high'"},
    "demonstration": {"nargs": "+", "metavar": "DATA"},
    "prompt": {"nargs": "+", "metavar": "DATA"},
    "options": {"type": _json, "metavar": "JSON"},
    "out": {"required": True, "metavar": "FOLDER"},
}
