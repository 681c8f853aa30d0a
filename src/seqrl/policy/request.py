"""What a user asks of a policy. `commands.py` turns each field into the model's inputs."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt

from seqrl.records import Record

# Like every other input, a target must leave room for sums in float32.
Target = Annotated[FiniteFloat, Field(gt=-1e30, lt=1e30)]


def listed(names: Any) -> Any:
    """Names may come as a sequence, or as one string with commas between them."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")]
    return () if names is None else names


class Aims(Record):
    """These are the parts of a request that no verb takes by position."""

    target_reward: Target | None = None
    """In a task that never ends, the policy aims for this reward per step."""
    horizon: PositiveInt | None = None
    """The target is to be earned in this many steps, which by default is the time limit. For udrl,
    the episode is to last this long."""
    goal: Any = None
    """The policy is to reach this state, given as values in order or by name. By default it is
    each observation's "desired_goal". For gdt, the goal is a histogram."""
    demonstration: Any = None
    """A gdt policy imitates this episode: `data.episode(i)`, a file, or its observations."""
    skills: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """A decision diffuser shows or avoids these skills, such as "fast" and "not high"."""


class Request(Aims):
    """These are the keywords with which every verb tells a policy what to aim for."""

    target_return: Target | None = None
    """The policy aims for this total reward in an episode, in raw units. By default it aims for
    the best that its data supports."""

    @property
    def is_default(self) -> bool:
        return not self.skills and all(
            getattr(self, name) is None for name in Request.model_fields.keys() - {"skills"}
        )
