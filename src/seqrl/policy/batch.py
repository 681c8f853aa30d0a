"""Acting for many episodes in lockstep: in a vector environment, a log or a learned model."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.policy.actor import OVERLAP, BaseActor
from seqrl.policy.commands import Commands, target_of
from seqrl.policy.request import Request
from seqrl.policy.trees import stack, unstack
from seqrl.policy.view import TaskView

AUTORESETS = ("next_step", "same_step", "disabled")  # the names of Gymnasium's AutoresetMode
PER_SLOT = ("target_return", "target_reward", "horizon")


class BatchActor(BaseActor):
    """A batch actor follows one episode in each slot. Get one from `Policy.actor(batch=N)`.

    Slot i acts as a single actor with the seed `seed + i` would.
    """

    def __init__(
        self,
        policy: TaskView,
        commands: Sequence[Commands],
        seed: int | None,
        autoreset: Any = None,
    ) -> None:
        mode = str(getattr(autoreset, "name", autoreset or "next_step")).lower()
        if mode not in AUTORESETS:
            raise SeqrlError(
                f"autoreset is {autoreset!r:.80}. Give envs.metadata['autoreset_mode'], or one of "
                f"{', '.join(AUTORESETS)}."
            )
        super().__init__(policy, commands, seed)
        self._shows_final_observation = mode == "next_step"
        self.target_returns = [target_of(own) for own in commands]
        """Each slot aims for this total, if it has a target."""

    def act(
        self,
        observations: Tree,
        rewards: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        *,
        applied_actions: Tree = None,
        legal: Any = None,
    ) -> Tree:
        """Return an action for each slot. A call that is refused takes no step in any of them.

        Every argument has a leading axis, so the first four are just what a vector environment's
        `step` returned. A slot whose episode terminated or was truncated starts a new one. The
        other arguments are as for `Actor.act`.
        """
        count, task = len(self._buffers), self._task
        ended = _flags(terminations, count, "terminations")
        ended |= _flags(truncations, count, "truncations")
        rows = zip(
            unstack(observations, count, "observations", task.observation_space),
            unstack(rewards, count, "rewards"),
            unstack(applied_actions, count, "applied_actions", task.action_space),
            unstack(legal, count, "legal", task.action_space),
            strict=True,
        )
        if self._acting:
            raise SeqrlError(OVERLAP)
        with self._lock:
            try:
                self._acting = True
                # A slot that has not acted was reset by hand, so its flags are the last episode's.
                ended &= [buffer.steps > 0 for buffer in self._buffers]
                # Under next-step autoreset, the action for a final observation is thrown away.
                idle = ended & self._shows_final_observation
                self._reset(ended & ~idle)
                self._observe([(i, row) for i, row in enumerate(rows) if not idle[i]])
                actions = self._step(~idle)
                self._reset(idle)
            finally:
                self._acting = False
        return stack(map(task.action_space.unpack, actions), task.action_space)

    def act_packed(self, **values: np.ndarray | None) -> np.ndarray:
        """Return packed actions [B, A] for inputs that need no checking, as a log's or a learned
        model's. Values that the policy has no input for are ignored."""
        for name, value in values.items():
            if name in self._runtime.inputs and value is not None:
                self._runtime.inputs[name][:] = value
        for buffer in self._buffers:
            buffer.update_goal(None)
        return self._step(np.ones(len(self._buffers), bool))

    def value(self, observations: Tree, actions: Tree = None) -> np.ndarray:
        """Return [B] the critic's value for each slot, as `Actor.value` does."""
        from seqrl.policy.values import critic_values

        count, task = len(self._buffers), self._task
        rows = unstack(observations, count, "observations", task.observation_space)
        taken = None if actions is None else unstack(actions, count, "actions", task.action_space)
        return critic_values(self._policy, rows, taken)

    def set_goal(self, goal: Tree, slots: Any = None) -> None:
        """Aim some slots, or else all, for another goal. `slots` are indices or a mask."""
        with self._lock:
            for i in self._indices(slots):
                self._buffers[i].set_goal(goal)

    def reset(self, slots: Any = None) -> None:
        """Start a new episode in some slots, or else in all. `slots` are indices or a mask."""
        with self._lock:
            self._reset(slots)

    def _reset(self, slots: Any) -> None:
        for i in self._indices(slots):
            self._buffers[i].reset(self._rngs[i])

    def _indices(self, slots: Any) -> np.ndarray:
        every = np.arange(len(self._buffers))
        try:
            return every if slots is None else np.ravel(every[list(np.ravel(slots))])
        except (IndexError, ValueError):
            raise SeqrlError(
                f"slots is {slots!r:.80}. Give indices below {len(every)}, or {len(every)} flags."
            ) from None

    def _observe(self, rows: Sequence[tuple[int, tuple[Any, ...]]]) -> None:
        # The next call overwrites every other input that a refused one has left behind.
        previous = self._runtime.inputs.get("previous_action", np.zeros(0))
        before = previous.copy()
        for i, row in rows:
            try:
                self._buffers[i].observe(*row)
            except SeqrlError as error:
                previous[:] = before
                raise SeqrlError(f"In slot {i}: {error}") from None

    def _step(self, active: np.ndarray) -> np.ndarray:
        for i in np.flatnonzero(active):
            self._buffers[i].draw_noise()
        actions = self._runtime.step().copy()
        for buffer in self._buffers:
            buffer.advance(actions)
        return actions


def slot_commands(policy: TaskView, request: Mapping[str, Any], batch: int) -> list[Commands]:
    """Return each slot's commands, from a request whose numbers may be given slot by slot."""
    if not isinstance(batch, Integral) or batch < 1:
        raise SeqrlError(f"batch is {batch!r:.80}. Give the number of environments, 1 or more.")
    own = {x: unstack(request[x], batch, x) for x in PER_SLOT if np.ndim(request.get(x, 0))}
    if not own:
        return [policy.commands(Request(**request))] * batch
    slots = ({name: x[i] for name, x in own.items()} for i in range(batch))
    return [policy.commands(Request.merged(request, fields)) for fields in slots]


def _flags(flags: Any, count: int, role: str) -> np.ndarray:
    array = np.zeros(count) if flags is None else np.array(unstack(flags, count, role))
    if array.ndim != 1 or not np.isin(array, (0, 1)).all():
        raise SeqrlError(f"{role} is {flags!r:.80}. Give one flag, true or false, for each slot.")
    return array.astype(bool)
