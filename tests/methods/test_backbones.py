import pytest
import torch
from own_backbone import GruSlimDT
from remember_a_cue import RememberTheCue, logs
from toy_tasks import TINY, FollowTheSign, episodes_of, read, sign_data, through_torch

import seqrl
from seqrl.data.task import Task
from seqrl.data.windows import WindowSampler
from seqrl.nn.backbones import MIXERS, Shape, Stack
from seqrl.nn.backbones.state_space import scan
from seqrl.nn.dropout import Dropout

STREAMING = ["local-attention", "convolution", "state-space"]
EVERY = slice(None)


def stack(name, tokens_per_step=1):
    torch.manual_seed(0)
    return Stack(Shape(8, 3, 2, 4, tokens_per_step, 2, "gelu", 0.0, 1e-5), MIXERS[name]).eval()


def model_of(method):
    data = sign_data(episodes=2)
    return method.fitted_to(data).build(Task.of(data))


@pytest.mark.parametrize("name", STREAMING)
@pytest.mark.parametrize("tokens_per_step", [1, 3])
def test_a_step_at_a_time_equals_the_whole_sequence(name, tokens_per_step):
    backbone, tokens = stack(name, tokens_per_step), torch.randn(2, 210, 8)
    memory, outputs = backbone.empty_memory(2), []
    for step in tokens.split(tokens_per_step, dim=1):
        output, memory = backbone(step, None, memory, EVERY)
        outputs.append(output)
    whole, _ = backbone(tokens, None, None, EVERY)
    torch.testing.assert_close(torch.cat(outputs, 1), whole, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", MIXERS)
def test_masked_padding_equals_no_padding(name):
    backbone, tokens = stack(name), torch.randn(1, 9, 8)
    padded, _ = backbone(tokens, torch.arange(9)[None] >= 4, None, slice(4, None))
    torch.testing.assert_close(padded, backbone(tokens[:, 4:], None, None, EVERY)[0])


@pytest.mark.parametrize("name", ["local-attention", "convolution"])
def test_reach_is_exactly_as_declared(name):
    backbone, tokens = stack(name), torch.randn(1, 20, 8, requires_grad=True)
    backbone(tokens, None, None, EVERY)[0][0, -1, 0].backward()
    assert (tokens.grad.abs().sum(-1) > 0).sum() == backbone.reach + 1 == 10


def test_the_chunked_scan_is_the_recurrence():
    torch.manual_seed(0)
    inputs, log_decays = torch.randn(2, 3, 150, 4), -torch.rand(2, 3, 150) * 5
    writes, reads, state = (
        torch.randn(2, 1, 150, 5),
        torch.randn(2, 1, 150, 5),
        torch.randn(2, 3, 5, 4),
    )
    outputs, final = scan(inputs, log_decays, writes, reads, state)
    for t in range(150):
        update = torch.einsum("bs,bhp->bhsp", writes[:, 0, t], inputs[:, :, t])
        state = log_decays[:, :, t, None, None].exp() * state + update
        expected = torch.einsum("bs,bhsp->bhp", reads[:, 0, t], state)
        torch.testing.assert_close(outputs[:, :, t], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(final, state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", STREAMING)
def test_a_streamed_step_does_not_grow_with_the_context(name):
    states = [model_of(seqrl.SlimDT(backbone=name, context=k)).initial_state(1) for k in (10, 200)]
    short, long = ({name: x.shape for name, x in state.items()} for state in states)
    assert short == long and "window" not in long


@pytest.mark.parametrize(
    "method",
    [
        seqrl.SlimDT(backbone="attention"),
        seqrl.SlimDT(backbone="state-space", injector="k-qv"),
        seqrl.SlimDT(backbone="convolution", span=3, layers=2, context=4),
    ],
)
def test_what_cannot_stream_exactly_recomputes_the_window(method):
    assert "window" in model_of(method).initial_state(1)


def test_a_recurrent_model_trains_on_the_history_that_it_acts_on():
    data = sign_data(length=23, episodes=3)
    model = model_of(seqrl.SlimDT(backbone="state-space", context=4, **TINY)).eval()
    model.prepare(data)
    for _ in range(40):
        last_rows, windows = model.lanes.clone(), model.sample()
        model.loss(windows)
    whole = WindowSampler(data, 23, 1, torch.device("cpu"))
    whole.labels = model.sampler.labels
    _, memory = read(model, whole.gather(last_rows), model.backbone.empty_memory(len(last_rows)))
    torch.testing.assert_close(list(model.carried.buffers()), memory, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_state_space_backbone_remembers_a_cue_for_200_steps():
    method = seqrl.BC(
        backbone="state-space",
        context=201,
        width=32,
        batch_size=8,
        learning_rate=0.02,
        timestep_embedding=False,
    )
    policy = through_torch(seqrl.train(logs(), method, steps=800))
    assert seqrl.evaluate(policy, RememberTheCue, episodes=24).mean_return >= 0.95


def test_walking_through_episodes_draws_every_step_equally():
    sampler = WindowSampler(episodes_of([[0] * 90, *[[0] * 10] * 9]), 5, 1, torch.device("cpu"))
    lanes = sampler.any_windows(2000)
    for _ in range(200):
        lanes = sampler.next_windows(lanes)
    assert (lanes < 90).float().mean() == pytest.approx(0.5, abs=0.05)


def test_a_backbone_from_outside_trains_streams_and_loads(tmp_path):
    seqrl.train(sign_data(), GruSlimDT(**TINY), steps=150, out=tmp_path)
    with pytest.raises(seqrl.SeqrlError, match=r"no method 'gru-slimdt'.*methods="):
        seqrl.load_policy(tmp_path)
    policy = seqrl.load_policy(tmp_path, methods=[GruSlimDT])
    assert policy.model.streams and policy.graph is not None
    assert seqrl.evaluate(policy, FollowTheSign).mean_return == 12
    assert seqrl.evaluate(policy, FollowTheSign, target_return=0).mean_return == 0


def test_the_context_follows_the_reach_of_a_backbone_from_outside():
    class Wide(seqrl.SlimDT):
        def build_backbone(self):
            return self.build_stack(span=6, tokens_per_step=1)

    data = sign_data(episodes=2)
    assert [x().fitted_to(data).context for x in (GruSlimDT, Wide, seqrl.SlimDT)] == [8, 11, 3]


def test_a_matrix_that_a_backbone_never_uses_stays_as_it_is():
    class Spare(seqrl.SlimDT):
        name = "spare"

        def build_backbone(self):
            backbone = super().build_backbone()
            backbone.spare = torch.nn.Parameter(torch.ones(self.width, 2 * self.width))
            return backbone

    policy = seqrl.train(sign_data(episodes=2), Spare(**TINY), steps=2)
    assert (policy.model.backbone.spare == 1).all()


def test_dropout_drops_at_its_rate_and_differently_each_time():
    torch.manual_seed(0)
    first, second = (Dropout(0.1)(torch.ones(200_000)) for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)
