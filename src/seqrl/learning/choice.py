"""How far the evidence carries a policy from its log, and the sentence that says so."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from seqrl.methods.value.from_log import Support
from seqrl.ope.comparison import Comparison, paired_gain

REACHES = 1.0, 0.75, 0.5, 0.25  # the shares of a trained pull that are tried
OVERFIT = 1.5  # a critic's error on held-out episodes, over its error on the others
CLEAR = 2.0  # standard errors
UNCHECKED = 0.5  # of a pull that no model has tried; the critic shows its direction, and no more
HOW = {"model": "through a model of the task", "log": "from the logged steps"}


class Candidate(NamedTuple):
    source: str
    reach: float

    def __str__(self) -> str:
        share = f", at {self.reach:.0%} of the trained pull" * (self.reach < 1)
        return f"Improved on the log {HOW[self.source]}{share}"


class Choice(NamedTuple):
    kept: Candidate | None
    """None is imitation."""
    reason: str
    evidence: list[dict[str, Any]]


def candidates_from(sources: Sequence[str]) -> list[Candidate]:
    """The boldest come first. A pull from logged steps is modest already."""
    every = (Candidate(source, reach) for source in sources for reach in REACHES)
    return [x for x in every if x.source == "model" or x.reach == 1]


def imitating(why: str) -> Choice:
    return Choice(None, f"Imitated the log. {why}", [])


def by_comparison(
    found: Comparison, candidates: Sequence[Candidate], span: str, must_improve: bool
) -> Choice:
    """The players of `found` are the clone, imitation, and then the `candidates`."""
    players = dict(enumerate(candidates, 2))
    evidence = [
        x._asdict()
        | {"gain": found.gain(i).mean, "gain_interval": list(found.gain(i)[1:])}
        | {"ood_share": float(found.ood_share[i].mean())}
        for i, x in players.items()
    ]
    better = [i for i in players if found.is_better(i) and found.is_ahead(i, over=1)]
    if found.is_better(1):  # there is then a sure gain to lose
        better = [i for i in better if paired_gain(found.credited[i] - found.credited[1]).low > 0]
    for i in better:
        if not any(paired_gain(found.credited[j] - found.credited[i]).low > 0 for j in better):
            gain = found.gain(i)
            reason = (
                f"{players[i]}. In models that it never trained in, it earns {gain.mean:.3g} "
                f"(90%: {gain.low:.3g} to {gain.high:.3g}) more {span} than a clone of the "
                "logging controller."
            )
            return Choice(players[i], reason, evidence)
    doubt = (
        "In models that they never trained in, none was both clearly better than a clone of the "
        "logging controller and ahead of imitation."
    )
    if not must_improve:
        return Choice(None, f"Imitated the log, after trying bolder policies. {doubt}", evidence)
    best = max(players, key=lambda i: found.gain(i).low)
    return Choice(players[best], f"{players[best]}, the likeliest of several. {doubt}", evidence)


def by_critic(support: Support, no_model: str, must_improve: bool) -> Choice:
    """Where no model can judge, the pull goes as far as Q's claims about actions came true."""
    evidence = [{"source": "log"} | support._asdict()]
    if not support.overfit < OVERFIT:
        doubt = f"the critic errs {support.overfit:.1f} times as much on episodes that it never saw"
    elif not support.slope > CLEAR * support.slope_error:
        doubt = "the critic could not tell better actions from worse on episodes that it never saw"
    else:
        kept = Candidate(
            "log", round(min(1.0, support.slope) * (1 if must_improve else UNCHECKED), 2)
        )
        reason = "The critic's ranking of actions held on episodes that it never saw."
        return Choice(kept, f"{kept}. {no_model} {reason}", evidence)
    if not must_improve:
        return Choice(None, f"Imitated the log. {no_model} And {doubt}.", evidence)
    kept = Candidate("log", 1.0)
    return Choice(kept, f"{kept}, as asked. {no_model} And {doubt}.", evidence)
