"""Which columns play which part."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from seqrl.data.naming import key_of, listed
from seqrl.data.tables.expression import Expression
from seqrl.data.tables.options import TableOptions, flag
from seqrl.data.tables.table import Column, Table
from seqrl.errors import SeqrlError


@dataclass(frozen=True)
class Roles:
    """Column names, as the first file that has each spells them."""

    episode: list[str]
    time: list[str]
    terminated: list[str]
    truncated: list[str]
    observations: list[str]
    actions: list[str]
    categorical: list[str]
    reward: list[str]
    """The reward or cost column, or the columns of `expression` in its order."""
    expression: Expression | None
    unused: list[str]


def find_roles(tables: Sequence[Table], options: TableOptions) -> Roles:
    columns = list(tables[0].columns)
    keys = {key_of(column.name) for column in columns}
    for column in (column for table in tables[1:] for column in table.columns):
        if key_of(column.name) not in keys:
            columns.append(column)
            keys.add(key_of(column.name))
    finder = _Finder(columns, options, tables[0].name)
    expression = None
    if options.reward_expression is not None:
        expression = Expression(options.reward_expression)
        reward = [finder.exactly(name) for name in expression.columns]
        if not reward:
            raise SeqrlError("The reward expression uses no column. Make it depend on one.")
    else:
        field = "reward_column" if options.cost_column is None else "cost_column"
        reward = finder.find(field, ["reward"], most=1)
    marks = {
        "episode": finder.find("episode_column", ["episode"]),
        "time": finder.find("time_column", ["time", "timestamp", "step"], most=2),
        "terminated": finder.find("terminated_column", ["terminated"], most=1),
        "truncated": finder.find("truncated_column", ["truncated"], most=1),
    }
    taken = {name for names in (*marks.values(), [] if expression else reward) for name in names}
    named = finder.find("observation_columns", [], taken={column.name for column in columns})
    actions = finder.required("action_columns", "action*", taken | set(named))
    observations = finder.required("observation_columns", "obs*", taken | set(actions))
    if both := [name for name in actions if name in observations]:
        raise SeqrlError(
            f"{listed(both)} cannot be both observation and action: a policy would see its own "
            "answer. Take it out of --observation-columns or --action-columns."
        )
    used = taken | {*reward, *actions, *observations}
    return Roles(
        **marks,
        observations=observations,
        actions=actions,
        categorical=finder.find("categorical_columns", []),
        reward=reward,
        expression=expression,
        unused=[column.name for column in columns if column.name not in used],
    )


@dataclass
class _Finder:
    columns: list[Column]
    options: TableOptions
    source: str

    def find(
        self, field: str, defaults: list[str], most: int | None = None, taken: Collection[str] = ()
    ) -> list[str]:
        """The columns that an option names, else the first default. Globs skip what is `taken`."""
        given = getattr(self.options, field)
        if given is None:
            names = next(filter(None, (self._match(x, taken) for x in defaults)), [])
        else:
            if isinstance(given, str):
                given = [given] if self._named(given) else given.split(",")
            names = []
            for pattern in filter(str.strip, given):
                if not self._match(pattern, ()):
                    raise self._absent(f"no column {pattern.strip()!r}", f"Correct {flag(field)}")
                names += self._match(pattern, taken)
        names = list(dict.fromkeys(names))
        if most and len(names) > most:
            raise SeqrlError(f"{flag(field)} matches {listed(names)}. Name only {most}.")
        return names

    def required(self, field: str, default: str, taken: Collection[str]) -> list[str]:
        if names := self.find(field, [default], taken=taken):
            return names
        role = field.replace("_", " ")
        raise self._absent(f"no {role} (by default {default})", f"Name them with {flag(field)}")

    def exactly(self, name: str) -> str:
        if len(names := self._named(name)) != 1:
            raise self._absent(f"no single column {name!r}", "Correct the reward expression")
        return names[0]

    def _named(self, name: str) -> list[str]:
        exact = [x.name for x in self.columns if name.strip() in (x.name, x.parent)]
        key = key_of(name)
        return exact or [x.name for x in self.columns if key in (key_of(x.name), key_of(x.parent))]

    def _match(self, pattern: str, taken: Collection[str]) -> list[str]:
        if named := self._named(pattern):
            return named
        names, key = (x.name for x in self.columns if x.name not in taken), key_of(pattern)
        names_by_key: dict[str, str] = {}
        for name in (name for name in names if fnmatchcase(key_of(name), key)):
            if names_by_key.setdefault(name.casefold(), name) != name:
                raise SeqrlError(f"{self.source} has two columns called {name!r}. Rename one.")
        return list(names_by_key.values())

    def _absent(self, what: str, remedy: str) -> SeqrlError:
        names = listed([column.name for column in self.columns])
        return SeqrlError(f"{self.source} has {what}. Its columns are: {names}. {remedy}.")
