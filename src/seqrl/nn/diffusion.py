"""The diffusion core: noise schedules, and samplers that step from one level to a cleaner one.

At level k a plan is x = α x₀ + σ ε, with α² + σ² = 1. `signal` is α², often written ᾱ.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Schedule = Literal["cosine", "linear"]
Sampler = Literal["ddpm", "ddim", "dpm-solver++"]


def signals(schedule: Schedule, levels: int) -> Tensor:
    """[levels + 1] ᾱ_k = Π (1 − β_i) from the clean level 0, where it is 1.

    Cosine (Nichol and Dhariwal, 2021): ᾱ ∝ cos²(π/2 (k/N + 0.008) / 1.008). Linear (Ho et al.,
    2020): β runs from 0.1 / N to 20 / N. In both, β is at most 0.999.
    """
    if schedule == "cosine":
        times = torch.linspace(0, 1, levels + 1, dtype=torch.float64)
        curve = (math.pi / 2 * (times + 0.008) / 1.008).cos().square()
        betas = 1 - curve[1:] / curve[:-1]
    else:
        betas = torch.linspace(0.1, 20, levels, dtype=torch.float64) / levels
    return torch.cat([torch.ones(1), (1 - betas.clamp(max=0.999)).cumprod(0).float()])


class Level(NamedTuple):
    k: Tensor  # [n]
    alpha: Tensor  # [n, 1, 1]
    sigma: Tensor

    @classmethod
    def at(cls, signals: Tensor, index: Tensor) -> "Level":
        signal = signals[index][:, None, None]
        return cls(index, signal.sqrt(), (1 - signal).sqrt())

    def noised(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.alpha * clean + self.sigma * noise

    def clean_of(self, x: Tensor, noise: Tensor) -> Tensor:
        return (x - self.sigma * noise) / self.alpha

    def noise_of(self, x: Tensor, clean: Tensor) -> Tensor:
        return (x - self.alpha * clean) / self.sigma

    def variance_to(self, cleaner: "Level") -> Tensor:
        """Of the cleaner plan, given this one and x₀."""
        return (cleaner.sigma / self.sigma).square() * (1 - (self.alpha / cleaner.alpha).square())

    def log_ratio(self) -> Tensor:
        return (self.alpha / self.sigma).log()


def spaced(first: Tensor, steps: int) -> list[Tensor]:
    """Level indices evenly from `first` [n] down to 0, which needs first ≥ steps."""
    return [(first * (1 - i / steps) + 0.01).round().long() for i in range(steps + 1)]


def sample(
    x: Tensor,
    levels: Sequence[Level],
    denoise: Callable[[Tensor, Level], Tensor],
    sampler: Sampler,
    noises: Sequence[Tensor] = (),
    adjust: Callable[[Tensor, int], Tensor] = lambda x, step: x,
) -> Tensor:
    """From `x` [n, H, ·] at the first of `levels` to a clean plan at the last.

    `denoise` predicts x₀. DDPM needs `noises` for every step but the last. `adjust` changes the
    plan before each step, which is where inpainting and guidance go.
    """
    earlier = None
    for step in range(len(levels) - 2):
        now, then = levels[step], levels[step + 1]
        x = adjust(x, step)
        clean = denoise(x, now)
        if sampler == "ddpm":
            variance = now.variance_to(then)
            kept = (then.sigma.square() - variance).clamp(min=0).sqrt()
            x = then.alpha * clean + kept * now.noise_of(x, clean) + variance.sqrt() * noises[step]
            continue
        aim = clean
        if sampler == "dpm-solver++":  # 2M: DDIM, with x₀ extrapolated from the last two
            stride = then.log_ratio() - now.log_ratio()
            if earlier is not None:
                aim = clean + stride / (2 * earlier[1]) * (clean - earlier[0])
            earlier = clean, stride
        x = then.noised(aim, now.noise_of(x, aim))
    return denoise(adjust(x, len(levels) - 2), levels[-2])
