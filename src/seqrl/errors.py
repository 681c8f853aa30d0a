"""The one error that a user's mistake raises."""


class SeqrlError(ValueError):
    """A problem that the user can fix. The message names the cause and the remedy."""


def missing_extra(need: str, extra: str) -> SeqrlError:
    return SeqrlError(
        f"{need} needs the '{extra}' extra. In seqrl's folder, run: pip install '.[{extra}]'"
    )
