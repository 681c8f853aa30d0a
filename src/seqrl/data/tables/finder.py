"""From the names and globs that a user gives to the columns of a table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from seqrl.data import fields
from seqrl.data.naming import key_of, listed
from seqrl.data.tables.options import TableOptions, flag
from seqrl.data.tables.table import Column, Table
from seqrl.errors import SeqrlError

# The defaults that a table has always had hold even for a column that has another part too.
ALWAYS = {"episode", "time", "timestamp", "step", "terminated", "truncated", "reward"}
CHOSEN = ("observation_columns", "action_columns", "reward_column", "cost_column")
MARKS = ("episode_column", "time_column", "terminated_column", "truncated_column")


class Finder:
    def __init__(self, columns: Sequence[Column], options: TableOptions, source: str) -> None:
        self.options, self.source = options, source
        self.keys = {column.name: key_of(column.name) for column in columns}
        self._exact, self._alike = defaultdict(list), defaultdict(list)
        for name, parent, *_ in columns:
            for spelling in {name, parent}:
                self._exact[spelling].append(name)
            for key in {self.keys[name], key_of(parent)}:
                self._alike[key].append(name)
        self.ignored = set(self.given("ignore_columns") or ())
        named = {y for x in (*CHOSEN, *MARKS) for y in self.given(x, taken=self.keys) or ()}
        self.free = {
            parent: None
            for name, parent, *_ in columns
            if name not in self.ignored and (name not in named or self.keys[name] in ALWAYS)
            for parent in (parent, name)
        }
        """The names, and those of lists and structs, that a default may take."""

    @classmethod
    def of(cls, tables: Sequence[Table], options: TableOptions) -> "Finder":
        """With each column as the first file that has it spells it."""
        columns = list(tables[0].columns)
        keys = {key_of(column.name) for column in columns}
        for column in (column for table in tables[1:] for column in table.columns):
            if key_of(column.name) not in keys:
                columns.append(column)
                keys.add(key_of(column.name))
        return cls(columns, options, tables[0].name)

    def given(self, field: str, most: int = 0, taken: Collection[str] = ()) -> list[str] | None:
        """The columns that an option names, if it is given. Globs skip what is `taken`."""
        if (patterns := getattr(self.options, field)) is None:
            return None
        if isinstance(patterns, str):
            patterns = [patterns] if self.named(patterns) else patterns.split(",")
        names = []
        for pattern in filter(str.strip, patterns):
            if not self.matching(pattern, ()):
                raise self.absent(f"no column {pattern.strip()!r}", f"Correct {flag(field)}")
            names += self.matching(pattern, taken)
        return self._few(field, list(dict.fromkeys(names)), most)

    def one(self, option: str, field: str) -> list[str]:
        """The column that an option names, else that under a usual name of `field`."""
        given = self.given(option, most=1)
        return self._few(option, self.usual(field), 1) if given is None else given

    def usual(self, field: str) -> list[str]:
        """The column, or the elements of the list, that has a usual name of `field`."""
        name = fields.name_of(field, self.free)
        return [] if name is None else self.named(name)

    def named(self, name: str) -> list[str]:
        return self._exact.get(name.strip()) or self._alike.get(key_of(name), [])

    def matching(self, pattern: str, taken: Collection[str]) -> list[str]:
        if named := self.named(pattern):
            return named
        glob, found = key_of(pattern), dict[str, str]()
        for name, key in self.keys.items():
            fits = name not in taken and fnmatchcase(key, glob)
            if fits and found.setdefault(name.casefold(), name) != name:
                raise SeqrlError(f"{self.source} has two columns called {name!r}. Rename one.")
        return list(found.values())

    def first(self, patterns: Iterable[str], taken: Collection[str]) -> list[str]:
        matches = ([x for x in self.matching(y, taken) if x not in taken] for y in patterns)
        return next(filter(None, matches), [])

    def absent(self, what: str, remedy: str) -> SeqrlError:
        names = listed(list(self.keys))
        return SeqrlError(f"{self.source} has {what}. Its columns are: {names}. {remedy}.")

    @staticmethod
    def _few(field: str, names: list[str], most: int) -> list[str]:
        if most and len(names) > most:
            raise SeqrlError(f"{flag(field)} matches {listed(names)}. Name only {most}.")
        return names
