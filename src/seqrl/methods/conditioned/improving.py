"""The conditioned model with what rewards make possible: a critic, and actions that explore."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.data.windows import Windows
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.contract import Phase, Tensors
from seqrl.methods.value.critic import Critic
from seqrl.nn.attention import MASKED
from seqrl.nn.heads import EntropyFloor, Prediction

if TYPE_CHECKING:
    from seqrl.methods.conditioned.settings import ReturnConditioned


class ImprovingModel(ConditionedModel):
    """The critic acts only when the user gives no target, so that a target is still obeyed."""

    settings: "ReturnConditioned"
    exploring = False
    """Whether `step` samples its action. Only online learning sets it."""

    def __init__(self, settings: "ReturnConditioned", task: Task) -> None:
        floor = settings.entropy_floor
        super().__init__(settings, task, stochastic=floor is not None)
        self.critic = self.floor = None
        if settings.critic:
            self.critic = Critic(self.sizes[0], self.head.encode, settings.critic_discount)
        if floor is not None:
            self.floor = EntropyFloor()

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        sampler = self.sampler

        def states(rows: Tensor) -> Tensor:
            return self.states(self.encode(sampler.observations(rows)), sampler.media_at(rows))

        if self.critic:
            self.critic.prepare(
                data,
                sampler,
                states,
                self.settings.chosen("input_noise"),
                self.encode.continuous_size,
            )

    def action_loss(self, windows: Windows, prediction: Prediction) -> tuple[Tensor, Tensors]:
        loss, metrics = super().action_loss(windows, prediction)
        if not self.floor:
            return loss, metrics
        entropy = windows.mean(self.head.entropy(prediction))
        floor = self.settings.chosen("entropy_floor") * self.head.sizes[0]
        for logits in prediction.logits:
            most = windows.mean((logits > MASKED / 2).sum(-1).log())  # over the legal choices
            floor = floor + self.settings.choice_entropy * most
        term, temperature = self.floor(entropy, floor)
        return loss + term, {"entropy": entropy, "temperature": temperature}

    def phases(self) -> list[Phase]:
        weights = [x for name, x in self.named_parameters() if not name.startswith("critic.")]
        return [self.phase_of(weights), *([self.critic.phase()] if self.critic else [])]

    def inputs(self, batch: int) -> Tensors:
        inputs = super().inputs(batch)
        if self.exploring:  # after any noise that the condition reads
            own = inputs.get("noise", torch.zeros(batch, 0))
            inputs["noise"] = torch.cat([own, torch.zeros(batch, self.head.encode.size)], dim=1)
        return inputs

    def values(self, inputs: Tensors, actions: Tensor | None = None) -> Tensor | None:
        if not self.critic:
            return None
        # With no history, an image stands for all of its frames, as in a scene at rest.
        media = [inputs[name][:, None, None] for name in self.task.observation_space.media]
        media = [x.repeat_interleave(self.frames, dim=2) for x in media]
        states = self.states(self.encode(inputs["observation"])[:, None], media)
        return self.critic.estimate(states[:, 0], actions)

    def act(self, prediction: Prediction, states: Tensor, inputs: Tensors) -> Tensor:
        if self.critic:
            strength = self.settings.critic_pull * inputs["automatic"]
            prediction = self.critic.pull(prediction, states, strength)
        noise = inputs["noise"][:, -self.head.encode.size :] if self.exploring else None
        return self.head.act(prediction, noise)
