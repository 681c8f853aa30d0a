"""Making environments, and matching their spaces to a policy's."""

import importlib.util
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from seqrl.data.columns import DESIRED
from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Leaf, Space
from seqrl.errors import SeqrlError, missing_extra
from seqrl.policy.policy import Policy

EnvSource = str | Callable[[], gymnasium.Env]

ROBOTICS = (
    "Adroit",
    "PointMaze",
    "AntMaze",
    "Fetch",
    "FrankaKitchen",
    "HandManipulate",
    "HandReach",
)
# Ids that exist only once a package is imported, and the extra that installs it.
FAMILIES = (
    (ROBOTICS, "gymnasium_robotics", "robotics"),
    (("MiniGrid-", "BabyAI-"), "minigrid", "minigrid"),
)


@dataclass(frozen=True)
class Environment:
    """What we know of an environment, and how to make more of it."""

    make: Callable[[], gymnasium.Env]
    name: str
    spec: EnvSpec | None
    observation_space: Space
    action_space: Space
    horizon: int | None
    by_id: bool

    @classmethod
    def of(cls, source: EnvSource) -> Self:
        make = (
            partial(make_env, source, gymnasium.registry.get(source))
            if isinstance(source, str)
            else source
        )
        env = make() if callable(make) else None
        if not isinstance(env, gymnasium.Env):
            raise SeqrlError(
                f"The environment is {source!r:.80}. Give a Gymnasium id, or a function that "
                "returns a new Gymnasium environment, such as lambda: MyEnv()."
            )
        with closing(env):
            if Space.from_gymnasium(env.action_space).media:
                raise SeqrlError("Actions cannot be images or text. Wrap the environment.")
            return cls(
                make=make,
                name=env.spec.id if env.spec else type(env.unwrapped).__name__,
                spec=env.spec,
                observation_space=Space.from_gymnasium(env.observation_space),
                action_space=Space.from_gymnasium(env.action_space),
                horizon=_time_limit(env),
                by_id=isinstance(source, str),
            )

    def step_cap(self, max_steps: int | None) -> int | None:
        return min(filter(None, (max_steps, self.horizon)), default=None)

    def task_of(self, policy: Policy, name: str | None, prompt: Dataset | None = None) -> Policy:
        """`policy` with a task chosen: by name or prompt, or else the only one that fits here."""
        policy = policy.choose(name, prompt)
        if policy.has_task:
            return policy
        fitting = []
        for task in policy.config.tasks:
            with suppress(SeqrlError):
                self.spaces_for(task.observation_space, task.action_space)
                fitting.append(task)
        alike = [
            x
            for x in fitting
            if any(x.action_space.categories) == any(self.action_space.categories)
        ]
        names = [x.name for x in [x for x in fitting if x.env_id == self.name] or alike or fitting]
        if len(names) == 1:
            return policy.for_task(names[0])
        raise SeqrlError(
            f"{self.name} fits several of the policy's tasks: {', '.join(names)}. Choose one with "
            "--task (task=)."
            if names
            else f"{self.name} fits none of the policy's tasks: {', '.join(policy.tasks)}."
        )

    def spaces_for(self, seen: Space, chosen: Space) -> tuple[Space, Space]:
        """The environment's spaces, packed the way that a policy with these spaces expects."""
        return (
            self._match(seen, self._shown_to(seen), "observations"),
            self._match(chosen, self.action_space, "actions"),
        )

    def choices_of(self, chosen: Space) -> list[int]:
        """Where each category of a policy's actions stands in this environment's action mask."""
        theirs = self._match(chosen, self.action_space, "actions")
        offsets = np.cumsum([0, *theirs.categories])
        return [
            int(offset + value - low)
            for values, offset, low in zip(_values(chosen), offsets, theirs.low, strict=False)
            for value in values
        ]

    def adopt(self, data: Dataset) -> Dataset:
        """The data with this environment's time limit, bounds and choices."""
        spaces = self.spaces_for(data.observation_space, data.action_space)
        seen, chosen = map(_with_bounds, (data.observation_space, data.action_space), spaces)
        return data.replace(
            observation_space=seen,
            action_space=chosen,
            horizon=self.horizon or data.horizon,
            env_id=self.name,
        )

    def _shown_to(self, seen: Space) -> Space:
        """Of a goal environment's observation, the part that a policy with this space knows."""
        leaves = self.observation_space.leaves
        if not any(leaf.path[:1] == (DESIRED,) for leaf in leaves):
            return self.observation_space
        paths = {leaf.path for leaf in seen.leaves}
        if paths <= {leaf.path for leaf in leaves}:
            return Space(leaves=tuple(leaf for leaf in leaves if leaf.path in paths))
        plain = Space(leaves=tuple(leaf for leaf in leaves if leaf.path[:1] == ("observation",)))
        return plain if plain.size == seen.size else self.observation_space

    def _match(self, ours: Space, theirs: Space, role: str) -> Space:
        by_path = {leaf.path: leaf for leaf in theirs.leaves}
        if by_path.keys() == {leaf.path for leaf in ours.leaves}:
            pairs = [(leaf, by_path[leaf.path]) for leaf in ours.leaves]
            pairs = [(a, a if a.kind == b.kind == "text" else b) for a, b in pairs]
            fits = all(a.shape == b.shape or a.size == b.size == 1 or a.names for a, b in pairs)
            theirs = Space(leaves=tuple(b.replace(labels=a.labels) for a, b in pairs))
        else:  # a table's columns, or one flat vector, stand for the leaves in order
            fits = not any(leaf.labels for leaf in ours.leaves)
            fits &= ours.named or len(ours.leaves) == 1
            theirs = _in_order_of(ours, theirs) if ours.named else theirs
        fits &= ours.size == theirs.size and list(ours.media) == list(theirs.media)
        if not (fits and _categories_fit(ours, theirs, role)):
            raise SeqrlError(
                f"The {role} of {self.name} are {theirs}, but the data's are {ours}. Use the "
                "environment that the data came from."
            )
        return theirs


