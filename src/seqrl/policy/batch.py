"""Acting for many episodes in lockstep."""

import numpy as np

from seqrl.policy.actor import BaseActor


class BatchActor(BaseActor):
    """It acts for one episode in each slot, with that slot's own commands."""

    def act_packed(self, **values: np.ndarray | None) -> np.ndarray:
        """Return packed actions [B, A] for inputs that need no checking, as a log's or a learned
        model's. Values that the policy has no input for are ignored."""
        for name, value in values.items():
            if name in self._runtime.inputs and value is not None:
                self._runtime.inputs[name][:] = value
        for buffer in self._buffers:
            buffer.update_goal(None)
            buffer.draw_noise()
        actions = self._runtime.step().copy()
        for buffer in self._buffers:
            buffer.advance(actions)
        return actions
