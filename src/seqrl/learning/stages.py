"""Whether a run trains in stages, and how they share its budget."""

from typing import NamedTuple

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import FOLDS, pieces
from seqrl.errors import SeqrlError
from seqrl.learning.job import Job
from seqrl.methods.conditioned.method import Conditioned, ReturnConditioned
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.contract import Method
from seqrl.methods.world.logbook import FEWEST_EPISODES, obstacle, too_short, without_variety
from seqrl.training import processes

FEWEST_UPDATES, FEWEST_SECONDS = 2000, 20  # with less, imitation needs all of it


class Share(NamedTuple):
    """Of either kind of budget, since an update of one stage takes far longer than another's."""

    seconds: float
    steps: float

    def of(self, job: Job) -> float:
        return self.seconds if job.seconds else self.steps


JUDGING = Share(0.11, 0.2)
# The other stages divide what is left in these proportions.
WITH_A_MODEL = {
    "imitation": Share(20, 42),
    "coach": Share(15, 28),
    "model": Share(45, 12),
    "log": Share(14, 18),
    "choice": Share(6, 0),
}
WITHOUT_A_MODEL = {"imitation": Share(53, 62), "log": Share(46, 38), "choice": Share(1, 0)}
IMITATION = {"imitation": Share(1, 1)}


class Route(NamedTuple):
    staged: bool
    excuse: str | None = None
    """Why a run that was left to choose only imitates."""


def extra_updates(data: Dataset) -> int:
    """The default budget has these, beyond that of imitation alone."""
    return max(1500, round(10 * data.steps**0.5))


def route_of(asked: Method, datasets: list[Dataset], job: Job) -> Route:
    """Outside stages, a critic that is asked for learns beside the policy, from logged steps."""
    if not isinstance(asked, ReturnConditioned) or not asked.may_improve:
        return Route(False)
    own_head = type(asked).build_head is not Conditioned.build_head  # it may have no mean to pull
    if asked.critic_source == "log" if asked.critic else own_head:
        return Route(False)
    (data, *others), through_model = datasets, asked.critic_source == "model"
    if others or processes.count() > 1:
        if through_model:
            raise SeqrlError("To improve through a model, train on one dataset in one process.")
        excuse: str | None = "To choose an improvement, it needs one dataset and one process."
    else:
        asked.check_critic()
        asked.check_rewards(data)
        if through_model and (reason := obstacle(data)):
            raise SeqrlError(f"The policy cannot be improved through a model. {reason}")
        if asked.critic and through_model:
            return Route(True)
        excuse = _too_little(job, asked) or too_short(data)
        excuse = excuse or (None if asked.critic else without_variety(data))
    return Route(not excuse, None if asked.critic else excuse)


def _too_little(job: Job, asked: Method) -> str | None:
    steps = job.steps or asked.updates or FEWEST_UPDATES
    if job.seconds < FEWEST_SECONDS if job.seconds else steps < FEWEST_UPDATES:
        return f"Trying more takes {FEWEST_UPDATES:,} updates or {FEWEST_SECONDS} seconds."
    return None


def why_no_critic_alone(model: ConditionedModel, data: Dataset) -> str | None:
    if model.recurrent:  # a pull learns from windows, and only a judge would try it on more
        return "Nothing else can check a pull on a recurrent policy."
    if len(pieces(data)[0]) < FOLDS * FEWEST_EPISODES:
        return f"It takes {FOLDS * FEWEST_EPISODES} episodes to check a critic without one."
    return None
