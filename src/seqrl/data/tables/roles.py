"""Which columns play which part."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from seqrl.data import fields
from seqrl.data.naming import key_of, listed
from seqrl.data.tables.cells import NO_VALUE, flag_of, to_floats
from seqrl.data.tables.expression import Expression
from seqrl.data.tables.finder import Finder
from seqrl.data.tables.streams import stream_columns
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import YEAR, is_clock, looks_like_time
from seqrl.errors import SeqrlError

OBSERVATIONS, ACTIONS = ("obs*", "state*"), ("action*", "acts", "act", "act_*", "act[0-9]*")
NEXT = {"next", "new", "prime", "tp1"}
STEMS = re.compile(r"^(observations?|states?)")
OTHER_STEPS = re.compile(r"_(next|prev|previous|last)(_\d+)*$")
NUMERIC_TIME = re.compile(
    r"((unix|epoch|elapsed|sim|log|run|test)_?)?(t|ts|time|time_?stamp|date(_?time)?|unix|elapsed)"
    r"(_(s|secs?|seconds|ms|us|ns|min|h|utc))?|seconds|secs|millis"
)


@dataclass
class Order:
    """The columns that give each row its place."""

    episode: list[str]
    time: list[str]
    guessed: bool
    """Only its content says that `time` is the time."""
    counter: list[str]
    counted: bool = False
    """`time` only numbers the steps."""


@dataclass
class Roles:
    order: Order
    observations: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    reward: list[str] = field(default_factory=list)
    """The reward or cost column, or the columns of `expression` in its order."""
    expression: Expression | None = None
    categorical: set[str] = field(default_factory=set)
    flags: dict[str, str] = field(default_factory=dict)
    """The kind of each end flag."""
    following: list[str] = field(default_factory=list)
    """The next observation of each of `observations`."""
    probabilities: list[str] = field(default_factory=list)
    logarithms: bool = False
    streams: list[str] = field(default_factory=list)
    """Those that may tell machines apart."""
    unused: list[str] = field(default_factory=list)


def find_roles(table: Table, finder: Finder) -> Roles:
    """`table` is the first with rows."""
    roles = Roles(find_order(table, finder))
    roles.flags = _flags(
        table, finder, loosely=not (roles.order.episode or finder.options.continuing)
    )
    order = roles.order
    taken = {*order.episode, *order.time, *order.counter, *roles.flags, *finder.ignored}
    find_choices(finder, roles, taken)
    used = taken | {*roles.reward, *roles.actions, *roles.following, *roles.probabilities}
    others = [name for name in finder.keys if name not in used and table.has(name)]
    roles.streams = stream_columns(table, others, set(roles.observations))
    used |= set(roles.observations)
    roles.unused = [name for name in finder.keys if name not in used]
    return roles


def find_choices(finder: Finder, roles: Roles, taken: set[str]) -> None:
    """Fill in the observations, actions and rewards, which only names can tell."""
    options = finder.options
    if options.reward_expression is not None:
        roles.expression = Expression(options.reward_expression)
        for name in roles.expression.columns:
            if len(finder.named(name)) != 1:
                raise finder.absent(f"no single column {name!r}", "Correct the reward expression")
            roles.reward += finder.named(name)
        if not roles.reward:
            raise SeqrlError("The reward expression uses no column. Make it depend on one.")
    else:
        option = "reward_column" if options.cost_column is None else "cost_column"
        taken = taken | set(reward := finder.one(option, "rewards"))
        roles.reward = reward
    roles.probabilities = finder.given("probability_column") or finder.usual("probabilities")
    if not roles.probabilities:
        roles.probabilities, roles.logarithms = finder.usual("log_probabilities"), True
    taken = taken | set(roles.probabilities)
    words = {name: fields.plain(name) for name in finder.keys}
    about = {
        x for x, y in words.items() if fields.ABOUT_THE_ACTION.search(y) or OTHER_STEPS.search(y)
    }
    named = set(finder.given("observation_columns", taken=finder.keys) or ())
    roles.actions = _required(finder, "action_columns", ACTIONS, taken | named | about)
    derived = {x for x, y in words.items() if fields.FROM_THE_ACTION.search(y)}
    seen = _required(
        finder, "observation_columns", OBSERVATIONS, {*taken, *roles.actions, *derived}
    )
    if both := sorted(set(roles.actions) & set(seen)):
        raise SeqrlError(
            f"{listed(both)} cannot be both observation and action: a policy would see its own "
            "answer. Take it out of --observation-columns or --action-columns."
        )
    others = finder.keys.keys() - {*taken, *named, *roles.actions}
    roles.observations, roles.following = _apart_from_next(seen, others)
    roles.categorical = set(finder.given("categorical_columns") or ())


def find_order(table: Table, finder: Finder) -> Order:
    episode = finder.given("episode_column")
    if episode is None:
        episode = finder.usual("ids")[:1]
    names = [x for x in finder.keys if x in finder.free and table.has(x) and x not in episode]
    counters = [x for x in names if fields.name_of("counters", [x]) and _counts(table, x)]
    counter = finder.named(fields.name_of("counters", counters) or "")
    if (time := finder.given("time_column", most=2)) is not None:
        guessed = False
    else:
        time = finder.first(["time", "timestamp"], finder.ignored)
        guessed = not time
    dates = [x for x in names if x not in time and _holds_times(table, x)]
    days = [
        x for x in dates if not any(":" in y.removesuffix(" 00:00:00") for y in table.sample(x))
    ]
    clocks = [x for x in dates if all(map(is_clock, table.sample(x)))]
    if guessed:
        time = _most_telling(table, [x for x in dates if x not in days + clocks])
        time = time or clocks[:1] or _most_telling(table, days)
        time = time or [x for x in names if x not in counter and _tells_time(table, x)][:1]
    if len(time) == 1 and finder.options.time_column is None and _times_of_day(table, time[0]):
        time = [*_most_telling(table, [x for x in days if x not in time]), *time]
    if not time and finder.options.time_column is None:
        time, guessed = counter, False
    return Order(episode, time, guessed, [] if counter == time else counter, counter == time)


def holds_dates(table: Table, names: Sequence[str]) -> bool:
    if len(names) > 1 or table.column(names[0]).type != "text":
        return len(names) > 1 or table.column(names[0]).type == "time"
    cells = table.sample(names[0], 5) or table.sample(names[0])
    return 2 * sum(map(looks_like_time, cells)) > len(cells)


def _holds_times(table: Table, name: str) -> bool:
    """In every row, unlike the date of a last repair."""
    return holds_dates(table, [name]) and len(table.sample(name)) == len(table.head[0])


def _times_of_day(table: Table, name: str) -> bool:
    dotted = re.compile(r"\d\d?\.[0-5]\d\.[0-5]\d")
    return all(is_clock(x) or dotted.fullmatch(x) for x in table.sample(name))


def _most_telling(table: Table, names: list[str]) -> list[str]:
    """The one with the most different values, and among equals the first."""
    return [max(names, key=lambda x: len(set(table.sample(x))))] if names else []


def _counts(table: Table, name: str) -> bool:
    steps = np.abs(np.diff(to_floats(table.sample(name))))
    return key_of(name) == "step" or 2 * (steps == 1).sum() > len(steps)


def _tells_time(table: Table, name: str) -> bool:
    """Whether numbers run one way, under the name of a time or as seconds since 1970."""
    named = NUMERIC_TIME.fullmatch(fields.plain(name)) is not None
    if not named and not re.fullmatch(
        r"[12]\d{9}(\d{3}){0,3}(\.\d*)?", "".join(table.sample(name, 1))
    ):
        return False
    steps = np.diff(values := to_floats(table.sample(name)))
    brief = len(steps) and np.ptp(values) < abs(values[0]) * 10 * YEAR / 1.5e9
    return bool(max((steps > 0).sum(), (steps < 0).sum()) > 0.8 * len(steps) and (named or brief))


def _flags(table: Table, finder: Finder, loosely: bool) -> dict[str, str]:
    flags = {}
    for name, kind in fields.flags_among(finder.keys, loosely).items():
        cells = table.sample(name) if table.has(name) else []
        # A column of other values, such as a timeout in seconds, is no flag.
        odd = [x for x in cells if math.isnan(flag_of(x)) and x.lower() not in NO_VALUE]
        fitting = 10 * len(odd) <= len(cells) and np.isnan(to_floats(odd)).all()
        if name in finder.free and (fitting or key_of(name) in ("terminated", "truncated")):
            flags[name] = kind
    for option, kind in (
        ("terminated_column", "terminations"),
        ("truncated_column", "truncations"),
    ):
        if (given := finder.given(option, most=1)) is not None:
            flags = {x: y for x, y in flags.items() if y != kind} | dict.fromkeys(given, kind)
    return flags


def _required(finder: Finder, option: str, defaults: Sequence[str], taken: set[str]) -> list[str]:
    given = finder.given(option, taken=taken)
    if names := finder.first(defaults, taken) if given is None else given:
        return names
    raise finder.absent(
        f"no {option.replace('_', ' ')} (by default {defaults[0]})",
        f"Name them with --{option.replace('_', '-')}",
    )


def _apart_from_next(matched: list[str], others: set[str]) -> tuple[list[str], list[str]]:
    """The observations, and the next observation of each if all have one among `others`."""

    def meaning(name: str) -> tuple[bool, str]:
        spelled = fields.plain(name.replace("'", " prime "))
        words = re.sub(r"(?<=[a-z])(?=\d)", "_", spelled).split("_")
        rest = [word for word in words if word not in NEXT]
        return len(rest) < len(words), STEMS.sub("obs", "_".join(rest))

    later = {key: name for name in others for is_next, key in [meaning(name)] if is_next}
    pairs = {x: later.get(meaning(x)[1]) for x in matched if not meaning(x)[0]}
    following = [name for name in pairs.values() if name]
    leaked = set(following) & set(matched)
    if pairs and len(following) == len(pairs):
        return [name for name in matched if name not in leaked], following
    if leaked:
        raise SeqrlError(
            f"{listed(sorted(leaked))} may be what followed the action, which a policy cannot "
            "see, or a forecast, which it can. Name the --observation-columns in full."
        )
    return matched, []
