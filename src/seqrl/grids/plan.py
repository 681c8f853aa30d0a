"""What a grid is to run, from a TOML file or a dict."""

import glob
import hashlib
import itertools
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from seqrl.data.naming import names_of
from seqrl.errors import SeqrlError
from seqrl.files import user_path
from seqrl.methods import BUILT_IN, configured
from seqrl.records import Record
from seqrl.training.budget import Budget

if TYPE_CHECKING:
    from seqrl.methods.contract import Method

MOST_CELLS = 100_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


class Source(Record):
    """One table of [data]. Its other keys are table options."""

    path: str
    env: str | None = None
    """Without one, runs are scored by their estimate from the data."""
    group: str = ""
    """Datasets are summarised group by group."""
    options: dict[str, Any] = {}  # noqa: RUF012


class Variant(Record):
    """One table of [methods]. Its other keys are the method's fields, where a list tries each."""

    method: Any
    """A name or, in Python, a method's class or settings."""
    label: str
    preset: Literal["paper"] | None = None
    on: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """The datasets or groups to run it on. By default, all."""
    published: dict[str, float] = {}  # noqa: RUF012
    """Scores by dataset, to print beside ours."""
    settings: dict[str, Any] = {}  # noqa: RUF012

    def configured(self, env: str | None) -> "Method":
        kind = str(self.method).strip().lower().replace("_", "-")
        method = kind if kind in BUILT_IN else self.method
        return configured(method, self.preset, env, self.settings)

    def expanded(self) -> Iterator[Self]:
        lists = {name: x for name, x in self.settings.items() if isinstance(x, list)}
        if not 0 < math.prod(map(len, lists.values())) <= MOST_CELLS:
            raise SeqrlError(f"The lists of {self.label} must make 1 to {MOST_CELLS:,} variants.")
        for values in itertools.product(*lists.values()):
            chosen = dict(zip(lists, values, strict=True))
            words = [f"{k}={str(x).lower()}" for k, x in chosen.items() if len(lists[k]) > 1]
            label = " ".join([self.label, *words])
            yield self.replace(label=label, settings=self.settings | chosen)


class Cell(Budget):
    """One run. Whatever affects its result is here, but for the data itself."""

    data: str
    label: str
    seed: int
    env: str | None
    method: str
    kind: Any = Field(default=None, exclude=True)
    """The method's class. It travels to the worker with the cell, so it need not be installed."""
    settings: dict[str, Any]
    episodes: int

    @property
    def place(self) -> Path:
        return Path(_folder_name(self.data), _folder_name(self.label), f"seed-{self.seed}")

    def __str__(self) -> str:
        return f"{self.data}, {self.label}, seed {self.seed}"


class Grid(Budget):
    data: dict[str, Source] = Field(min_length=1)
    methods: tuple[Variant, ...]
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0, 1, 2)
    episodes: PositiveInt = 10
    quoted: dict[str, dict[str, float]] = {}  # noqa: RUF012
    """Published scores of methods that are not run, by method and dataset."""
    note: str = ""

    @classmethod
    def of(cls, content: Mapping[str, Any], folder: Path | None = None) -> Self:
        """Paths are relative to `folder`."""
        fields = _keyed(content)
        if not isinstance(fields.get("seeds", []), list | tuple | range):
            raise SeqrlError(f"seeds is {fields['seeds']!r}. List them: seeds = [0, 1, 2].")
        sources = _tables(fields, "data", "path", partial(data_names, folder=folder or Path()))
        for name, table in sources.items():
            sources[name] = _split(Source, table, "options")
            if folder and isinstance(path := table.get("path"), str):
                sources[name]["path"] = _located(path, folder)
        variants: list[Variant] = []
        methods = _tables(fields, "methods", "method", names_of) or {"slimdt": {}}
        for name, table in methods.items():
            defaults = {"label": name, "method": name}
            variants += Variant(**_split(Variant, defaults | table, "settings")).expanded()
        sources = {name: Source(**x) for name, x in sources.items()}
        return cls.merged(fields, data=sources, methods=variants)

    def cells(self) -> list[Cell]:
        """Seed by seed, so that a grid that is stopped early has every variant's first runs."""
        if len(self.data) * len(self.methods) * len(self.seeds) > MOST_CELLS:
            raise SeqrlError(f"A grid can have {MOST_CELLS:,} runs at the most. Split it.")
        known = {*self.data, *(source.group for source in self.data.values())}
        named = [
            *(x for v in self.methods for x in (*v.on, *v.published)),
            *(x for q in self.quoted.values() for x in q),
        ]
        if unknown := [name for name in named if name not in known]:
            raise SeqrlError(
                f"The grid has no data '{unknown[0]}'. Choose from {', '.join(self.data)}."
            )
        shared = {name: getattr(self, name) for name in (*Budget.model_fields, "episodes")}
        firsts, methods = [], []
        for (name, source), variant in itertools.product(self.data.items(), self.methods):
            if variant.on and not {name, source.group} & {*variant.on}:
                continue
            with _about(variant):
                methods.append((variant, method := variant.configured(source.env)))
            run = {"data": name, "label": variant.label, "env": source.env, "seed": 0}
            settings = method.model_dump(mode="json")
            firsts.append(
                Cell.merged(shared, run, method=method.name, kind=type(method), settings=settings)
            )
        _check_effect(methods)
        places = [str(cell.place).casefold() for cell in firsts]
        if len(set(places)) < len(places):
            twice = next(firsts[i] for i, x in enumerate(places) if places.count(x) > 1)
            raise SeqrlError(
                f"'{twice.label}' runs twice on '{twice.data}'. Give each its own name."
            )
        return [cell.replace(seed=seed) for seed in dict.fromkeys(self.seeds) for cell in firsts]


