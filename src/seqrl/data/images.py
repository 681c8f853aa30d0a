"""Which logged arrays are images, and the range of their pixels.

An image's elements share one scale and one set of filters. That would drown a matrix of features
in different units, so an array that is not uint8 must show that it is one.
"""

import numpy as np

from seqrl.data.leaves import BYTE_LEVELS, LEVELS_APART, Leaf, fits_an_image, overexposed
from seqrl.data.spaces import Space

SAMPLE_FRAMES, SAMPLE_VALUES = 512, 2**22
PALETTE = 256  # distinct values, as in whatever was made from bytes
CHANNELS = (1, 3, 4)
STANDARD = 3.0  # how far standardised or noisy pixels go below zero
LARGE = 32  # pixels a side; a smaller array is learned well enough as features
PEAKS = 0.99  # the share of frames that the range must hold, so that a hot pixel does not set it


def as_image(leaf: Leaf, frames: np.ndarray) -> Leaf:
    """An observation's `leaf` as an image, if its `frames` [N, ...] are pictures."""
    if leaf.kind not in ("box", "multi_binary") or leaf.names or not fits_an_image(leaf.shape):
        return leaf
    if not _pictures(_sample(frames)):
        return leaf
    return Leaf(kind="image", shape=leaf.shape, dtype=leaf.dtype, path=leaf.path)


def with_levels(space: Space, arrays: list[np.ndarray]) -> Space:
    """`space` with the range of each image that has none yet."""
    leaves = (
        leaf.replace(levels=levels_of(x)) if leaf.kind == "image" and not leaf.levels else leaf
        for leaf, x in zip(space.leaves, arrays, strict=True)
    )
    return Space(leaves=tuple(leaves))


def levels_of(frames: np.ndarray) -> tuple[float, float]:
    """The values that count as black and as white."""
    axes = tuple(range(1, frames.ndim))
    lows, highs = frames.min(axes).astype(float), frames.max(axes).astype(float)
    drawn = lows < highs if (lows < highs).any() else slice(None)
    black = float(np.quantile(lows[drawn], 1 - PEAKS, method="lower"))
    white = float(np.quantile(highs[drawn], PEAKS, method="higher"))
    for row in np.flatnonzero(highs > white):
        if overexposed(frames[row], black, white):  # a rare frame, but a real one
            white = float(highs[row])
    if black >= 0 and BYTE_LEVELS[1] / 2 < white <= BYTE_LEVELS[1]:
        return BYTE_LEVELS
    return black, white if white > black else black + 1


def check_levels(leaf: Leaf, frames: np.ndarray) -> None:
    """Refuse logged `frames` on another scale than the one that a policy's `leaf` learned."""
    leaf.read(frames[0], "observations")
    if leaf.levels == BYTE_LEVELS and frames.dtype == np.uint8:
        return  # the range of a policy's bytes may never have been measured
    black, white = levels_of(frames)
    ratio = (white - black) / (leaf.levels[1] - leaf.levels[0])
    if not 1 / LEVELS_APART <= ratio <= LEVELS_APART and frames.any():
        raise leaf.other_levels("observations", black, white)


def _pictures(sample: np.ndarray) -> bool:
    shape = sample.shape[1:]
    sides = np.argsort(shape, kind="stable")[-2:] + 1  # the axes of the height and the width
    low, high = levels_of(sample)
    sample = sample.clip(low, high)
    like_pixels = len(np.unique(sample)) <= min(PALETTE, sample.size // 8)
    if not like_pixels:
        coloured = len(shape) == 3 and min(shape[0], shape[-1]) in CHANNELS
        in_range = low > -STANDARD and high < BYTE_LEVELS[1] + STANDARD
        like_pixels = in_range and (coloured or all(_smooth(sample, x) for x in sides))
    large = sorted(shape)[-2] >= LARGE
    return like_pixels and (large or all(_one_scale(sample, x) for x in sides))


def _smooth(sample: np.ndarray, axis: int) -> bool:
    """Whether neighbours along `axis` change together: a correlation above a half."""
    changes = sample - sample.mean(0)
    changes /= changes.std(0) + 1e-30
    return bool(np.square(np.diff(changes, axis=axis)).mean() < np.square(changes).mean())


def _one_scale(sample: np.ndarray, axis: int) -> bool:
    """Whether each line across `axis` that changes at all would be seen on the scale of all."""
    spans = np.moveaxis(np.ptp(sample, axis=0), axis - 1, 0).reshape(sample.shape[axis], -1).max(1)
    return bool((LEVELS_APART * spans[spans > 0] >= np.ptp(sample)).all())


def _sample(frames: np.ndarray) -> np.ndarray:
    count = min(len(frames), SAMPLE_FRAMES, max(8, SAMPLE_VALUES // frames[0].size))
    rows = np.sort(np.random.default_rng(0).choice(len(frames), count, replace=False))
    return np.nan_to_num(frames[rows].astype(np.float32), posinf=0, neginf=0)
