"""Offline reinforcement learning as sequence modelling: logged episodes in, a policy out."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that help and acting never wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
