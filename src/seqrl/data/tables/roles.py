"""Which columns play which part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from seqrl.data import fields
from seqrl.data.naming import listed
from seqrl.data.tables.cells import NO_VALUE, flag_of
from seqrl.data.tables.expression import Expression
from seqrl.data.tables.finder import Finder
from seqrl.data.tables.options import flag
from seqrl.data.tables.order_columns import Order, find_order
from seqrl.data.tables.streams import stream_columns
from seqrl.data.tables.table import Table
from seqrl.errors import SeqrlError

OBSERVATIONS, ACTIONS = ("obs*", "state*"), ("action*", "acts", "act", "act_*", "act[0-9]*")
# Marks of the next step: next_x, x', x_t+1, x_ and, for a whole observation, new_obs and obs_after.
NEXT = re.compile(
    r"(?i)(?<![a-z])(next|prime|tp1|t ?\+ ?1)(?![a-z])|^next|'|_$|"
    r"^new_?(?=obs|state)|(?<=obs|ate|ion)_(new|after)"
)
FLAG_OPTIONS = {"terminated_column": "terminations", "truncated_column": "truncations"}
STEMS = re.compile(r"^(observations?|states?)")
OTHER_STEPS = re.compile(r"_(next|prev|previous|last)(_\d+)*$")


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
    dither: list[str] = field(default_factory=list)
    streams: list[str] = field(default_factory=list)
    """Those that may tell machines apart."""
    unused: list[str] = field(default_factory=list)


def find_roles(table: Table, finder: Finder) -> Roles:
    """`table` is the first with rows."""
    roles = Roles(find_order(table, finder))
    order = roles.order
    loosely = not (order.episode or finder.options.continuing)
    roles.flags = find_flags(table, finder, loosely)
    taken = {*order.episode, *order.time, *order.counter, *roles.flags, *finder.ignored}
    find_choices(finder, roles, taken)
    used = taken | {*roles.reward, *roles.actions, *roles.following, *roles.probabilities}
    used |= set(roles.dither)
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
    earlier = [x for name in options.hints.get("dither_column", ()) for x in finder.named(name)]
    roles.dither = earlier if (given := finder.given("dither_column")) is None else given
    taken = taken | {*roles.probabilities, *roles.dither}
    words = {name: fields.plain(name) for name in finder.keys}
    about = {x for x, y in words.items() if fields.ABOUT_THE_ACTION.search(y)}
    about |= {x for x, y in words.items() if OTHER_STEPS.search(y)}
    chances = (x for x, y in words.items() if y in ("action_p", "actions_p"))
    about |= {x for x in chances if finder.named(x[:-2])}
    named = set(finder.given("observation_columns", taken=finder.keys) or ())
    roles.actions = _required(finder, "action_columns", ACTIONS, taken | named | about)
    derived = {x for x, y in words.items() if fields.FROM_THE_ACTION.search(y)}
    unseen = {*taken, *roles.actions, *derived}
    seen = _required(finder, "observation_columns", OBSERVATIONS, unseen)
    if both := sorted(set(roles.actions) & set(seen)):
        raise SeqrlError(
            f"{listed(both)} cannot be both observation and action: a policy would see its own "
            "answer. Take it out of --observation-columns or --action-columns."
        )
    if both := sorted({*seen, *roles.actions} & set(roles.dither)):
        raise SeqrlError(
            f"{listed(both)} cannot be dither and also an observation or action. The action is "
            "what was applied, and the dither is a column of its own, which a policy does not see."
        )
    others = finder.keys.keys() - {*taken, *named, *roles.actions}
    roles.observations, roles.following = _apart_from_next(seen, others)
    roles.categorical = set(finder.given("categorical_columns") or ())


def find_flags(table: Table, finder: Finder, loosely: bool) -> dict[str, str]:
    flags = {}
    for spelled, kind in fields.flags_among(finder.free, loosely).items():
        name, *more = finder.named(spelled)
        sample = table.sample(name) if table.has(name) else []
        cells = [x for x in sample if x.lower() not in NO_VALUE]
        values = np.array([*map(flag_of, cells)])
        # A column of other values, such as a timeout in seconds, is no flag.
        fitting = 10 * np.isnan(values).sum() <= len(values)
        sure = fields.plain(spelled) in ("terminated", "truncated")
        sure |= kind == "dones" and len({*cells}) == 2
        selects_rows = kind == "continues" and 2 * (values == 0).sum() > len(values)
        if not more and (fitting or sure) and not selects_rows:
            flags[name] = kind
    if "terminations" in flags.values():  # then a mask or a discount is something else
        flags = {name: kind for name, kind in flags.items() if kind != "continues"}
    for option, kind in FLAG_OPTIONS.items():
        if (given := finder.given(option, most=1)) is not None:
            flags = {x: y for x, y in flags.items() if y != kind} | dict.fromkeys(given, kind)
    return flags


def _required(finder: Finder, option: str, defaults: Sequence[str], taken: set[str]) -> list[str]:
    given = finder.given(option, taken=taken)
    if names := finder.first(defaults, taken) if given is None else given:
        return names
    what = f"no {option.replace('_', ' ')} (by default {defaults[0]})"
    raise finder.absent(what, f"Name them with {flag(option)}")


def _apart_from_next(matched: list[str], others: set[str]) -> tuple[list[str], list[str]]:
    """The observations, and the next observation of each if all have one among `others`."""

    def meaning(name: str) -> tuple[bool, str]:
        rest, marks = NEXT.subn(" ", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
        words = re.sub(r"(?<=[a-z])(?=\d)", "_", fields.plain(rest)).split("_")
        return marks > 0, STEMS.sub("obs", "_".join(x for x in words if x != "t"))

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
