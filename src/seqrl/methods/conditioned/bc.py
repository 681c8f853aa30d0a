"""Behaviour cloning: the same model with no condition."""

from seqrl.methods.conditioned.method import Conditioned


class BC(Conditioned):
    """Imitates the data as a whole, good and bad alike. It needs no rewards."""

    name = "bc"
