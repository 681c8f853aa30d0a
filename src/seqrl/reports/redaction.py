"""Taking local paths out of what a report shows. Only the last part of each stays."""

import re
from collections.abc import Container
from typing import Any

WORD = re.compile(r"""(?:'[^']*'|"[^"]*")+|[^\s'"()]+""")  # of a shell command or a Python call
# A slash in the value of one of these is a division, a unit or part of a name.
NO_PATH = re.compile(
    r"--(env|time-zone|separator|goal|skills|.*(limit|columns?|expression)|model\..*)"
)
FOLDERS = re.compile(
    r"""
    (?<![^\s'"(=,]) (?: ~[\w.-]* | [A-Za-z]: | \.\.? )? [/\\]+  # a root, at the start of a word
    (?: [^\s/\\'"]+ (?: [ ] [^\s/\\'"]+ )* [/\\]+ )*             # folders, which may hold spaces
    (?= [^\s/\\] )
    """,
    re.VERBOSE,
)


def redacted(value: Any) -> Any:
    """In prose only a path with a root can be told from a fraction or an id."""
    if isinstance(value, dict):
        return {key: redacted(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(x) for x in value]
    return FOLDERS.sub("", value) if isinstance(value, str) else value


def redacted_command(command: str, ids: Container[str]) -> str:
    """Any word may be a path, unless its flag says otherwise or it is one of the dataset `ids`."""
    before = ""

    def shortened(match: re.Match[str]) -> str:
        nonlocal before
        word = match[0]
        quote = word[0] if word[0] in "'\"" else ""
        text = word[1:-1] if quote else word
        flag, equals, value = (
            text.partition("=") if re.match(r"--[\w.-]+=", text) else ("", "", text)
        )
        owner, before = flag or before, "" if flag else text
        if NO_PATH.fullmatch(owner) or value in ids or value.startswith("hf://"):
            return word
        name = re.split(r"[/\\]", value.rstrip("/\\") or value)[-1]
        return f"{quote}{flag}{equals}{name}{quote}"

    return WORD.sub(shortened, command)
