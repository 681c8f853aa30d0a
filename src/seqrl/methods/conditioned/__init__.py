"""SlimDT and its kin: one sequence model, in `model.py`, that is told what to achieve."""
