"""A trained policy: storing it, acting with it and exporting it. Acting does not import torch."""
