import numpy as np
import pytest
from toy_tasks import TINY, episodes_of, sign_data, through_torch

import seqrl


def test_the_paper_presets_follow_table_4():
    for method in (seqrl.SlimDT.paper(), seqrl.DT.paper()):
        assert (method.layers, method.heads, method.context, method.width) == (3, 1, 20, 128)
        assert (method.batch_size, method.learning_rate, method.dropout) == (128, 1e-4, 0.1)
        assert (method.weight_decay, method.max_gradient_norm) == (1e-4, 0.25)
        assert (method.updates, method.updates * method.warmup) == (100_000, 10_000)
        assert method.target_return is None
        assert method.fitted_to(sign_data(episodes=2)) == method  # nothing is left to our recipe


def test_the_task_chooses_the_target_and_the_injector():
    hopper, door = seqrl.SlimDT.paper("hopper"), seqrl.SlimDT.paper("door")
    assert (hopper.injector, hopper.placement, hopper.target_return) == ("adaln", "after", 7200)
    assert (door.injector, door.placement, door.causal) == ("k-qv", "before", False)
    assert door.target_return == seqrl.DT.paper("door").target_return == 6000


def test_a_preset_target_is_the_policys_default():
    method = seqrl.SlimDT.paper("hopper").replace(batch_size=2)
    policy = through_torch(seqrl.train(sign_data(episodes=2), method, steps=1))
    assert policy.actor().target_return == 7200


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: seqrl.SlimDT(injector="film"), "injector cannot be 'film'.*'adaln'"),
        (lambda: seqrl.BC(discount=0.9), "BC has no field 'discount'"),
        (lambda: seqrl.DT(width=10, heads=3), r"heads \(3\) must divide width \(10\)"),
        (lambda: seqrl.DT(learning_rate=float("nan")), "learning_rate cannot be nan"),
        (lambda: seqrl.SlimDT().replace(context=0), "context cannot be 0"),
        (lambda: seqrl.SlimDT.paper("hooper"), "no task 'hooper'.*hopper"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        make()


def test_a_subclass_cannot_pass_for_a_built_in_method():
    class Mine(seqrl.SlimDT):
        pass

    with pytest.raises(seqrl.SeqrlError, match="`name` of its own"):
        seqrl.train(sign_data(episodes=2), Mine(), steps=1)


def test_any_episode_length_trains_and_acts_with_a_timestep_table():
    method = seqrl.DT(width=8, batch_size=4, context=2, timestep_embedding=True)
    long = through_torch(seqrl.train(episodes_of([[1.0] * 20_000]), method, steps=2))
    assert len(long.model.timesteps.table.weight) <= 4096
    actor = through_torch(seqrl.train(episodes_of([[1.0] * 5]), method, steps=2)).actor()
    assert all(-4 <= actor.act([1.0], 1.0) <= 0 for _ in range(20))


@pytest.mark.parametrize(
    ("method", "field"),
    [
        (seqrl.SlimDT(projection=8), "projection"),
        (seqrl.SlimDT(residual=False), "residual"),
        (seqrl.SlimDT(heads=2), "heads"),
        (seqrl.SlimDT(frames=4), "frames"),
        (seqrl.SlimDT(lookahead=5), "lookahead"),
        (seqrl.SlimDT(critic=False, critic_discount=0.5).replace(width=8), "critic_discount"),
        (seqrl.SlimDT.paper().replace(causal=False), "causal"),
        (seqrl.OnlineDT(lamb=True, muon=False), "muon"),
        (seqrl.DT(span=3), "span"),
        (seqrl.Auto(projection=8, injector="adaln"), "projection"),
        (seqrl.GDT(summary_size=4), "summary_size"),
        (seqrl.Generalist(prompt_share=0.5), "prompt_share"),
        (seqrl.Generalist(tokens="scalar", head="linear"), "head"),
        (seqrl.Diffuser(multipliers=(1, 2)), "multipliers"),
        (seqrl.Diffuser(goal=0, candidates=4), "candidates"),
        (seqrl.DecisionDiffuser(skill_guidance=1), "skill_guidance"),
    ],
)
def test_a_setting_without_effect_is_refused(method, field):
    with pytest.raises(seqrl.SeqrlError, match=f"{field} has no effect without"):
        seqrl.train(sign_data(episodes=2), method, steps=1)


def test_what_presets_and_saved_policies_hold_is_not_refused(no_onnx):
    data = sign_data(episodes=2)
    method = seqrl.SlimDT.paper("door").replace(injector="concat", **TINY)  # causal stays off
    policy = seqrl.train(data, method, steps=1)
    seqrl.train(data, policy.method, steps=1)
    seqrl.finetune(policy, data=data, steps=1)
    seqrl.Auto(projection=8).check_effect([data])  # one of its candidates reads it
    with pytest.raises(seqrl.SeqrlError, match="span has no effect"):
        seqrl.finetune(policy, data=data, steps=1, settings={"span": 3})


def test_the_command_refuses_a_setting_without_effect(cli, tmp_path):
    seqrl.save_dataset(sign_data(episodes=2), data := tmp_path / "log.parquet")
    flags = ("--out", tmp_path / "run", "--steps", 1, "--model.projection", 8)
    assert "without the injector concat" in cli.refusal("train", data, *flags)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (seqrl.Generalist(tokens="scalar", backbone="convolution"), "need full attention"),
        (seqrl.TrajectoryTransformer(bins=4), "has 6 classes"),
    ],
)
def test_no_setting_is_silently_replaced(method, message):
    data = episodes_of([[1.0] * 6])
    actions = {"actions": np.arange(6), "truncations": data.truncations}
    data = seqrl.Dataset.from_arrays(
        observations=data.observations, rewards=data.rewards, **actions
    )
    with pytest.raises(seqrl.SeqrlError, match=message):
        method.fitted_to(data)
