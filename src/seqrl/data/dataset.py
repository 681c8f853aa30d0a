"""Logged episodes, end to end in flat arrays.

Row t holds the observation, the action taken on seeing it, and the reward that this action earned.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqrl.data.arrays import as_arrays, as_column, as_dither, common_length, episode_ends, shaped
from seqrl.data.chunking import chunks, flags_at, rows_of
from seqrl.data.cleaning import cleaned, has_gaps
from seqrl.data.joining import JointSpace, end_to_end, joint_dither, joint_reading
from seqrl.data.leaves import LARGEST_VALUE
from seqrl.data.masks import check_legal
from seqrl.data.reading import Reading
from seqrl.data.spaces import Space
from seqrl.data.trees import Tree, mapped, walk
from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    import gymnasium

SAMPLE_ROWS = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """N steps in E episodes. Build one with `from_arrays` or `seqrl.load_dataset`."""

    observations: Tree
    actions: Tree
    rewards: np.ndarray | None
    ends: np.ndarray
    """[E] The row after each episode's last."""
    terminated: np.ndarray
    """[E] Whether the task ended the episode. If not, a time limit or the log's end did."""
    observation_space: Space
    action_space: Space
    final_observations: Tree | None = None
    """[E, ...] What followed each episode's last action, where the source kept it."""
    legal_actions: np.ndarray | None = None
    """[N, L] Which categories were allowed, those of all categorical actions side by side."""
    probabilities: np.ndarray | None = None
    """[N] The probability, or density, with which the logging policy took each action."""
    dither: np.ndarray | None = None
    """[N, K] Random amounts that were added to the continuous actions on purpose."""
    horizon: int | None = None
    """The time limit that the source declares."""
    continuing: bool = False
    """The task never ends, and episodes are only unbroken stretches of the log."""
    d4rl_rewards: bool = False
    """Rewards are those of D4RL's own Adroit tasks, which differ from Gymnasium's."""
    skills: dict[str, np.ndarray] = field(default_factory=dict)
    """[N] Flags by name, which a method has taken out of the observation to use as labels."""
    env_id: str | None = None
    source: str = "arrays"
    paths: tuple[Path, ...] = ()
    """The files and folders that it was read from, which no command may replace."""
    reading: Reading = field(default_factory=Reading)
    notes: tuple[str, ...] = ()
    """What the reader decided, for the user to see."""

    @classmethod
    def from_arrays(
        cls,
        *,
        observations: Tree,
        actions: Tree,
        rewards: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        final_observations: Tree | None = None,
        legal_actions: Any = None,
        probabilities: Any = None,
        dither: Any = None,
        observation_space: "gymnasium.Space | Space | None" = None,
        action_space: "gymnasium.Space | Space | None" = None,
        horizon: int | None = None,
        continuing: bool = False,
        missing: Any = "refuse",
        sentinels: Any = None,
    ) -> Self:
        """Check flat arrays with one row a step, and split them at the end flags.

        Observations and actions may be dicts or tuples of arrays. Without a declared space the
        dtype decides: floats are continuous, whole-number actions are discrete, and an observation
        of strings is text. Rows after the last flag are kept as a truncated episode. Arrays of
        numbers are not copied. `missing` and `sentinels` are as for `seqrl.load_dataset`.
        """
        observations = as_arrays(observations, "observations")
        actions = as_arrays(actions, "actions")
        columns = {"rewards": rewards, "terminations": terminations, "truncations": truncations}
        columns["probabilities"] = probabilities
        flat = {name: as_column(x, name) for name, x in columns.items() if x is not None}
        legal = None if legal_actions is None else as_arrays(legal_actions, "legal_actions")
        rows = {"observations": observations, "actions": actions, "legal_actions": legal, **flat}
        dither = None if dither is None else as_dither(dither)
        steps = common_length(rows | {"dither": dither})
        if terminations is None and truncations is None and not continuing:
            raise SeqrlError(
                "Nothing marks where episodes end. Give terminations or truncations, or say that "
                "the task never ends with --continuing (continuing=True)."
            )
        ends, terminated, notes = episode_ends(flat, steps)
        fields = {"observations": observations, "actions": actions}
        fields |= {"rewards": flat["rewards"]} if "rewards" in flat else {}
        declared = {
            name: x if isinstance(x, Space) else Space.from_gymnasium(x)
            for name, x in (("observations", observation_space), ("actions", action_space))
            if x is not None
        }
        fields, dropped, filled = cleaned(fields, declared, ends, missing, sentinels, continuing)
        observations, observation_space = shaped(
            fields["observations"], declared.get("observations"), "observation"
        )
        actions, action_space = shaped(fields["actions"], declared.get("actions"), "action")
        if final_observations is not None:
            final_observations = as_arrays(final_observations, "final_observations")
            final_observations, _ = shaped(final_observations, observation_space, "observation")
            if has_gaps(observation_space, final_observations, observations, sentinels):
                final_observations = None
                filled.append("The final observations are left out, as some have missing values.")
        if horizon is not None and (horizon < 1 or horizon != int(horizon)):
            raise SeqrlError(f"horizon is {horizon}. Give a whole number of steps, 1 or more.")
        data = cls(
            observations=observations,
            actions=actions,
            rewards=fields.get("rewards"),
            ends=ends,
            terminated=terminated,
            observation_space=observation_space,
            action_space=action_space,
            final_observations=final_observations,
            legal_actions=None if legal is None else legal.astype(bool, copy=False),
            probabilities=flat.get("probabilities"),
            dither=dither,
            horizon=None if horizon is None else int(horizon),
            continuing=continuing,
            notes=(*(() if continuing else notes), *filled),
        )
        data = data._without(dropped) if dropped.any() else data
        data._check_values()
        return data

    @classmethod
    def concatenate(cls, datasets: Iterable["Dataset"]) -> Self:
        """The episodes of all, in order. Columns and categories are matched by name."""
        parts = [datasets] if isinstance(datasets, Dataset) else list(datasets)
        if not parts or not all(isinstance(x, Dataset) for x in parts):
            raise SeqrlError("Give a list of datasets. Open each file with seqrl.load_dataset.")
        for fact, values in (
            ("has rewards", [x.rewards is not None for x in parts]),
            ("is of a task that never ends", [x.continuing for x in parts]),
            ("has D4RL's own Adroit rewards", [x.d4rl_rewards for x in parts]),
        ):
            if len(set(values)) > 1:
                raise SeqrlError(
                    f"Dataset {values.index(True)} {fact}, unlike dataset {values.index(False)}. "
                    "Join only logs of one task, read with the same options."
                )
        seen = JointSpace([x.observation_space for x in parts], "observation")
        chosen = JointSpace([x.action_space for x in parts], "action")
        notes, arrays = [note for x in parts for note in x.notes], dict[str, Any]()
        for name, join in {
            "observations": seen.joined,
            "final_observations": seen.joined,
            "actions": chosen.joined,
            "legal_actions": chosen.masks,
            **dict.fromkeys(("rewards", "probabilities", "terminated"), end_to_end),
        }.items():
            own = [array for x in parts if (array := getattr(x, name)) is not None]
            arrays[name] = join(own) if len(own) == len(parts) else None
            if 0 < len(own) < len(parts):
                notes.append(f"{name} is left out, as only some of the joined datasets have it.")
        horizons, env_ids = [x.horizon or 0 for x in parts], {x.env_id for x in parts}
        return cls(
            **arrays,
            dither=joint_dither([(x.steps, x.dither) for x in parts]),
            ends=np.concatenate([x.lengths for x in parts]).cumsum(),
            observation_space=seen.space,
            action_space=chosen.space,
            horizon=max(horizons) if all(horizons) else None,
            continuing=parts[0].continuing,
            d4rl_rewards=parts[0].d4rl_rewards,
            env_id=env_ids.pop() if len(env_ids) == 1 else None,
            source=" + ".join(dict.fromkeys(x.source for x in parts)),
            paths=tuple(dict.fromkeys(path for x in parts for path in x.paths)),
            reading=joint_reading([x.reading for x in parts]),
            notes=tuple(dict.fromkeys(notes)),
        )

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def seen_in(self, space: Space, convert: Callable[[Tree], Tree]) -> Self:
        """With all observations, the final ones too, converted to those of `space`."""
        finals = self.final_observations
        return self.replace(
            observations=convert(self.observations),
            final_observations=None if finals is None else convert(finals),
            observation_space=space,
        )

    def episode(self, index: int) -> Self:
        """One episode, as a dataset that shares this one's memory."""
        if not -self.episodes <= index < self.episodes:
            raise SeqrlError(f"There is no episode {index}. Choose 0 to {self.episodes - 1}.")
        index %= self.episodes
        one = slice(index, index + 1)
        return self._part(slice(self.starts[index], self.ends[index]), one, self.lengths[one])

    def select(self, episodes: Any) -> Self:
        """A copy of some episodes: by their numbers, a slice, or a flag for each."""
        if not isinstance(episodes, slice):
            episodes = np.atleast_1d(episodes)
        try:
            chosen = np.arange(self.episodes)[episodes] if np.size(episodes) else np.arange(0)
        except (IndexError, TypeError):
            chosen = np.array(0)
        if chosen.ndim != 1:
            raise SeqrlError(
                f"There are {self.episodes:,} episodes. Select them by whole numbers from 0 to "
                f"{self.episodes - 1}, by a slice, or by one flag for each episode."
            )
        if not len(chosen):
            raise SeqrlError("That selects no episode. A dataset needs at least one.")
        return self.stretches(self.starts[chosen], self.ends[chosen])

    def stretches(self, starts: np.ndarray, ends: np.ndarray) -> Self:
        """A copy of those ranges of rows, each within one episode, as episodes of their own."""
        episodes = self.episodes_of(starts)
        part = self._part(rows_of(starts, ends - starts), episodes, ends - starts)
        if (whole := ends == self.ends[episodes]).all():
            return part
        return part.replace(terminated=part.terminated & whole, final_observations=None)

    def _without(self, dropped: np.ndarray) -> Self:
        first = flags_at(self.starts, self.steps) | np.append(True, dropped[:-1])
        last = flags_at(self.ends - 1, self.steps) | np.append(dropped[1:], True)
        return self.stretches(np.flatnonzero(first & ~dropped), np.flatnonzero(last & ~dropped) + 1)

    def _part(self, rows: Any, episodes: Any, lengths: np.ndarray) -> Self:
        by_row = ("observations", "actions", "rewards", "legal_actions", "probabilities", "dither")
        return self.replace(
            **{name: mapped(lambda x: x[rows], getattr(self, name)) for name in by_row},
            terminated=self.terminated[episodes],
            final_observations=mapped(lambda x: x[episodes], self.final_observations),
            skills={name: flags[rows] for name, flags in self.skills.items()},
            ends=lengths.cumsum(),
        )

    @property
    def steps(self) -> int:
        return int(self.ends[-1])

    @property
    def episodes(self) -> int:
        return len(self.ends)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.ends - self.lengths

    @property
    def terminations(self) -> np.ndarray:
        """[N] True on the last row of each episode that the task ended."""
        return flags_at(self.ends[self.terminated] - 1, self.steps)

    @property
    def truncations(self) -> np.ndarray:
        """[N] True on the last row of every other episode."""
        return flags_at(self.ends[~self.terminated] - 1, self.steps)

    @cached_property
    def typical_length(self) -> int:
        """The length of the episode that the median step belongs to."""
        lengths = np.sort(self.lengths)
        return int(lengths[np.searchsorted(lengths.cumsum(), self.steps / 2, side="right")])

    @property
    def time_limited(self) -> bool:
        """Whether the clock, more than the task, ended the episodes."""
        return bool(2 * self.lengths[~self.terminated].sum() > self.steps)

    @property
    def time_limit(self) -> int:
        """The declared horizon, else the one that the episodes suggest."""
        return self.horizon or (
            self.typical_length if self.time_limited else int(self.lengths.max())
        )

    @cached_property
    def returns(self) -> np.ndarray | None:
        """[E] The total reward of each episode, as logged."""
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    @property
    def observation_arrays(self) -> list[np.ndarray]:
        """One array for each leaf of the observation space."""
        return self.observation_space.split(self.observations, "observations")

    @property
    def media_arrays(self) -> dict[str, np.ndarray]:
        pairs = zip(self.observation_space.leaves, self.observation_arrays, strict=True)
        arrays = (array for leaf, array in pairs if leaf.is_media)
        return dict(zip(self.observation_space.media, arrays, strict=True))

    @property
    def action_arrays(self) -> list[np.ndarray]:
        return self.action_space.split(self.actions, "actions")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that training reads."""
        facts = (self.observation_space, self.action_space, self.horizon, self.continuing)
        digest = hashlib.sha256(repr(facts).encode())
        arrays = (*self.observation_arrays, *self.action_arrays, self.rewards)
        marks = (self.ends, self.terminated, self.legal_actions, self.dither, *self.skills.values())
        for array in (*arrays, *marks):
            for _, chunk in chunks(array) if array is not None else ():
                digest.update(np.ascontiguousarray(chunk).data)
        return digest.hexdigest()

    def packed_observations(self, rows: np.ndarray) -> np.ndarray:
        """[n, O] Some rows' observations side by side, without media."""
        vectors = self.observation_space.vectors(self.observation_arrays)
        parts = [x[rows].reshape(len(rows), -1) for x in vectors]
        return np.hstack([np.zeros((len(rows), 0)), *parts])

    def packed_actions(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([x[rows].reshape(len(rows), -1) for x in self.action_arrays]).astype(float)

    def episodes_of(self, rows: Any) -> Any:
        return np.searchsorted(self.ends, rows, side="right")

    def some_rows(self, episodes: np.ndarray | None = None) -> np.ndarray:
        """Enough rows to fit a scale on, always the same. `episodes` [E] flags where from."""
        lengths = self.lengths if episodes is None else self.lengths * episodes
        ends = np.cumsum(lengths)
        places = np.arange(min(ends[-1], SAMPLE_ROWS))
        if ends[-1] > SAMPLE_ROWS:
            places = np.sort(np.random.default_rng(0).integers(ends[-1], size=SAMPLE_ROWS))
        return places + (self.ends - ends)[np.searchsorted(ends, places, side="right")]

    def some_transitions(self) -> np.ndarray:
        """Those of `some_rows` that have a next step."""
        rows = self.some_rows()
        return rows[rows + 1 < self.ends[self.episodes_of(rows)]]

    def locate(self, row: int) -> str:
        episode = self.episodes_of(row)
        return f"episode {episode}, step {row - self.starts[episode]} (row {row})"

    def __repr__(self) -> str:
        return f"Dataset({self.source!r}, {self.steps:,} steps, {self.episodes:,} episodes)"

    def _check_values(self) -> None:
        if self.action_space.media:
            raise SeqrlError("Actions cannot be images or text. Store them as floats.")
        for role, space, arrays in (
            ("observations", self.observation_space, self.observation_arrays),
            ("actions", self.action_space, self.action_arrays),
        ):
            for leaf, array in zip(space.leaves, arrays, strict=True):
                for first, chunk in chunks(array) if leaf.categorical else ():
                    if len(rows := np.flatnonzero(leaf.strays(chunk).any(1))):
                        raise SeqrlError(
                            f"{leaf.title(role)} is {array[first + rows[0]]} at "
                            f"{self.locate(first + rows[0])}, which is outside the declared space, "
                            f"{space}. Correct the data or the space."
                        )
        if self.probabilities is not None:
            valid = (self.probabilities >= 0) & (self.probabilities < LARGEST_VALUE)
            if not valid.all():
                raise SeqrlError(
                    f"probabilities is {self.probabilities[valid.argmin()]} at "
                    f"{self.locate(int(valid.argmin()))}. Give probabilities, not logarithms."
                )
        if self.dither is not None and all(self.action_space.categories):
            raise SeqrlError(
                "Dither is added to continuous actions, and these are all discrete. If they were "
                "drawn at random, name their --probability-column instead."
            )
        for _, array in () if self.final_observations is None else walk(self.final_observations):
            if len(array) != self.episodes:
                raise SeqrlError(
                    f"final_observations has {len(array)} rows for {self.episodes} episodes. "
                    "Give one for each episode."
                )
        if self.legal_actions is not None:
            check_legal(self.legal_actions, self.action_space, self.action_arrays, self.locate)
