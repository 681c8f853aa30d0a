"""Beating the controller that made a log, and knowing when not to try."""

import json
from functools import partial

import numpy as np
import pytest
from toy_plants import SMALL, Follow, confounded_log, sluggish_log
from toy_tasks import record

import seqrl
from seqrl.learning import course, stages
from seqrl.learning.choice import Candidate, by_comparison, by_critic
from seqrl.learning.job import STAGES
from seqrl.methods.value.from_log import Support
from seqrl.ope.arena import Arena, Finding
from seqrl.ope.comparison import Comparison, TrackRecord

pytestmark = pytest.mark.usefixtures("no_onnx")


@pytest.fixture
def any_budget(monkeypatch):
    monkeypatch.setattr(stages, "FEWEST_UPDATES", 1)


def earned(policy, actions="continuous", **request):
    return seqrl.evaluate(policy, lambda: Follow(actions), episodes=36, **request).mean_return


def first_action(policy, **request):
    return float(policy.actor(**request).act([0.0, 0.4])[0])


def test_the_default_beats_a_sluggish_controller_and_says_how(any_budget, tmp_path):
    data = sluggish_log()
    seqrl.train(data, seqrl.SlimDT(**SMALL), steps=600, out=tmp_path)
    policy = seqrl.load_policy(tmp_path)
    facts, gentle = policy.config.provenance, policy.with_settings(critic_pull=0)
    assert (policy.method.critic, policy.method.critic_source, facts["steps"]) == (
        True,
        "model",
        600,
    )
    assert "through a model" in facts["improvement"]["reason"]
    gain = earned(policy) - data.returns.mean()
    assert gain > -0.5 * data.returns.mean() and earned(gentle) < earned(policy) - 2
    assert facts["improvement"]["evidence"][0]["gain"] == pytest.approx(gain, rel=0.3)

    none, half, full = (first_action(policy.with_settings(critic_pull=x)) for x in (0, 0.5, 1))
    assert full > none + 0.4 and 0.25 < (half - none) / (full - none) < 0.8
    assert first_action(policy, target_return=-8) == first_action(gentle, target_return=-8)


@pytest.mark.parametrize(
    ("source", "actions"),
    [
        ("model", "mixed"),
        ("log", "mixed"),
        *(
            pytest.param(source, actions, marks=pytest.mark.slow)
            for source in ("model", "log")
            for actions in ("continuous", "discrete")
        ),
    ],
)
def test_each_source_improves_on_imitation(source, actions):
    method = seqrl.SlimDT(**SMALL, critic=True, critic_source=source, luck=True)
    policy = seqrl.train(sluggish_log(actions), method, steps=300)
    assert earned(policy, actions) > 0.75 * earned(policy.with_settings(critic_pull=0), actions)


@pytest.mark.slow
def test_a_task_that_never_ends(any_budget):
    data = sluggish_log().replace(continuing=True)
    policy = seqrl.train(data, seqrl.SlimDT(**SMALL), steps=800)
    assert "more a step" in policy.config.provenance["improvement"]["reason"]
    assert earned(policy) > 0.6 * data.returns.mean()


def test_where_actions_earn_nothing_it_imitates(any_budget):
    data = sluggish_log()
    data = data.replace(rewards=np.random.default_rng(0).normal(size=data.steps))
    policy = seqrl.train(data, seqrl.SlimDT(**SMALL), steps=200)
    assert policy.method.critic is False and policy.model.pull is None
    assert policy.config.provenance["improvement"]["reason"].startswith("Imitated the log")


def test_a_hidden_cause_stops_every_kind_of_improvement(any_budget):
    data = confounded_log()
    policy = seqrl.train(data, seqrl.SlimDT(**SMALL), steps=200)
    assert not policy.method.critic
    assert "not logged" in policy.config.provenance["improvement"]["reason"]


def test_a_few_episodes_cannot_vouch_for_a_critic_and_are_not_learned_by_heart(monkeypatch):
    monkeypatch.setattr(course, "obstacle", lambda _: "There is no model.")
    policy = seqrl.train(sluggish_log(episodes=30), seqrl.SlimDT(**SMALL, updates=7), seconds=3600)
    facts = policy.config.provenance
    assert "takes 50 episodes" in facts["improvement"]["reason"] and facts["steps"] == 7


def test_fine_tuning_keeps_an_improvement_or_says_that_it_did_not():
    data, method = sluggish_log(episodes=30), seqrl.SlimDT(**SMALL, critic_source="model")
    parent = seqrl.train(data, method.replace(critic=True), steps=100)
    tune = partial(seqrl.finetune, parent, data=data, steps=3)
    slowly = tune(settings={"learning_rate": 1e-5})
    pulled, unpulled = first_action(parent), first_action(parent.with_settings(critic_pull=0))
    assert abs(first_action(slowly) - pulled) < 0.5 * abs(unpulled - pulled)
    assert "not kept" in tune(settings={"critic": None}).config.provenance["improvement"]["reason"]


