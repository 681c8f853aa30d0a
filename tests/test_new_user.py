"""What someone meets who follows the manual for the first time, mistakes included."""

import inspect

import numpy as np
import pytest
from toy_tasks import TINY, sign_data

import seqrl


def test_the_actor_takes_its_target_by_position_or_by_name(no_onnx):
    policy = seqrl.train(sign_data(episodes=2), seqrl.SlimDT(**TINY), steps=1)
    assert next(iter(inspect.signature(policy.actor).parameters)) == "target_return"
    assert policy.actor(5).target_return == policy.actor(target_return=5).target_return == 5
    with pytest.raises(TypeError, match="multiple values"):
        policy.actor(5, target_return=6)


@pytest.mark.parametrize(("runtime", "injector"), [("torch", "adaln"), ("onnx", "hybrid")])
def test_a_model_says_whether_it_reads_rewards_without_a_target(runtime, injector):
    data = sign_data(episodes=2)
    policy = seqrl.train(data, seqrl.MultiGameDT(**TINY, injector=injector), steps=1)
    for each in {runtime, "torch"}:
        actor = policy.with_runtime(each).actor()
        actor.act(data.observations[0])
        if injector == "hybrid":
            with pytest.raises(seqrl.SeqrlError, match="needs reward="):
                actor.act(data.observations[1])
        else:
            actor.act(data.observations[1])


@pytest.mark.parametrize("hook", ["build_head", "build_encoder", "build_backbone"])
def test_a_part_of_ones_own_may_read_any_field(hook):
    class Own(seqrl.SlimDT):
        name = "own"

    setattr(Own, hook, lambda *_: None)
    Own(heads=2, frames=3).check_effect([sign_data(episodes=2)])


def test_a_new_backbone_may_read_the_heads():
    seqrl.BC(heads=2).model_copy(update={"backbone": "retention"}).check_effect()


def test_the_entropy_of_choices_needs_a_discrete_action():
    with pytest.raises(seqrl.SeqrlError, match="choice_entropy has no effect"):
        seqrl.OnlineDT(choice_entropy=0.5).check_effect([sign_data("continuous", episodes=2)])


def test_a_method_without_a_name_is_refused():
    class Nameless(seqrl.Method):
        def build(self, task): ...

    with pytest.raises(seqrl.SeqrlError, match="Nameless has no `name`"):
        seqrl.train(sign_data(episodes=2), Nameless(), steps=1)


def test_options_that_the_environment_rejects_are_a_mistake():
    with pytest.raises(seqrl.SeqrlError, match="Lower bound"):
        seqrl.evaluate(np.argmax, "CartPole-v1", options={"low": 1, "high": 0})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval run --env CartPole-v1 --reset-options {low:1}", "is not JSON like"),
        ("eval run --data log.csv --video a.gif", "--video needs --env. Leave it out."),
        ("train log.csv", "required: --out"),
    ],
)
def test_a_mistyped_command_says_what_to_do(cli, line, message):
    status, _, said = cli.run(*line.split())
    assert status == 2 and message in said
