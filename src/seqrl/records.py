"""Frozen, checked records: the schema of every setting and every stored file."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from seqrl.errors import SeqrlError

Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]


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
                return f"{cls.__name__} has no field '{field}'. Its fields are: {known}"
            case "missing":
                return f"{cls.__name__} lacks the field '{field}'"
            case "value_error":
                return str(problem["ctx"]["error"])
        return f"{field} cannot be {problem['input']!r:.80}. {problem['msg']}"