def test_it_says_why_it_did_not_try(monkeypatch):
    def reason(data, **settings):
        policy = seqrl.train(data, seqrl.SlimDT(**SMALL, **settings), steps=2)
        return policy.config.provenance.get("improvement", {}).get("reason")

    data = sluggish_log(episodes=30)
    assert "takes 2,000 updates" in reason(data)
    assert reason(data, critic=False) is None and reason(data, target_return=-5) is None
    monkeypatch.setattr(stages, "FEWEST_UPDATES", 1)
    assert "too few" in reason(data.select(slice(4)))
    fixed = record(Follow(), lambda _, x: 0.3 * (x[1:] - x[:1]), 30)
    assert "always follows from the observation" in reason(fixed)
    with pytest.raises(seqrl.SeqrlError, match="Leave out the critic"):
        seqrl.train(data.replace(rewards=None), seqrl.Generalist(critic=True), steps=2)
    with pytest.raises(seqrl.SeqrlError, match=r"through a model.*too few"):
        reason(data.select(slice(4)), critic_source="model")


def test_a_run_that_is_stopped_in_every_stage_ends_with_the_same_weights(
    any_budget, tmp_path, monkeypatch
):
    monkeypatch.setattr(Arena, "finding", Finding.FOLLOWS)
    monkeypatch.setattr("seqrl.training.loop.REPORT_EVERY", 2)
    data, method, stopped = sluggish_log(episodes=30), seqrl.SlimDT(**SMALL, critic=True), set()

    def stop(row):
        if row["stage"] not in stopped:
            stopped.add(row["stage"])
            raise InterruptedError

    for _ in STAGES:
        with pytest.raises(InterruptedError):
            seqrl.train(data, method, steps=36, out=tmp_path, resume=True, callback=stop)
        if stopped == {1}:
            with pytest.raises(seqrl.SeqrlError, match="Finish its run"):
                seqrl.load_policy(tmp_path)
        else:
            assert seqrl.load_policy(tmp_path).method.critic is False  # nothing is judged yet
    resumed = seqrl.train(data, method, steps=36, out=tmp_path, resume=True)
    assert (
        resumed.config.weights_sha256 == seqrl.train(data, method, steps=36).config.weights_sha256
    )
    rows = [json.loads(x) for x in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [*dict.fromkeys(x["stage"] for x in rows)] == [1, 0, 2, 3, 4] and rows[-1]["step"] == 36
    with pytest.raises(seqrl.SeqrlError, match="other settings"):
        seqrl.train(data, method.replace(critic=False), steps=36, out=tmp_path, resume=True)


BOLD, GENTLE = Candidate("model", 1.0), Candidate("model", 0.5)


def kept(imitation, bold, gentle, must_improve=False, credited=1, ood_share=0, slope=1.0):
    """From each player's gain in four members. Luck is far larger than any, and is shared."""
    gains = np.array([np.broadcast_to(x, 4) for x in (0, imitation, bold, gentle)], float)
    luck, bolder = 100 * np.random.default_rng(0).normal(size=(4, 8)), np.arange(4) == 2
    earned, counted = (
        x[..., None] + luck for x in (gains, gains * np.where(bolder, credited, 1)[:, None])
    )
    found = Comparison(earned, counted, ood_share * bolder, record=TrackRecord((slope, 0.1)))
    return by_comparison(found, [BOLD, GENTLE], "", must_improve).kept


def test_the_boldest_that_is_clearly_better_is_kept():
    assert kept(0, 10, 5) == kept(0, [9, 11, 10, 10], [11, 9, 11, 11]) == BOLD
    assert kept(0, 5, 10) == GENTLE
    assert kept(0, [30, 30, 30, -1], 5) == GENTLE  # the members disagree
    assert kept(0, 10, 5, credited=-1) == GENTLE  # its gain is beyond the log
    assert kept(0, 10, 5, ood_share=0.4) == GENTLE
    assert kept(20, 10, 5) is None  # imitating the better episodes does more
    assert kept([-40, 9, 9, 9], 10, 5) == BOLD  # imitation is erratic, and never ahead
    assert kept(0, 10, 5, slope=0.1) is None  # the effects that the model claims do not come true
    assert kept(20, [21, 21, 21, 40], 5) is None  # imitation's gain is sure, and its own is not
    assert kept(20, 5, 10, must_improve=True) == GENTLE


def test_without_a_model_the_critic_must_hold_on_unseen_episodes():
    def reach(*support):
        chosen = by_critic(Support(*support), "", must_improve=False).kept
        return chosen and chosen.reach

    assert [reach(1.1, 1.0, 0.1), reach(1.1, 0.4, 0.1)] == [0.5, 0.2]
    assert reach(1.0, np.nan, np.nan) is None and reach(1.0, 0.0, 0.0) is None
    assert reach(2.5, 1.0, 0.1) is None and reach(1.0, 0.3, 0.2) is None
