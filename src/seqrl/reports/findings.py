"""A report's conclusions: the plain words of its first screen, and the comparison of runs."""

import math
from typing import Any, NamedTuple

from seqrl.evaluation.statistics import Interval, mean_interval
from seqrl.grids.summary import Comparison, Score, compare, on_one_scale
from seqrl.reports.subjects import Finding, Subject, gain_in
from seqrl.training.history import Entry


class Bar(NamedTuple):
    label: str
    earned: Interval
    note: str = ""
    logged: bool = False


class Verdict(NamedTuple):
    tone: str
    headline: str
    sentences: list[str]
    bars: list[Bar]
    advice: str
    entries: list[Entry]
    gains: bool = False
    """Whether the bars are gains, which are drawn against zero."""


class Contest(NamedTuple):
    """Runs that were judged the same way on the same data."""

    data: str
    place: str
    measured: bool
    bars: list[Bar]
    """The best first."""
    members: dict[str, list[tuple[Subject, Finding]]]

    @property
    def leader(self) -> tuple[Subject, Finding]:
        return self.members[self.bars[0].label][0]

    @property
    def entries(self) -> list[Entry]:
        return [finding.entry for runs in self.members.values() for _, finding in runs]


def number(value: float | None) -> str:
    """Three significant digits or the whole number, and no exponent where it can be avoided."""
    if value is None:
        return "unknown"
    if value and not 1e-5 < abs(value) < 1e12:
        return f"{value:.3g}".replace("-", "−", 1 if value < 0 else 0)
    digits = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{digits}f}".replace("-", "−")


def contests(subjects: list[Subject]) -> list[Contest]:
    groups: dict[tuple[str, str, bool], dict[str, list[tuple[Subject, Finding]]]] = {}
    for subject in subjects:
        if finding := subject.finding:
            key = (subject.task.name, finding.place, finding.measured)
            groups.setdefault(key, {}).setdefault(subject.label, []).append((subject, finding))
    found = []
    for key, members in groups.items():
        bars = sorted((_bar(*x) for x in members.items()), key=lambda bar: -bar.earned.value)
        found.append(Contest(*key, bars, members))
    return sorted(found, key=lambda x: not x.measured)


def ranked_estimates(subjects: list[Subject]) -> list[tuple[Subject, Entry]]:
    """By their gains. Those that have none follow, the closest to the logged actions first."""

    def place(estimate: Entry) -> tuple[bool, float]:
        gain = gain_in(estimate)
        return (False, -gain.value) if gain else (True, estimate.result["deviation"])

    estimates = [(x, found) for x in subjects if (found := x.latest("estimate"))]
    return sorted(estimates, key=lambda x: place(x[1]))


def overall(found: list[Contest]) -> Comparison | None:
    """Across all data, of the runs that were measured."""
    scores = [
        Score(
            label=label,
            data=f"{contest.data} in {contest.place}",
            mean_return=finding.earned.value,
            normalized_score=finding.entry.result["normalized_score"],
            logged_range=x.task.outcome_range(x.task.horizon) if x.task.outcomes else None,
        )
        for contest in found
        for label, runs in (contest.members.items() if contest.measured else ())
        for x, finding in runs
    ]
    if len({x.label for x in scores}) == len(scores) or len({x.label for x in scores}) < 2:
        return None
    return compare(*on_one_scale(scores))