def make_env(env_id: str, spec: EnvSpec | None = None) -> gymnasium.Env:
    """`spec` tells another process of an id that the user's program registered."""
    if spec:
        gymnasium.registry.setdefault(env_id, spec)
    for prefixes, module, extra in FAMILIES:
        if env_id.startswith(prefixes) and env_id not in gymnasium.registry:
            if importlib.util.find_spec(module) is None:
                raise missing_extra(env_id, extra)
            importlib.import_module(module)
    try:
        # D4RL's data belongs with the v4 tasks, so advice to move to v5 would mislead.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(env_id, disable_env_checker=True)
    except gymnasium.error.DependencyNotInstalled as error:
        if "mujoco" in str(error).lower():
            raise missing_extra(env_id, "mujoco") from None
        raise SeqrlError(f"Cannot make {env_id}: {error}") from None
    except AssertionError:
        if not env_id.startswith(ROBOTICS):
            raise
        raise SeqrlError(
            f"gymnasium-robotics cannot make {env_id} with this MuJoCo. Upgrade it, or install "
            "an older MuJoCo."
        ) from None
    except (gymnasium.error.Error, ImportError) as error:
        raise SeqrlError(f"Cannot make {env_id}: {error} Give a registered Gymnasium id.") from None


def _in_order_of(table: Space, theirs: Space) -> Space:
    """Gymnasium sorts a Dict's keys. Where a table's columns name them, its order counts."""
    columns = [re.sub(r"[\W_]+", "_", f"_{name.casefold()}_") for name in table.names("")]

    def first_column(leaf: Leaf) -> int | None:
        key = re.sub(r"[\W_]+", "_", f"_{'_'.join(map(str, leaf.path)).casefold()}_")
        named = [i for i, column in enumerate(columns) if key in column]
        exact = [i for i in named if re.fullmatch(rf"(_obs\w*?|_action)?{key}(\d+_)?", columns[i])]
        return min(exact or named, default=None)

    places = [first_column(leaf) for leaf in theirs.leaves]
    if None in places or len(set(places)) < len(places):
        return theirs
    return Space(leaves=tuple(x for _, x in sorted(zip(places, theirs.leaves, strict=True))))


def _time_limit(env: gymnasium.Env) -> int | None:
    """Wrappers know it even where, as around a user's own class, there is no spec to ask."""
    limits = [env.spec.max_episode_steps if env.spec else None]
    while isinstance(env, gymnasium.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def _values(space: Space) -> list[Sequence[Any]]:
    """The categories of each packed element, and none for a continuous one."""
    return [
        (leaf.labels or range(int(low), int(high) + 1)) if leaf.categorical else ()
        for leaf in space.leaves
        for low, high in zip(leaf.low, leaf.high, strict=True)
    ]


def _categories_fit(ours: Space, theirs: Space, role: str) -> bool:
    """Whoever produces a quantity needs one that takes it, and our categories must all exist."""
    for own, other, low, high in zip(
        _values(ours), _values(theirs), theirs.low, theirs.high, strict=True
    ):
        produced, taken = (own, other) if role == "actions" else (other, own)
        known = all(not isinstance(value, str) and low <= value <= high for value in own)
        if not known or (taken and not produced):
            return False
    return True


def _with_bounds(ours: Space, theirs: Space) -> Space:
    if [leaf.path for leaf in ours.leaves] != [leaf.path for leaf in theirs.leaves]:
        return ours
    leaves = []
    for own, other in zip(ours.leaves, theirs.leaves, strict=True):
        alike = own.categorical == other.categorical and not own.labels
        leaves.append(own.replace(low=other.low, high=other.high) if alike else own)
    return Space(leaves=tuple(leaves))
