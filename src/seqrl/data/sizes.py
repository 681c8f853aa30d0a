"""How many rows to work on at once, so that wide steps take no more memory than narrow ones."""

from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Space
from seqrl.data.storage import free_memory
from seqrl.errors import SeqrlError

SAMPLE_NUMBERS = 2**24  # in the rows that a scale or a regression is fitted on
BATCH_NUMBERS = 2**26  # in the steps of one update
BYTES_A_NUMBER = 8  # the least that an update holds: an input, and what is made of it
MOST_TERMS = 1024  # in a regression, whose cost is cubic in them
MOST_FEATURES = 100_000  # each takes a row of weights, and the optimiser's state for it
BYTE_FEATURES = 64  # what the text encoder makes of each byte


def feature_count(space: Space) -> int:
    """One for each quantity and one for each category."""
    return sum(count or 1 for count in space.categories)


def step_numbers(seen: Space, chosen: Space, frames: int = 1) -> int:
    """The numbers that a model makes of one step."""
    media = (x.size * (BYTE_FEATURES if x.kind == "text" else frames) for x in seen.media.values())
    return feature_count(seen) + feature_count(chosen) + sum(media)


def thinned(rows: Any, width: int) -> Any:
    """Evenly spread `rows`: all of them, unless at `width` numbers each they are too many."""
    return rows[:: max(1, -(-len(rows) * width // SAMPLE_NUMBERS))]


def within_a_sample(count: int, width: int) -> int:
    """`count` rows of `width` numbers, or as many as there is room for."""
    return max(1, min(count, SAMPLE_NUMBERS // width))


def within_a_batch(count: int, numbers: int) -> int:
    """`count` items of that many `numbers`, or as many as an update has room for."""
    return max(1, min(count, BATCH_NUMBERS // numbers))


def check_batch(count: int, numbers: int) -> None:
    """Refuse a batch of `count` items, each of that many `numbers`, that the host cannot hold."""
    needed = count * numbers * BYTES_A_NUMBER
    if count * numbers > BATCH_NUMBERS and needed > (free := free_memory()):
        fewer = f"Lower batch_size to {within_a_batch(count, numbers):,}, or make" * (count > 1)
        raise SeqrlError(
            f"An update needs {needed / 1e9:,.1f} GB for a batch of {count:,}, and "
            f"{free / 1e9:,.1f} GB is free. {fewer or 'Make'} the images or the context smaller."
        )


def check_features(data: Dataset) -> None:
    for role, space in (("observation", data.observation_space), ("action", data.action_space)):
        if (count := feature_count(space)) > MOST_FEATURES:
            most, name = max(zip(space.categories, space.names(role), strict=True))
            widest = f" {name} alone has {most:,} categories." if most else ""
            raise SeqrlError(
                f"The {role} has {count:,} quantities and categories in all, and the limit is "
                f"{MOST_FEATURES:,}.{widest} Leave out columns such as ids, or store quantities "
                "as floats and pictures as uint8."
            )
