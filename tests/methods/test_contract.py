"""One contract, over configurations that cover every pair of options."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from toy_tasks import TINY, FollowTheSign, read, row, sign_data

import seqrl
from seqrl.data.windows import WindowSampler

CROSS = ("q-kv", "k-qv", "kv-q", "qv-k")
OPTIONS = {
    "kind": ("bc", "dt", "adaln", "concat", *CROSS),
    "backbone": ("attention", "local-attention", "convolution", "state-space"),
    "placement": ("before", "after", "both"),
    "projection": (0, 8),
    "causal": (True, False),
    "residual": (True, False),
    "action_tokens": (True, False),
    "timestep_embedding": (True, False),
    "head": ("linear", "tanh", "gaussian"),
    "heads": (1, 2),
    "context": (None, 2),
    "return_encoding": ("rate", "total"),
    "discount": (1.0, 0.9),
    "baseline": (False, True),
    "dropout": (0.0, 0.1),
    "muon": (True, False),
    "actions": ("continuous", "discrete", "mixed"),
}
LENGTH = 30  # far past every window


def effective(case):
    """The case without the options that its method does not have, or ignores."""
    kind, unused = case["kind"], set()
    unused |= {"return_encoding", "discount", "baseline"} if kind == "bc" else set()
    unused |= {"placement"} if kind in ("bc", "dt") else set()
    unused |= {"projection"} if kind != "concat" else set()
    unused |= {"causal", "residual"} if kind not in CROSS else set()
    return {name: value for name, value in case.items() if name not in unused}


def covering_cases():
    rng = random.Random(0)
    pool = [effective({k: rng.choice(v) for k, v in OPTIONS.items()}) for _ in range(2000)]
    pairs = [set(itertools.combinations(case.items(), 2)) for case in pool]
    uncovered, cases = set().union(*pairs), []
    while uncovered:
        best = max(range(len(pool)), key=lambda i: len(pairs[i] & uncovered))
        uncovered -= pairs[best]
        cases.append(pool[best])
    return cases


def method_of(case):
    fields = {k: v for k, v in case.items() if k not in ("kind", "actions")} | TINY
    if case["kind"] not in CROSS and "attention" not in case["backbone"]:
        del fields["heads"]
    if case["kind"] in ("bc", "dt"):
        return {"bc": seqrl.BC, "dt": seqrl.DT}[case["kind"]](**fields)
    return seqrl.SlimDT(injector=case["kind"], **fields)


CASES = covering_cases()
# Converting to ONNX takes most of a case's time, so the quick run converts only the first case
# with each value of each option.
FIRST_WITH = {item: case for case in reversed(CASES) for item in case.items()}
CONVERTED = list(FIRST_WITH.values())


@pytest.mark.parametrize("case", CASES, ids=lambda x: f"{x['kind']}-{x['backbone']}")
def test_contract(case, tmp_path, request):
    if case not in CONVERTED and request.config.option.markexpr == "not slow":
        request.getfixturevalue("no_onnx")
    data, method = sign_data(case["actions"], LENGTH, episodes=40), method_of(case)
    trained = seqrl.train(data, method, steps=350 if case["head"] == "gaussian" else 120)
    trained.save(tmp_path)
    policy = seqrl.load_policy(tmp_path)
    model = copy.deepcopy(policy.model)
    model.prepare(data)

    check_a_seed_repeats(data, method)
    check_loading(trained, policy)
    check_padding(model)
    if case.get("causal", True):
        check_causality(model)
    check_steps_equal_windows(policy, model, data)
    # With no residual, these two lose the state on the way, as the paper found.
    if case.get("residual", True) or case["kind"] not in ("kv-q", "qv-k"):
        result = seqrl.evaluate(policy, lambda: FollowTheSign(case["actions"], LENGTH))
        assert result.mean_return >= 0.9 * LENGTH


def check_a_seed_repeats(data, method):
    hashes = [seqrl.train(data, method, steps=2, seed=s).config.weights_sha256 for s in (1, 1, 2)]
    assert hashes[0] == hashes[1] != hashes[2]


def check_loading(trained, loaded):
    assert (loaded.config, loaded.method) == (trained.config, trained.method)
    torch.testing.assert_close(
        loaded.model.state_dict(), trained.model.state_dict(), rtol=0, atol=0
    )


def scrambled(windows, where):
    names = ("observations", "previous_actions", "actions", "labels")
    parts = {name: getattr(windows, name) for name in names}
    changed = {
        k: torch.where(where[..., None], 50 * torch.randn_like(x), x) for k, x in parts.items()
    }
    return windows._replace(**changed)


def check_padding(model):
    starts = torch.tensor([0, LENGTH, 1]).repeat(11)[: TINY["batch_size"]]
    windows = model.sampler.gather(starts)
    noisy, real = scrambled(windows, ~windows.mask), windows.mask
    assert not real.all()
    torch.testing.assert_close(read(model, noisy)[0][real], read(model, windows)[0][real])
    torch.testing.assert_close(model.loss(noisy)[0], model.loss(windows)[0])


def check_causality(model):
    windows = model.sampler.gather(torch.tensor([LENGTH - 1]))
    last = windows.steps == LENGTH - 1
    before, after = read(model, windows)[0], read(model, scrambled(windows, last))[0]
    torch.testing.assert_close(after[~last], before[~last])
    assert not torch.allclose(after[last], before[last], atol=1e-7, rtol=0)
    # The action to be predicted is no input, at any position.
    torch.testing.assert_close(
        read(model, windows._replace(actions=0 * windows.actions))[0], before
    )


def check_steps_equal_windows(policy, model, data):
    """Replaying a logged episode through the actor gives the training-time predictions."""
    sampler = WindowSampler(
        data, LENGTH if model.recurrent else model.context, 1, torch.device("cpu")
    )
    sampler.labels = model.sampler.labels
    rows = torch.arange(LENGTH, 2 * LENGTH)
    expected = model.head.act(model.head(read(model, sampler.gather(rows))[0][:, -1], None)).numpy()

    target = None
    if policy.config.method != "bc":
        slope, intercept = model.condition.to_discounted.tolist()
        discounted = data.rewards[rows] @ policy.method.discount ** np.arange(LENGTH)
        target = (discounted - intercept) / slope
    actor, space = policy.actor(target), data.action_space
    for step, index in enumerate(rows.tolist()):
        previous = {
            "reward": data.rewards[index - 1],
            "applied_action": row(data.actions, index - 1),
        }
        action = actor.act(data.observations[index], **previous)
        packed = np.hstack(space.split(action, "action"))
        np.testing.assert_allclose(packed, expected[step], atol=2e-3)
