"""How the states of a plan [n, H, S] are scaled for diffusion. They arrive standardised."""

import torch
from torch import Tensor, nn

QUANTILES = 256


class Standard(nn.Module):
    """They stay as they are. `now` [n, 1, S] is the state that a plan starts from."""

    def __init__(self, rows: int, size: int) -> None:
        super().__init__()

    def fit(self, states: Tensor) -> None:
        """On a sample of plans."""

    def forward(self, states: Tensor, now: Tensor) -> Tensor:
        return states

    def restore(self, scaled: Tensor, now: Tensor) -> Tensor:
        return scaled


class Relative(Standard):
    """Each later state is its change from the present, in deviations of that change.

    One step changes a state by far less than the data's spread. Scaled by that spread, the change
    would be lost in the noise of all but the cleanest levels.
    """

    def __init__(self, rows: int, size: int) -> None:
        super().__init__(rows, size)
        self.spread = nn.Buffer(torch.ones(rows, size))
        self.later = nn.Buffer((torch.arange(rows) > 0).float()[:, None], persistent=False)

    def fit(self, states: Tensor) -> None:
        changes = states[:, 1:] - states[:, :1]
        self.spread[1:] = changes.square().mean(0).sqrt().clamp(min=1e-3)

    def forward(self, states: Tensor, now: Tensor) -> Tensor:
        return (states - self.later * now) / self.spread

    def restore(self, scaled: Tensor, now: Tensor) -> Tensor:
        return scaled * self.spread + self.later * now


class Ranked(Standard):
    """Each element goes through its empirical distribution function, to between -1 and 1."""

    def __init__(self, rows: int, size: int) -> None:
        super().__init__(rows, size)
        self.knots = nn.Buffer(torch.linspace(-1, 1, QUANTILES + 1).repeat(size, 1))  # [S, Q + 1]

    def fit(self, states: Tensor) -> None:
        ordered = states[:, 0].sort(0).values
        self.knots.copy_(ordered[torch.linspace(0, len(ordered) - 1, QUANTILES + 1).long()].T)

    def forward(self, states: Tensor, now: Tensor) -> Tensor:
        x = states.flatten(0, 1).T.contiguous()  # [S, n × H]
        first, beyond = (torch.searchsorted(self.knots, x, right=side) for side in (False, True))
        below = (first - 1).clamp(0, QUANTILES - 1)
        low, high = self.knots.gather(1, below), self.knots.gather(1, below + 1)
        places = below + ((x - low) / (high - low + 1e-9)).clamp(0, 1)
        # A value that repeats, such as a category's, goes to the middle of its ranks.
        places = torch.where(beyond > first, (first + beyond - 1) / 2, places)
        return (2 * places / QUANTILES - 1).T.reshape(states.shape)

    def restore(self, scaled: Tensor, now: Tensor) -> Tensor:
        places = (scaled.flatten(0, 1).T.clamp(-1, 1) + 1) * (QUANTILES / 2)
        below = places.long().clamp(max=QUANTILES - 1)
        low, high = self.knots.gather(1, below), self.knots.gather(1, below + 1)
        return low.lerp(high, places - below).T.reshape(scaled.shape)


SCALINGS = {"standard": Standard, "relative": Relative, "rank": Ranked}
