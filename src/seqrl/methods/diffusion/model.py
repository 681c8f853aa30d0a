"""The model that Diffuser and the Decision Diffuser share.

A plan is [H, S + ·]: for each row a state and whatever the method adds. Row 0 is the present.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import thinned
from seqrl.data.task import Task
from seqrl.methods.contract import Phase, Tensors, TrainingSetup
from seqrl.methods.diffusion.settings import LEVEL_FEATURES, Denoising
from seqrl.methods.planning import PlanningModel
from seqrl.nn import diffusion
from seqrl.nn.denoisers import LevelEmbedding
from seqrl.nn.diffusion import Level
from seqrl.nn.encoders import constant
from seqrl.nn.mlp import hidden_matrices
from seqrl.nn.optimizers import moving_average
from seqrl.nn.parts import main_weights
from seqrl.nn.plan_scaling import SCALINGS
from seqrl.shards import drawn, normal_like

WIDEST = 5.0  # deviations
MOST_EXPORTED_STEPS = 20  # each step is another copy of the network's operations


class DenoisingModel(PlanningModel):
    def __init__(
        self, task: Task, setup: TrainingSetup, plan: Denoising, candidates: int = 1
    ) -> None:
        super().__init__(task, setup)
        self.plan, self.candidates, self.state_size = plan, candidates, self.encode.size
        self.offsets = constant(offsets := plan.offsets(), torch.long)
        # Which row of the last plan each row of the next one starts from.
        followers = np.searchsorted(offsets, offsets + plan.replan_every, side="right") - 1
        self.followers = constant(followers, torch.long)
        self.scaling = SCALINGS[plan.scaling](plan.plan_rows, self.state_size)
        self.signals = constant(diffusion.signals(plan.schedule, plan.noise_levels))
        self.embed_level = LevelEmbedding(plan.noise_levels, LEVEL_FEATURES)
        self.exports = plan.denoiser == "mlp" and not self.cannot_export

    def shape_plans(self, size: int, known: np.ndarray, weights: np.ndarray) -> None:
        """Plans are [H, size]. `known` marks what is inpainted, and `weights` are the loss's."""
        self.size, self.known = size, constant(known, torch.bool)
        self.loss_weights = constant(weights * ~known / weights.size)

    @property
    def cannot_export(self) -> str | None:
        plan = self.plan
        if plan.replan_every > 1:
            return "it skips planning on some steps, which takes a branch; set replan_every to 1"
        if plan.sampling_steps > MOST_EXPORTED_STEPS:
            return f"each pass is written out; set sampling_steps to {MOST_EXPORTED_STEPS} or fewer"
        if plan.scaling == "rank":
            return "rank scaling takes a sorted search, which ONNX lacks; train with another"
        return None

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        some = data.some_rows()[:: max(1, len(self.offsets) // 8)]
        rows = self.sampler.tensor(thinned(some, len(self.offsets) * self.state_size))
        self.scaling.fit(self.states_at(self.rows_from(rows)))
        self.averages = nn.Module()
        for i, weight in enumerate(main_weights(self) if self.plan.average else []):
            self.averages.register_buffer(str(i), weight.detach().clone(), persistent=False)

    def rows_from(self, first: Tensor) -> Tensor:
        """[B, H] A plan that outlasts its episode stays at the last state."""
        return self.sampler.ahead(first[:, None], self.offsets.to(first))

    def scaled_states(self, rows: Tensor) -> Tensor:
        """[B, H, S] Input noise moves a plan as a whole, so that its steps stay exact."""
        states = self.states_at(rows)
        self.input_noise.add_to(states, self.training * normal_like(states[:, :1]))
        return self.scaling(states, states[:, :1])

    def corrupt(self, clean: Tensor) -> tuple[Tensor, Level, Tensor]:
        """Noisy plans at random levels, those levels, and what the denoiser should give."""
        levels = self.plan.noise_levels
        index = 1 + drawn(lambda n: torch.randint(levels, (n,), device=clean.device), len(clean))
        level, noise = Level.at(self.signals, index), normal_like(clean)
        noisy = torch.where(self.known, clean, level.noised(clean, noise))
        return noisy, level, clean if self.plan.predicts == "clean" else noise

    def error(self, predicted: Tensor, wanted: Tensor, first: Tensor | None = None) -> Tensor:
        """Given the plans' `first` rows, what lies past a truncation does not count."""
        errors = ((predicted - wanted).square() * self.loss_weights).sum(2)  # [B, H]
        if first is not None:
            episodes = self.sampler.episodes_of(first)[:, None]
            logged = first[:, None] + self.offsets.to(first) < self.sampler.ends[episodes]
            errors = errors * (logged | self.terminated[episodes]).to(errors.device)
        return errors.sum(1).mean()

    def phases(self) -> list[Phase]:
        weights = main_weights(self)
        hidden = [x for x in hidden_matrices(self) if any(x is weight for weight in weights)]
        follow = partial(moving_average, [*self.averages.buffers()], weights, 1 - self.plan.average)
        return [replace(self.setup.phase(self.loss, weights, hidden), after_step=follow)]

    @torch.no_grad()
    def finish(self) -> None:
        for average, weight in zip(self.averages.buffers(), main_weights(self), strict=False):
            weight.copy_(average)

    @abstractmethod
    def loss(self, batch: Tensor) -> tuple[Tensor, Tensors]: ...

    def sample(self) -> Tensor:
        """The first row of each plan."""
        return self.sampler.draw_rows(self.setup.batch_size)

    def inputs(self, batch: int) -> Tensors:
        draws = self.plan.sampling_steps if self.plan.sampler == "ddpm" else 1
        count = draws * self.candidates * len(self.offsets) * self.size
        return super().inputs(batch) | {"noise": torch.zeros(batch, count)}

    def initial_state(self, batch: int) -> Tensors:
        state = self.plan_state(batch, len(self.offsets), with_actions=self.size > self.state_size)
        if self.plan.warm_start or self.plan.replan_every > 1:
            state["plan"] = torch.zeros(batch, len(self.offsets), self.size)
        return state | {"step": torch.zeros(batch, 1)}

    def generate(
        self,
        state: Tensors,
        inputs: Tensors,
        known: Tensor,
        predict: Callable[[Tensor, Level], Tensor],
        guide: Callable[[Tensor, Level, Level, int], Tensor] = lambda x, *_: x,
    ) -> Tensor:
        """Scaled plans [B × candidates, H, ·] that hold what is `known` [B, H, ·]."""
        plan, copies = self.plan, self.candidates
        noises = plan.temperature * inputs["noise"].unflatten(1, (-1, copies, *known.shape[1:]))
        x, *noises = noises.transpose(0, 1).flatten(1, 2)
        first = self.signals.new_full((1,), plan.noise_levels)
        if plan.warm_start:
            warm = each(state["step"] > 0, copies)
            first = torch.where(warm[:, 0], plan.warm_level, first)
            last = each(self.rescaled(state["plan"][:, self.followers]), copies)
            noised = Level.at(self.signals, first.long()).noised(last, x)
            x = torch.where(warm[..., None], noised, x)
        steps, known = plan.sampling_steps, each(known, copies)
        levels = [Level.at(self.signals, index) for index in diffusion.spaced(first, steps)]

        def adjust(x: Tensor, step: int) -> Tensor:
            x = torch.where(self.known, known, x)
            return guide(x, levels[step], levels[step + 1], steps - step)

        def denoise(x: Tensor, level: Level) -> Tensor:
            return self.cleaned(x, level, predict(x, level))

        plans = diffusion.sample(x, levels, denoise, plan.sampler, noises, adjust)
        return torch.where(self.known, known, plans)

    def cleaned(self, noisy: Tensor, level: Level, predicted: Tensor) -> Tensor:
        """x₀, from whatever the denoiser predicts."""
        clean = predicted if self.plan.predicts == "clean" else level.clean_of(noisy, predicted)
        if self.plan.scaling == "rank":
            return clean.clamp(-1, 1)
        # At the noisiest levels, an error in ε is magnified a thousand times.
        return clean if self.plan.predicts == "clean" else clean.clamp(-WIDEST, WIDEST)

    def level_features(self, level: Level, plans: Tensor) -> Tensor:
        return self.embed_level(level.k).expand(plans.shape[0], -1)

    def rescaled(self, plans: Tensor) -> Tensor:
        """Plans whose states are standardised, with those states scaled for diffusion."""
        states = plans[..., : self.state_size]
        return torch.cat([self.scaling(states, states[:, :1]), plans[..., self.state_size :]], -1)

    def follow(
        self, state: Tensors, now: Tensor, make_plans: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor, Tensors]:
        """The plan to act on [B, H, ·] with standardised states, its age [B, 1], and the state."""
        age = state["step"] % self.plan.replan_every
        if self.plan.replan_every > 1 and not (age == 0).any():
            plans = state["plan"]
        else:
            plans = make_plans()
            states = self.scaling.restore(plans[..., : self.state_size], now[:, None])
            plans = torch.cat([states, plans[..., self.state_size :]], dim=-1)
            if self.plan.replan_every > 1:
                plans = torch.where((age == 0)[..., None], plans, state["plan"])
        new = {"step": state["step"] + 1, "plan_steps": self.offsets - age}
        new["plan_observations"] = self.encode.decode_joined(plans[..., : self.state_size])
        return plans, age.long(), new | ({"plan": plans} if "plan" in state else {})


def each(x: Tensor, copies: int) -> Tensor:
    """[B × copies, ...] Each of the batch, that many times in a row."""
    return x if copies == 1 else x[:, None].expand(-1, copies, *x.shape[1:]).flatten(0, 1)


def row_at(plans: Tensor, index: Tensor) -> Tensor:
    """[B, ...] Of `plans` [B, H, ...], the row that `index` [B, 1] gives for each."""
    index = index.view(-1, *[1] * (plans.dim() - 1)).expand(-1, 1, *plans.shape[2:])
    return plans.gather(1, index)[:, 0]