@contextmanager
def _about(variant: Variant) -> Iterator[None]:
    try:
        yield
    except SeqrlError as error:
        raise SeqrlError(f"In {variant.label}: {error}") from None


def _check_effect(methods: list[tuple[Variant, "Method"]]) -> None:
    """Variants that share a table share its fields, so it is enough that one of them reads each."""
    read: set[str] = set()
    for variant, method in methods:
        with _about(variant):
            read |= method.model_fields_set - method.unused_fields(()).keys()
    for variant, method in methods:
        with _about(variant):
            method.check_effect(allowed=read)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(user_path(path).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SeqrlError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None


def data_names(sources: list[str], folder: Path = Path()) -> list[str]:
    """An id is its own name. A path gives only its last part, since names go into reports."""
    return names_of([_located(source, folder) for source in sources])


def _located(source: str, folder: Path) -> str:
    """The whole path of what lies in `folder`. Anything else stays, since it may be an id."""
    beside = folder.absolute() / user_path(source)
    found = glob.glob(os.fspath(user_path(source)), root_dir=folder)  # noqa: PTH207
    return str(beside) if beside.exists() or found else source


def _keyed(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelled as flags are, and in any case."""
    keyed = {str(key).strip().lower().replace("-", "_"): x for key, x in table.items()}
    if len(keyed) < len(table):
        raise SeqrlError(f"One of these keys stands twice: {', '.join(table)}. Keep one.")
    return keyed


def _tables(
    fields: dict[str, Any], name: str, main_key: str, naming: Callable[[list[str]], list[str]]
) -> dict[str, Any]:
    """A plain value stands for a table with `main_key` alone, and a list for one of each."""
    tables = fields.get(name, {})
    unnamed = isinstance(tables, Mapping) and isinstance(tables.get(main_key), str)
    if unnamed or (isinstance(tables, list) and any(isinstance(x, Mapping) for x in tables)):
        raise SeqrlError(f"Each table of {name} needs a name. Write [{name}.NAME] above it.")
    if not isinstance(tables, Mapping):
        values = _listed(tables)
        names = (str(x) if isinstance(x, Path) else getattr(x, "name", str(x)) for x in values)
        tables = dict(zip(naming(list(names)), values, strict=True))
    return {
        str(key): _keyed(x if isinstance(x, Mapping) else {main_key: _as_text(x)})
        for key, x in tables.items()
    }


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, Path) else value


def _split(kind: type[Record], table: dict[str, Any], rest: str) -> dict[str, Any]:
    own = {key: _as_text(x) for key, x in table.items() if key in kind.model_fields and key != rest}
    return own | {rest: {key: x for key, x in table.items() if key not in own}}


def _folder_name(name: str) -> str:
    """The name itself where that is safe on any system, else a likeness and a hash."""
    safe = re.sub(r"[^\w=.+-]+", "_", name, flags=re.ASCII).strip(".")[:80]
    if safe and safe == name.replace(" ", "_"):
        return safe
    return f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
