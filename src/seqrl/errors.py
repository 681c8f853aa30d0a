"""The one error that a user's mistake raises."""

from seqrl.version import __version__


class SeqrlError(ValueError):
    """A problem that the user can fix. The message names the cause and the remedy."""


def missing_extra(need: str, extra: str) -> SeqrlError:
    return SeqrlError(
        f"{need} needs the '{extra}' extra. In seqrl's folder, run: pip install '.[{extra}]'"
    )


def newer_format(what: object, found: object, known: int) -> SeqrlError:
    return SeqrlError(
        f"{what} has format version {found}, and seqrl {__version__} reads version {known}. "
        "Upgrade seqrl."
    )
