"""Text as rows of UTF-8 bytes, which need no vocabulary and so fit any dataset's words."""

import numpy as np

from seqrl.errors import SeqrlError

LONGEST_TEXT = 1024  # bytes
SPARE = 8  # room for a later text that is a little longer than any in the data


def as_bytes(texts: np.ndarray, length: int, title: str) -> np.ndarray:
    """[N, length] From strings [N], padded with zeros. A `length` of 0 fits the longest."""
    if texts.ndim != 1:
        raise SeqrlError(f"{title} is text with shape {texts.shape}. Give one string a step.")
    encoded = np.strings.encode(texts, "utf-8", "replace") if texts.dtype.kind == "U" else texts
    longest = int(np.strings.str_len(encoded).max())
    if longest > (length or LONGEST_TEXT):
        raise SeqrlError(
            f"{title} has a text of {longest:,} bytes, and there is room for "
            f"{length or LONGEST_TEXT:,}. Shorten it."
        )
    length = length or -(-(longest + SPARE) // 16) * 16
    return encoded.astype(f"S{length}").view(np.uint8).reshape(len(texts), length)


def as_strings(rows: np.ndarray) -> np.ndarray:
    """[N] The inverse of `as_bytes`."""
    joined = np.ascontiguousarray(rows).view(f"S{rows.shape[1]}")[:, 0]
    return np.strings.decode(joined, "utf-8", "replace")
