"""One file for each dataset format, recognised by content."""

from pathlib import Path

from seqrl.data.dataset import Dataset
from seqrl.data.formats import d3rlpy, d4rl, lerobot, minari, npz, pickled, robomimic
from seqrl.data.formats.source import Source
from seqrl.data.options import LogOptions
from seqrl.errors import SeqrlError

# Each module has `recognises(source)` and `read(source)`. The first to recognise a source reads it.
FORMATS = {
    "Minari": minari,
    "LeRobot": lerobot,
    "robomimic and Isaac Lab": robomimic,
    "d3rlpy": d3rlpy,
    "D4RL": d4rl,
    "NumPy .npz": npz,
    "pickled episodes": pickled,
}


def read_known_format(path: Path, options: LogOptions) -> Dataset | None:
    """The dataset at `path`, or None if it is in none of the formats."""
    try:
        with Source(path, options) as source:
            for module in FORMATS.values():
                if module.recognises(source):
                    data: Dataset = module.read(source)
                    data = data.replace(notes=(*source.notes, *data.notes))
                    unnamed = data.source == Dataset.source
                    return data.replace(source=path.absolute().name) if unnamed else data
    except SeqrlError as error:
        raise SeqrlError(f"Cannot load {path}. {error}") from None
    except PermissionError:
        raise SeqrlError(f"Cannot load {path}: permission denied. Make it readable.") from None
    except MemoryError:
        raise SeqrlError(
            f"Cannot load {path}: it needs more memory than there is. Check that it is not "
            "damaged, or split it into smaller files."
        ) from None
    except Exception as error:  # parsers meet damage with errors of every type
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise SeqrlError(
            f"Cannot load {path}: it is damaged or incomplete ({cause or type(error).__name__:.200}"
            "). Copy, download or export it again."
        ) from error
    return None
