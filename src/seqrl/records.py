"""Frozen, checked records: the schema of every setting and every stored file."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from seqrl.errors import SeqrlError

Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]
Function = TypeVar("Function", bound=Callable[..., Any])


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
    )

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            problems = "; ".join(self._explain(problem) for problem in error.errors()[:3])
            raise SeqrlError(problems) from None

    @classmethod
    def merged(cls, *parts: Mapping[str, Any], **fields: Any) -> Self:
        """From several dicts of fields, of which later ones win."""
        return cls(**ChainMap(fields, *map(dict, reversed(parts))))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, checked like a new record."""
        return type(self)(**{**dict(self), **changes})

    @classmethod
    def _explain(cls, problem: Any) -> str:
        field = ".".join(map(str, problem["loc"]))
        match problem["type"]:
            case "extra_forbidden":
                known = ", ".join(cls.model_fields)
                if (verb := cls.__name__.removesuffix("Keywords")) != cls.__name__:
                    return f"{verb.lower()} has no keyword '{field}'. Its keywords are: {known}"
                return f"{cls.__name__} has no field '{field}'. Its fields are: {known}"
            case "missing":
                return f"{cls.__name__} lacks the field '{field}'"
            case "value_error":
                return str(problem["ctx"]["error"])
        return f"{field} cannot be {problem['input']!r:.80}. {problem['msg']}"


def with_none(words: Mapping[str, Any]) -> dict[str, Any]:
    """Neither a command line nor TOML has None, so there the word "none" unsets a field."""
    return {name: None if str(x).lower() == "none" else x for name, x in words.items()}


def keywords_of(record: type[Record]) -> Callable[[Function], Function]:
    """Show the fields in `help()`, for a function whose last parameter passes them to `record`."""

    def documented(function: Any) -> Any:
        signature, fields = inspect.signature(function), record.model_fields.items()
        *own, _ = signature.parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        more = [inspect.Parameter(name, kind, default=x.default) for name, x in fields]
        function.__signature__ = signature.replace(parameters=own + more)
        lines = (f"    {name}: {' '.join(str(x.description).split())}" for name, x in fields)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", *lines])
        return function

    return documented
