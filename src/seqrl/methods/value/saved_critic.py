"""How a critic policy of format 1 or 2 acts: a network beside it shifts its actions.

Nothing trains one. Its weights hold, for each state, what was usually done and which way is up.
"""

import torch
from torch import Tensor, nn

from seqrl.methods.value.critic import LARGEST_TILT, joined, tilted
from seqrl.methods.value.state_values import Values
from seqrl.nn.encoders import VectorEncoder
from seqrl.nn.heads.regression import Prediction
from seqrl.nn.mlp import Mlp

LEEWAY, SMALLEST_SPREAD = 2.0, 0.05  # how far from the usual action a policy may be, in spreads
SETTLING = 100  # updates before the critic is listened to


class SavedCritic(Values):
    def __init__(self, state_size: int, encode: VectorEncoder, discount: float) -> None:
        super().__init__(state_size, discount)
        self.encode = encode
        self.twins = nn.ModuleList(Mlp(state_size + encode.size, 1) for _ in range(2))
        self.actor = Mlp(state_size, encode.continuous_size + 2 * encode.size)
        for name in ("resolution", "steepness", "updates"):
            self.register_buffer(name, torch.zeros(()))

    def estimate(self, states: Tensor, actions: Tensor | None) -> Tensor:
        if actions is None:
            return self.in_reward_units(self.value(states)[:, 0])
        inputs = joined(states, self.encode(actions))
        return self.in_reward_units(torch.cat([twin(inputs) for twin in self.twins], 1).amin(1))

    def shifted(self, prediction: Prediction, states: Tensor, pulls: Tensor) -> Prediction:
        """It is brought near the usual action, and then moved by `pulls` [n, 1] times the shift."""
        outputs, size = self.actor(states), self.encode.continuous_size
        means, spreads, shift = (outputs[:, i * size : (i + 1) * size] for i in range(3))
        active = (pulls > 0) & (self.get_buffer("updates") > SETTLING)
        room, excess = LEEWAY * spreads.clamp(min=SMALLEST_SPREAD), prediction.means - means.tanh()
        shift = torch.minimum(torch.maximum(excess, -room), room) - excess + pulls * shift
        if not self.encode.counts:
            return prediction._replace(shift=active * shift)
        usual, tilts = outputs[:, 3 * size :].chunk(2, dim=-1)
        each = map(self.encode.choices, (usual, LARGEST_TILT * tilts))
        choices = zip(prediction.logits, *each, strict=True)
        logits = [torch.where(active, tilted(own, x, y, pulls), own) for own, x, y in choices]
        return prediction._replace(logits=logits, shift=active * shift)
