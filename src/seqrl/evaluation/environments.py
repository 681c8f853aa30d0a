"""Making environments, and matching their spaces to a policy's."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from seqrl.data.alignment import choices, laid_out
from seqrl.data.columns import DESIRED
from seqrl.data.dataset import Dataset
from seqrl.data.matching import counterparts, places_of
from seqrl.data.spaces import Space
from seqrl.data.trees import Tree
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


class MatchedSpace(Space):
    """It is an environment's space, but packs and unpacks its elements in a policy's order."""

    places: tuple[int, ...]
    """The policy's elements stand at these places among the leaves."""

    @cached_property
    def _order(self) -> np.ndarray | None:
        return None if self.places == tuple(range(self.size)) else np.array(self.places)

    def pack(self, value: Tree, vector: np.ndarray, media: Sequence[np.ndarray], role: str) -> None:
        super().pack(value, vector, media, role)
        if self._order is not None:
            vector[:] = vector[self._order]

    def unpack(self, vector: np.ndarray) -> Tree:
        return super().unpack(vector if self._order is None else vector[self._order.argsort()])


@dataclass(frozen=True)
class Environment:
    """It describes an environment, and makes more of it."""

    make: Callable[..., gymnasium.Env]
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
        """Choose the policy's task by name or prompt, or else as the only one that fits here."""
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

    def spaces_for(
        self, observation_space: Space, action_space: Space
    ) -> tuple[MatchedSpace, MatchedSpace]:
        """Return the environment's spaces, packed as a policy with these spaces expects."""
        visible = self._visible_part(observation_space).with_images_of(observation_space)
        return (
            self._match(observation_space, visible, "observations"),
            self._match(action_space, self.action_space, "actions"),
        )

    def choices_of(self, action_space: Space) -> list[int]:
        """Find each category of a policy's actions in this environment's action mask."""
        theirs = self._match(action_space, self.action_space, "actions")
        offsets, lows = np.cumsum([0, *theirs.categories]), theirs.low
        return [
            int(offsets[place] + value - lows[place])
            for values, place in zip(choices(action_space), theirs.places, strict=True)
            for value in values
        ]

    def adopt(self, data: Dataset) -> Dataset:
        """Give the data this environment's order of columns, time limit, bounds and choices."""
        own = data.observation_space, data.action_space
        data = laid_out(data, *map(_in_order, own, self.spaces_for(*own)))
        spaces = self.spaces_for(data.observation_space, data.action_space)
        return data.replace(
            observation_space=_with_bounds(data.observation_space, spaces[0]),
            action_space=_with_bounds(data.action_space, spaces[1]),
            horizon=self.horizon or data.horizon,
            env_id=self.name,
        )

    def _visible_part(self, observation_space: Space) -> Space:
        """Return the part of a goal environment's observation that a policy knows."""
        leaves = self.observation_space.leaves
        if not any(leaf.path[:1] == (DESIRED,) for leaf in leaves):
            return self.observation_space
        if indices := counterparts(observation_space, self.observation_space):
            return Space(leaves=tuple(leaves[i] for i in indices))
        plain = Space(leaves=tuple(leaf for leaf in leaves if leaf.path[:1] == ("observation",)))
        return plain if plain.size == observation_space.size else self.observation_space

    def _match(self, ours: Space, theirs: Space, role: str) -> MatchedSpace:
        indices = counterparts(ours, theirs)
        if by_key := indices is not None and len(indices) == len(theirs.leaves):
            pairs = [(a, theirs.leaves[i]) for a, i in zip(ours.leaves, indices or (), strict=True)]
            pairs = [
                (a, a.replace(path=b.path) if a.kind == b.kind == "text" else b) for a, b in pairs
            ]
            fits = all(
                a.shape == b.shape or (a.size == b.size and (a.names or a.size == 1))
                for a, b in pairs
            )
            theirs = Space(leaves=tuple(b.replace(labels=a.labels) for a, b in pairs))
        else:  # a table's columns, or one flat vector, stand for the leaves
            fits = not any(leaf.labels for leaf in ours.leaves)
            fits &= ours.named or len(ours.leaves) == 1
        fits &= ours.size == theirs.size and list(ours.media) == list(theirs.media)
        matched = MatchedSpace(
            leaves=theirs.leaves, places=tuple(_places(ours, theirs, by_key) if fits else ())
        )
        if not (fits and _categories_fit(ours, matched, role)):
            raise SeqrlError(
                f"The {role} of {self.name} are {theirs}, but the data's are {ours}. Use the "
                "environment that the data came from."
            )
        return matched


def make_env(env_id: str, spec: EnvSpec | None = None, **keywords: Any) -> gymnasium.Env:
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
            return gymnasium.make(env_id, disable_env_checker=True, **keywords)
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
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise SeqrlError(f"Cannot make {env_id}: {error} Give a registered Gymnasium id.") from None


def _places(ours: Space, theirs: Space, by_key: bool) -> list[int]:
    """With `by_key`, the leaves of the two spaces are already in the same order."""
    if ours.named and not by_key:
        return places_of(ours.names(""), theirs)
    places = list(range(ours.size))
    for leaf, span in ours.packed:
        if leaf.names:
            places[span] = [span.start + i for i in places_of(leaf.names, Space(leaves=(leaf,)))]
    return places


def _in_order(ours: Space, theirs: MatchedSpace) -> Space:
    """Put a table's columns in the order of a flat vector, which an actor then takes as it is."""
    if not ours.named or len(theirs.leaves) > 1:
        return ours
    order = np.argsort(theirs.places)
    if len(ours.leaves) == ours.size:
        return Space(leaves=tuple(ours.leaves[i] for i in order))
    if len(ours.leaves) > 1:
        return ours
    (leaf,) = ours.leaves
    fields = {name: [getattr(leaf, name)[i] for i in order] for name in ("names", "low", "high")}
    return Space(leaves=(leaf.replace(**fields),))


def _time_limit(env: gymnasium.Env) -> int | None:
    """Wrappers know it even where, as around a user's own class, there is no spec to ask."""
    limits = [env.spec.max_episode_steps if env.spec else None]
    while isinstance(env, gymnasium.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def _categories_fit(ours: Space, theirs: MatchedSpace, role: str) -> bool:
    """Whoever produces a quantity needs one that takes it, and our categories must all exist."""
    elements = list(zip(choices(theirs), theirs.low, theirs.high, strict=True))
    for own, counted, place in zip(choices(ours), ours.counted, theirs.places, strict=True):
        other, low, high = elements[place]
        produced, taken = (own, other) if role == "actions" else (other, own)
        known = all(not isinstance(value, str) and low <= value <= high for value in own)
        if not known or (taken and not (produced or (counted and role == "actions"))):
            return False
    return True


def _with_bounds(ours: Space, theirs: MatchedSpace) -> Space:
    if counterparts(ours, theirs) != list(range(len(theirs.leaves))):
        return ours
    low, high = (np.take(x, np.array(theirs.places, int)) for x in (theirs.low, theirs.high))
    spans, leaves = {leaf.path: span for leaf, span in ours.packed}, []
    for own, other in zip(ours.leaves, theirs.leaves, strict=True):
        if own.categorical == other.categorical and not (own.labels or own.is_media):
            own = own.replace(
                low=low[spans[own.path]].tolist(), high=high[spans[own.path]].tolist()
            )
        leaves.append(own)
    return Space(leaves=tuple(leaves))
