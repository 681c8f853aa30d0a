"""A baseline b(s): the part of a step's return that its circumstances alone predict."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.data.sizes import MOST_TERMS

FEATURES = 128
FOLDS = 5
CONTROLLED = 0.05  # the share of an input's change that actions must explain
SETTLING = 3  # steps for an action to show in the observations that it controls
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)


class Baseline(nn.Module):
    """Ridge regression on the inputs and on fixed random ReLU features of them."""

    def __init__(self, size: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.directions = nn.Buffer(torch.randn(size, FEATURES, generator=generator) / size**0.5)
        self.thresholds = nn.Buffer(torch.randn(FEATURES, generator=generator))
        self.weights = nn.Buffer(torch.zeros(size + FEATURES, 1))
        self.considered = nn.Buffer(torch.ones(size))
        self.intercept = nn.Buffer(torch.zeros(1))

    def expand(self, x: Tensor) -> Tensor:
        x = x * self.considered
        return torch.cat([x, (x @ self.directions + self.thresholds).relu()], dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(x) @ self.weights + self.intercept

    def ignore_controlled(
        self, x: Tensor, actions: Tensor, later: Tensor, share: Tensor | float = CONTROLLED
    ) -> None:
        """Leave out inputs that `actions` move from `x` to any `later` [..., N, S].

        What `x` alone predicts is taken off both sides first, since actions follow `x` too.
        """
        known = F.pad(self.expand(x), (0, 1), value=1.0)
        changes = (later - x).movedim(-2, 0).flatten(1)
        both = unexplained(torch.cat([actions, changes], 1).double(), known.double())
        actions, changes = both.split([actions.shape[1], changes.shape[1]], dim=1)
        left, whole = (
            y.square().sum(0).view(-1, x.shape[1]) for y in (unexplained(changes, actions), changes)
        )
        self.considered.copy_((left >= (1 - share) * whole).all(0))

    def fit(self, x: Tensor, y: Tensor, groups: Tensor) -> float:
        """Fit y [N, 1], and return the share of its variance explained on held-out `groups` [N].

        Steps of one episode share their return, so the penalty is chosen on whole groups.
        """
        features = self.expand(x)
        terms = strongest(features)
        features, y = features[:, terms].double(), y.double()
        centre, mean = features.mean(0), y.mean(0)
        features, y = features - centre, y - mean
        folds = [(features[groups % FOLDS == i], y[groups % FOLDS == i]) for i in range(FOLDS)]
        grams, moments = [f.T @ f for f, _ in folds], [f.T @ t for f, t in folds]
        gram, moment = torch.stack(grams).sum(0), torch.stack(moments).sum(0)
        ridge = len(y) * torch.eye(len(gram), device=x.device)

        def held_out_error(penalty: float) -> float:
            error = 0.0
            for (f, t), g, m in zip(folds, grams, moments, strict=True):
                weights = torch.linalg.solve(gram - g + penalty * ridge, moment - m)
                error += float((f @ weights - t).square().sum())
            return error

        error, penalty = min((held_out_error(penalty), penalty) for penalty in PENALTIES)
        weights = torch.linalg.solve(gram + penalty * ridge, moment)
        self.weights.zero_()[terms] = weights.float()
        self.intercept.copy_(mean - centre @ weights)
        total = float(y.square().sum())
        return 1 - error / total if total else 0.0


def strongest(x: Tensor) -> Tensor:
    """The columns of `x` to regress on: all, or the largest. Those left out are rare categories
    before all else, and the random features still mix in every input."""
    return x.norm(dim=0).topk(min(MOST_TERMS, x.shape[1])).indices.sort().values


def unexplained(y: Tensor, x: Tensor) -> Tensor:
    x = x[:, strongest(x)]
    return y - x @ (torch.linalg.pinv(x.T @ x, rtol=1e-9, hermitian=True) @ (x.T @ y))
