"""Offline reinforcement learning as sequence modelling: logged episodes in, a policy out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqrl.errors import SeqrlError
from seqrl.version import __version__

if TYPE_CHECKING:
    from seqrl.api import finetune, train
    from seqrl.data.dataset import Dataset
    from seqrl.data.loading import load_dataset
    from seqrl.data.saving import save_dataset
    from seqrl.data.summary import inspect
    from seqrl.evaluation.collecting import collect
    from seqrl.evaluation.scoring import Evaluation, evaluate
    from seqrl.evaluation.sweeping import Sweep, sweep
    from seqrl.grids.running import grid
    from seqrl.methods.autoregressive.trajectory_transformer import TrajectoryTransformer
    from seqrl.methods.conditioned.auto import Auto
    from seqrl.methods.conditioned.bc import BC
    from seqrl.methods.conditioned.dt import DT
    from seqrl.methods.conditioned.gdt import GDT
    from seqrl.methods.conditioned.generalist import Generalist
    from seqrl.methods.conditioned.goal import Goal
    from seqrl.methods.conditioned.multi_game_dt import MultiGameDT
    from seqrl.methods.conditioned.online_dt import OnlineDT
    from seqrl.methods.conditioned.slimdt import SlimDT
    from seqrl.methods.conditioned.udrl import UDRL
    from seqrl.methods.diffusion.decision_diffuser import DecisionDiffuser
    from seqrl.methods.diffusion.diffuser import Diffuser
    from seqrl.ope.estimation import Estimate, Estimator, estimate
    from seqrl.policy.actor import Actor, Plan
    from seqrl.policy.policy import Policy, load_policy
    from seqrl.policy.transformers_import import import_transformers
    from seqrl.reports.page import report

# Imported on first use, so that help, inspecting data and acting never wait for torch.
_MODULES = {
    "Actor": "policy.actor",
    "Auto": "methods.conditioned.auto",
    "BC": "methods.conditioned.bc",
    "DT": "methods.conditioned.dt",
    "Dataset": "data.dataset",
    "DecisionDiffuser": "methods.diffusion.decision_diffuser",
    "Diffuser": "methods.diffusion.diffuser",
    "Estimate": "ope.estimation",
    "Estimator": "ope.estimation",
    "Evaluation": "evaluation.scoring",
    "GDT": "methods.conditioned.gdt",
    "Generalist": "methods.conditioned.generalist",
    "Goal": "methods.conditioned.goal",
    "MultiGameDT": "methods.conditioned.multi_game_dt",
    "OnlineDT": "methods.conditioned.online_dt",
    "Plan": "policy.actor",
    "Policy": "policy.policy",
    "SlimDT": "methods.conditioned.slimdt",
    "Sweep": "evaluation.sweeping",
    "TrajectoryTransformer": "methods.autoregressive.trajectory_transformer",
    "UDRL": "methods.conditioned.udrl",
    "collect": "evaluation.collecting",
    "estimate": "ope.estimation",
    "evaluate": "evaluation.scoring",
    "finetune": "api",
    "grid": "grids.running",
    "import_transformers": "policy.transformers_import",
    "inspect": "data.summary",
    "load_dataset": "data.loading",
    "load_policy": "policy.policy",
    "report": "reports.page",
    "save_dataset": "data.saving",
    "sweep": "evaluation.sweeping",
    "train": "api",
}

__all__ = [
    "BC",
    "DT",
    "GDT",
    "UDRL",
    "Actor",
    "Auto",
    "Dataset",
    "DecisionDiffuser",
    "Diffuser",
    "Estimate",
    "Estimator",
    "Evaluation",
    "Generalist",
    "Goal",
    "MultiGameDT",
    "OnlineDT",
    "Plan",
    "Policy",
    "SeqrlError",
    "SlimDT",
    "Sweep",
    "TrajectoryTransformer",
    "__version__",
    "collect",
    "estimate",
    "evaluate",
    "finetune",
    "grid",
    "import_transformers",
    "inspect",
    "load_dataset",
    "load_policy",
    "report",
    "save_dataset",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'seqrl' has no attribute '{name}'")
    return getattr(import_module(f"seqrl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
