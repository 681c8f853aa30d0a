"""The diffusion core, against the diffusers library."""

import diffusers
import pytest
import torch

from seqrl.nn import diffusion
from seqrl.nn.denoisers import FlatNetwork
from seqrl.nn.diffusion import Level
from seqrl.nn.plan_scaling import SCALINGS

THEIR_SCHEDULES = {"cosine": "squaredcos_cap_v2", "linear": "linear"}
THEIR_SAMPLERS = {
    "ddpm": (diffusers.DDPMScheduler, {"clip_sample": False}),
    "ddim": (diffusers.DDIMScheduler, {"clip_sample": False}),
    "dpm-solver++": (diffusers.DPMSolverMultistepScheduler, {}),
}


def denoise(x, index):
    return (0.7 * x + index / 1000).sin()


@pytest.mark.parametrize("schedule", THEIR_SCHEDULES)
def test_schedules_and_noising(schedule):
    theirs = diffusers.DDPMScheduler(1000, beta_schedule=THEIR_SCHEDULES[schedule])
    signals = diffusion.signals(schedule, 1000)
    torch.testing.assert_close(signals[1:], theirs.alphas_cumprod, atol=1e-6, rtol=1e-3)
    (clean, noise), index = torch.randn(2, 3, 4, 5), torch.tensor([1, 400, 900])
    level = Level.at(signals, index)
    noisy = level.noised(clean, noise)
    torch.testing.assert_close(noisy, theirs.add_noise(clean, noise, index - 1), atol=1e-4, rtol=0)
    torch.testing.assert_close(level.clean_of(noisy, noise), clean, atol=1e-3, rtol=0)


@pytest.mark.parametrize("steps", [1, 2, 5, 20])
@pytest.mark.parametrize("schedule", THEIR_SCHEDULES)
@pytest.mark.parametrize("sampler", THEIR_SAMPLERS)
def test_samplers(sampler, schedule, steps):
    kind, options = THEIR_SAMPLERS[sampler]
    shared = {"prediction_type": "sample", "timestep_spacing": "trailing"}
    theirs = kind(1000, beta_schedule=THEIR_SCHEDULES[schedule], **shared, **options)
    theirs.set_timesteps(steps)
    start = x = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(1)
    for t in theirs.timesteps:
        x = theirs.step(denoise(x, t + 1), t, x, generator=generator).prev_sample

    generator.manual_seed(1)
    noises = [torch.randn(3, 4, 5, generator=generator) for _ in range(steps)]
    signals, first = diffusion.signals(schedule, 1000), torch.tensor([1000.0])
    levels = [Level.at(signals, index) for index in diffusion.spaced(first, steps)]
    ours = diffusion.sample(start, levels, lambda x, at: denoise(x, at.k), sampler, noises)
    torch.testing.assert_close(ours, x, atol=1e-3, rtol=0)


def test_the_written_out_gradient_equals_autograds():
    torch.manual_seed(0)
    network = FlatNetwork((4, 3), 2, width=16, layers=3, scalar=True)
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    plans, given = torch.randn(5, 4, 3, requires_grad=True), torch.randn(5, 2)
    (expected,) = torch.autograd.grad(network(plans, given).sum(), plans)
    torch.testing.assert_close(network.gradient(plans, given), expected)


@pytest.mark.parametrize("name", SCALINGS)
def test_a_scaling_can_be_undone(name):
    torch.manual_seed(0)
    states = torch.randn(4000, 1, 2) + 0.01 * torch.randn(4000, 3, 2).cumsum(1)
    scaling, some = SCALINGS[name](3, 2), states[states.abs().amax((1, 2)) < 2]
    scaling.fit(states)
    scaled = scaling(some, some[:, :1])
    torch.testing.assert_close(scaling.restore(scaled, some[:, :1]), some, atol=1e-4, rtol=0)
    assert scaled.std(0).min() > 0.5 and scaled.std(0).max() < 1.1


def test_a_category_survives_an_error_in_its_rank():
    flags, scaling = (torch.arange(1000) % 3 == 0).float().view(-1, 1, 1), SCALINGS["rank"](1, 1)
    scaling.fit(flags)
    for error in (-0.2, 0.2):
        torch.testing.assert_close(scaling.restore(scaling(flags, flags) + error, flags), flags)
