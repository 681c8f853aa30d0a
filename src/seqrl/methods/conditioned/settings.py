"""The groups of settings that the conditioned methods are composed of."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.methods import recipe
from seqrl.methods.settings import Needs, Rules, may_have
from seqrl.methods.skill import returns_are_luck
from seqrl.nn.heads import HEADS
from seqrl.records import NonNegative, Positive, Record, Share

Injector = Literal["adaln", "concat", "product", "q-kv", "k-qv", "kv-q", "qv-k", "hybrid", "token"]
Placement = Literal["before", "after", "both"]
HeadName = Literal[*HEADS]  # type: ignore[valid-type]

FAVOUR = 5.0
ENTROPY_FLOOR = -1.0  # a deviation of 0.09, where an action's bounds are ±1
PAPER_RETURN: dict[str, Any] = {
    "return_encoding": "total",
    "saturate": False,
    "return_noise": 0.0,
    "baseline": False,
    "favour": 0.0,
    "luck": False,
}


class Sequencing(Record):
    context: PositiveInt | None = None
    """The context length is the steps in a training window. Full attention sees them all;
    convolution and local attention see layers × (span − 1) earlier ones, so raise span too."""
    span: Annotated[int, Field(ge=2)] = 2
    """The kernel size is the steps that one layer of local attention or convolution sees."""
    norm_eps: Positive = 1e-5
    """The layer norm's epsilon applies throughout the backbone."""
    action_tokens: bool = False
    """Action tokens show the model its earlier actions."""
    timestep_embedding: bool | None = None
    """A timestep embedding shows the model how far into the episode it is."""
    frames: PositiveInt = 2
    """Frame stacking shows the image encoder this many consecutive images at once."""
    noise_by_column: bool | None = None
    """No column gets more input noise than it moves in a step, which would blur fine control. This
    is the default, unless input_noise is given."""
    head: HeadName = "tanh"
    """The action head fits continuous actions. linear and tanh use the squared error, gaussian the
    likelihood, and squashed the likelihood of the tanh of a Gaussian."""


class Injection(Record):
    injector: Injector = "adaln"
    """The injector merges the condition into the state. Cross-attention is named by the condition's
    roles and then the state's. hybrid moves from adaln to k-qv as rewards get abrupt. token gives
    the condition its own token, as DT does."""
    placement: Placement = "after"
    """The placement puts the injector before the backbone, after it, or in both places."""
    projection: NonNegativeInt = 64
    """The projection width is what concat maps the condition to first. 0 joins it raw."""
    causal: bool = True
    """A causal mask hides later steps of the window from cross-attention in training too."""
    residual: bool = True
    """A residual connection adds cross-attention's output to the state, instead of replacing it."""

    @property
    def attends(self) -> bool:
        return self.injector not in ("adaln", "concat", "product", "token")

    def from_data(self, data: Dataset) -> Rules:
        if self.injector == "hybrid" and data.rewards is None:
            raise SeqrlError("The hybrid injector reads rewards, and this data has none.")
        return {}


class Returns(Record):
    return_encoding: Literal["rate", "total"] | None = None
    """The return-to-go is shown as a total, or as a rate: divided by the steps that are left."""
    saturate: bool = True
    """Saturation compresses returns beyond the data's range, so a wild target does no harm."""
    return_noise: NonNegative | None = None
    """Return noise is added to the return in training, on a scale where the data's range is 4."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The discount factor is γ in R = r + γ R'. Targets stay undiscounted totals."""
    baseline: bool | None = None
    """A baseline takes off the part of the return that the observation predicts, as of weather."""
    luck: bool | None = None
    """If returns are luck, a policy without a target aims for the usual one instead of the best."""
    favour: Annotated[float, Field(ge=0, le=50)] | None = None
    """The inverse temperature of sampling prefers the better data. 0 draws all alike. The default
    is 5, or 0 if returns are luck."""
    lookahead: PositiveInt = 50
    """The reward horizon is the steps over which a task that never ends averages its rewards."""
    target_return: FiniteFloat | None = None
    """The target return is the policy's default, instead of the best return in the data."""

    def from_data(self, data: Dataset) -> Rules:
        if data.continuing and (self.target_return is not None or self.discount < 1):
            raise SeqrlError(
                "A task that never ends has no total return. Leave out target_return and "
                "discount; lookahead sets how far ahead rewards count."
            )
        luck = cache(
            lambda: returns_are_luck(data, self.lookahead) if self.luck is None else self.luck
        )
        return {
            "luck": luck,
            "favour": lambda: 0.0 if luck() else FAVOUR,
            "return_noise": lambda: recipe.return_noise(data),
            "return_encoding": lambda: "total" if recipe.rewards_come_late(data) else "rate",
            "baseline": lambda: data.continuing or recipe.baseline_share(data) > 0.25,
        }

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "lookahead", "a task that never ends", may_have(datasets, lambda x: x.continuing)
        yield "return_encoding", "episodes", may_have(datasets, lambda x: not x.continuing)


class Improvement(Record):
    critic: bool | None = None
    """With a critic the policy improves on the logged actions when it is given no target. By
    default slimdt does so where the evidence supports it."""
    critic_source: Literal["log", "model"] | None = None
    """The improvement is learned from logged steps, or through a model of the task. By default
    the evidence decides."""
    critic_pull: NonNegative = 1.0
    """The pull is 0 to imitate and 1 for the whole improvement. It can change after training."""
    critic_discount: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The discount factor γ of the critic sets how far ahead its values look."""
    entropy_floor: FiniteFloat | None = None
    """The target entropy is a least mean, in nats for each continuous action on a scale of ±1."""
    choice_entropy: Share = 0.1
    """The target entropy of a discrete action is this share of the most that it can have."""

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        explores = self.entropy_floor is not None
        chooses = may_have(datasets, lambda x: any(x.action_space.categories))
        yield "choice_entropy", "entropy_floor and a discrete action", explores and chooses


class Online(Record):
    round_episodes: PositiveInt = 8
    """Rollouts in online learning play this many episodes between spells of training."""
    round_updates: PositiveInt | None = None
    """Gradient updates follow each online round. The default is one for 20 steps, or 50 if more."""
    buffer_episodes: PositiveInt = 1000
    """The replay buffer keeps this many episodes. With few, the critic forgets how things fail."""
    buffer_keeps: Literal["latest", "best"] = "latest"
    """The replay buffer keeps these episodes when it is full."""
    exploration_return: FiniteFloat | None = None
    """The exploration target replaces the buffer's best return in online learning."""
