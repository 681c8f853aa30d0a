# The public names. Type checkers read this file, and `__init__.py` imports from it on demand.

from .api import finetune as finetune
from .api import train as train
from .data.dataset import Dataset as Dataset
from .data.loading import load_dataset as load_dataset
from .data.saving import save_dataset as save_dataset
from .data.summary import inspect as inspect
from .errors import SeqrlError as SeqrlError
from .evaluation.collecting import collect as collect
from .evaluation.scoring import Evaluation as Evaluation
from .evaluation.scoring import evaluate as evaluate
from .evaluation.sweeping import Sweep as Sweep
from .evaluation.sweeping import sweep as sweep
from .grids.running import grid as grid
from .methods.autoregressive.trajectory_transformer import (
    TrajectoryTransformer as TrajectoryTransformer,
)
from .methods.conditioned.auto import Auto as Auto
from .methods.conditioned.bc import BC as BC
from .methods.conditioned.dt import DT as DT
from .methods.conditioned.gdt import GDT as GDT
from .methods.conditioned.generalist import Generalist as Generalist
from .methods.conditioned.goal import Goal as Goal
from .methods.conditioned.multi_game_dt import MultiGameDT as MultiGameDT
from .methods.conditioned.online_dt import OnlineDT as OnlineDT
from .methods.conditioned.slimdt import SlimDT as SlimDT
from .methods.conditioned.udrl import UDRL as UDRL
from .methods.contract import Method as Method
from .methods.contract import Model as Model
from .methods.contract import Phase as Phase
from .methods.diffusion.decision_diffuser import DecisionDiffuser as DecisionDiffuser
from .methods.diffusion.diffuser import Diffuser as Diffuser
from .ope.estimation import Estimate as Estimate
from .ope.estimation import Estimator as Estimator
from .ope.estimation import estimate as estimate
from .policy.actor import Actor as Actor
from .policy.actor import Plan as Plan
from .policy.batch import BatchActor as BatchActor
from .policy.policy import Policy as Policy
from .policy.policy import load_policy as load_policy
from .policy.transformers_import import import_transformers as import_transformers
from .reports.page import report as report
from .version import __version__ as __version__