def verdict(subjects: list[Subject], found: list[Contest]) -> Verdict:
    if not found:
        return _unjudged(subjects)
    contest = found[0]
    best, (subject, finding) = contest.bars[0], contest.leader
    task, earned, result = subject.task, best.earned, finding.entry.result
    who = f"“{_short(best.label)}”" if len(subjects) > 1 else "The policy"
    who += f", the best of {len(contest.bars)}," * (len(contest.bars) > 1)
    who += f" when {finding.asked}" * bool(finding.asked)
    unit = "per step" if task.continuing else "per episode"
    if finding.measured:
        mark, does, other = task.mean_outcome, "did", "what was logged"
        sentences = _measured(who, earned, unit, mark, finding.place)
    else:
        mark, does, other = 0.0, "is likely to do", "the controller that made the log"
        sentences = _estimated(who, earned, unit, result)
    if len(contest.bars) > 1 and not _above(earned, contest.bars[1].earned.high):
        sentences.append(f"Its lead over “{_short(contest.bars[1].label)}” could be chance.")
    check, confirmed = subject.latest("check"), True
    if check:
        second = gain_in(check)
        confirmed = second is not None and _above(second, 0)
        opinion = "agrees that it is better" if confirmed else "is not sure of that"
        sentences.append(f"A second model, which had no part in choosing it, {opinion}.")
    if len(found) > 1:
        sentences.append(f"This is for {_short(contest.data)}. The other results are below.")
    if unjudged := [x for x in subjects if not x.finding]:
        names = ", ".join(_short(x.name) for x in unjudged[:3]) + ", …" * (len(unjudged) > 3)
        sentences.append(
            f"{len(unjudged)} of the {len(subjects)} runs could not be judged: {names}."
        )

    tone, headline = "unsure", f"The policy is not clearly better or worse than {other}."
    advice = "Gather more evidence before changing anything. " + _advice(result, "unclear")
    timed = finding.measured and not task.continuing
    if mark is None or (timed and task.deadline(result["horizon"]) != task.horizon):
        headline = "The policy was scored, but there is no like figure in the logs to compare with."
    elif any(x.label == best.label for x in unjudged):
        headline = "Some runs of the best policy could not be judged, so its figure may flatter it."
    elif _above(earned, mark) and confirmed:
        tone, headline = "good", f"The policy {does} better than {other}."
        advice = "Try it under supervision, with the usual safety limits in place. "
        advice += _advice(result, "better")
        advice += " A lower --model.critic-pull is a gentler start." * bool(result.get("pull"))
    elif earned.high is not None and earned.high < mark:
        tone, headline = "bad", f"The policy {does} worse than {other}."
        advice = "Do not deploy it. Train for longer, or check the target that it was given."
    bars = [best._replace(label="The policy" if finding.measured else "Its gain", note="")]
    bars += (
        [Bar("The logs", Interval(mark), logged=True)]
        if finding.measured and mark is not None
        else []
    )
    entries = [x.entry for _, x in contest.members[best.label]]
    return Verdict(tone, headline, sentences, bars, advice, entries, not finding.measured)


def _measured(who: str, earned: Interval, unit: str, logged: float | None, place: str) -> list[str]:
    beside = "." if logged is None else f", where the logs average {number(logged)}."
    sure = f"The true figure is probably between {number(earned.low)} and {number(earned.high)}."
    return [
        f"{who} earned {number(earned.value)} {unit}{beside} Higher is better.",
        *[sure] * bool(earned.bounds),
        f"This was measured in a simulator ({place}).",
    ]


def _estimated(who: str, gain: Interval, unit: str, result: dict[str, Any]) -> list[str]:
    return [
        f"{who} is estimated to earn {number(abs(gain.value))} "
        f"{'less' if gain.value < 0 else 'more'} {unit} than that controller, which averaged "
        f"{number(result['logged_return'])}.",
        f"The true gain is probably between {number(gain.low)} and {number(gain.high)}.",
        "It has not been run on the real system.",
        result["assumption"],
    ]


def _advice(result: dict[str, Any], verdict: str) -> str:
    """An estimate's own, if it came to that `verdict` too."""
    return (result.get("verdict") == verdict and result["advice"]) or ""


def _short(name: str) -> str:
    return name if len(name) <= 40 else name[:39] + "…"


def _above(earned: Interval, mark: float | None) -> bool:
    return earned.low is not None and mark is not None and earned.low > mark


def _bar(label: str, runs: list[tuple[Subject, Finding]]) -> Bar:
    first = runs[0][1]
    asked = f"{first.asked}; " * bool(first.asked)
    if len(runs) == 1:
        played = f"95% over {len(first.entry.result.get('returns', ()))} episodes of one run"
        basis = played if first.measured else "90%, from the log"
        return Bar(label, first.earned, asked + basis)
    earned = mean_interval([finding.earned.value for _, finding in runs])
    if not first.measured:  # more seeds do not shrink the error of the model that judged them all
        lows, highs = zip(*(x.earned.bounds or (0, 0) for _, x in runs), strict=True)
        earned = Interval(earned.value, sum(lows) / len(runs), sum(highs) / len(runs))
    basis = "95% over" if first.measured else "90%, the mean of"
    return Bar(label, earned, f"{asked}{basis} {len(runs)} runs")


def _unjudged(subjects: list[Subject]) -> Verdict:
    if refused := [(x, found) for x, found in ranked_estimates(subjects) if found.result["reason"]]:
        (closest, tried), *others = refused
        headline = "These logs cannot tell how well the policy would do."
        sentences = [tried.result["reason"]]
        if others:
            sentences.append(
                f"That is for “{_short(closest.name)}”, which of the {len(refused)} runs keeps "
                "closest to the logged actions."
            )
        advice = "Do not rely on it before it has been tried in a simulator or under supervision. "
        advice += _advice(tried.result, "unclear")
        return Verdict("unsure", headline, sentences, [], advice, [tried])
    sentences = ["Nothing has been measured yet that says how well it would do."]
    advice = "Make this report again with --data and your logs, or with --env and a simulator."
    headline = "The policy is trained, but not yet judged."
    return Verdict("unsure", headline, sentences, [], advice, [])
