"""Small tables whose observation is the row's true place, so that any disorder shows."""

import numpy as np
import pandas as pd

NAN = np.nan


def frame(**columns):
    count = len(next(iter(columns.values())))
    return pd.DataFrame({"obs": np.arange(count, dtype=float), "action": 0.5, **columns})


def rows(data):
    """The row numbers of each episode."""
    return [x.tolist() for x in np.split(data.observations[:, 0], data.ends[:-1])]


def runs(*lengths):
    """What `rows` gives for episodes of those lengths, in order."""
    return [x.tolist() for x in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])]
