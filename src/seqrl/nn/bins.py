"""Discretising each dimension of a vector on its own."""

import numpy as np
import torch
from torch import Tensor, nn


class Bins(nn.Module):
    """Up to `count` bins for each dimension. Bin j holds what lies between edges j − 1 and j."""

    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        self.edges = nn.Buffer(torch.full((size, count - 1), torch.inf))
        self.centres = nn.Buffer(torch.zeros(size, count))
        self.used = nn.Buffer(torch.zeros(size, count, dtype=torch.bool))

    def fit(self, dimension: int, values: np.ndarray, exact_zero: bool = False) -> None:
        """Bins of equal counts, that stand for the mean of their `values`.

        A value that repeats would give bins of no width, so there are then fewer bins. A few
        distinct values get one bin each, and with `exact_zero` so does 0.
        """
        count, values = self.centres.shape[1], np.append(values, [0] * exact_zero).astype("f4")
        distinct = np.unique(values)
        if len(distinct) <= count:
            return self.place(dimension, distinct)
        parts = count - 2 * exact_zero
        edges = np.quantile(values, np.arange(1, parts) / parts, method="lower")
        edges = np.unique([*edges, *(distinct[distinct <= 0][-2:] if exact_zero else [])])
        edges = edges[edges < distinct[-1]]
        bins = np.searchsorted(edges, values)
        return self.place(dimension, np.bincount(bins, values) / np.bincount(bins), edges)

    def place(self, dimension: int, centres: np.ndarray, edges: np.ndarray | None = None) -> None:
        """Without `edges`, a value goes to the nearest of the `centres`."""
        edges = centres[:-1] + np.diff(centres) / 2 if edges is None else edges
        self.edges[dimension, : len(edges)] = torch.from_numpy(edges)
        self.centres[dimension, : len(centres)] = torch.from_numpy(centres)
        self.used[dimension, : len(centres)] = True

    def forward(self, x: Tensor, dimensions: slice = slice(None)) -> Tensor:
        """The bin of each element of `x` [..., n], which holds those `dimensions`."""
        columns = x.flatten(0, -2).T.contiguous()
        return torch.searchsorted(self.edges[dimensions], columns).T.reshape(x.shape)
