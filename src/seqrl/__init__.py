"""Offline reinforcement learning as sequence modelling: logged episodes in, a policy out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqrl.errors import SeqrlError
from seqrl.version import __version__

if TYPE_CHECKING:
    from seqrl.api import train
    from seqrl.data.dataset import Dataset
    from seqrl.data.loading import load_dataset
    from seqrl.data.saving import save_dataset
    from seqrl.data.summary import inspect
    from seqrl.evaluation.collecting import collect
    from seqrl.evaluation.scoring import Evaluation, evaluate
    from seqrl.methods.bc import BC
    from seqrl.methods.dt import DT
    from seqrl.methods.slimdt import SlimDT
    from seqrl.policy.actor import Actor
    from seqrl.policy.policy import Policy, load_policy
    from seqrl.policy.transformers_import import import_transformers

# Imported on first use, so that help, inspecting data and acting never wait for torch.
_MODULES = {
    "Actor": "policy.actor",
    "BC": "methods.bc",
    "DT": "methods.dt",
    "Dataset": "data.dataset",
    "Evaluation": "evaluation.scoring",
    "Policy": "policy.policy",
    "SlimDT": "methods.slimdt",
    "collect": "evaluation.collecting",
    "evaluate": "evaluation.scoring",
    "import_transformers": "policy.transformers_import",
    "inspect": "data.summary",
    "load_dataset": "data.loading",
    "load_policy": "policy.policy",
    "save_dataset": "data.saving",
    "train": "api",
}

__all__ = [
    "BC",
    "DT",
    "Actor",
    "Dataset",
    "Evaluation",
    "Policy",
    "SeqrlError",
    "SlimDT",
    "__version__",
    "collect",
    "evaluate",
    "import_transformers",
    "inspect",
    "load_dataset",
    "load_policy",
    "save_dataset",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'seqrl' has no attribute '{name}'")
    return getattr(import_module(f"seqrl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
