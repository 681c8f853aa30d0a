"""A report's conclusions: the plain words of its first screen, and the comparison of runs."""

import math
from typing import NamedTuple

from seqrl.evaluation.statistics import Interval, mean_interval
from seqrl.grids.summary import Comparison, Score, compare, on_one_scale
from seqrl.reports.subjects import Finding, Subject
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


class Contest(NamedTuple):
    """Runs that were judged the same way on the same data."""

    data: str
    place: str
    measured: bool
    bars: list[Bar]
    """The best first."""
    members: dict[str, list[tuple[Subject, Finding]]]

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
    best = contest.bars[0]
    subject, finding = contest.members[best.label][0]
    task, earned = subject.task, best.earned
    unit = "per step" if task.continuing else "per episode"
    logged = task.mean_outcome if finding.measured else finding.entry.result["logged_return"]
    timed = finding.measured and not task.continuing
    longer = timed and task.deadline(finding.entry.result["horizon"]) != task.horizon
    verb = "earned" if finding.measured else "is estimated to earn"
    who = f"“{_short(best.label)}”" if len(subjects) > 1 else "The policy"
    who += f", the best of {len(contest.bars)}," * (len(contest.bars) > 1)
    who += f" when {finding.asked}" * bool(finding.asked)
    sentences = [
        f"{who} {verb} {number(earned.value)} {unit}"
        + ("." if logged is None else f", where the logs average {number(logged)}.")
        + " Higher is better."
    ]
    if earned.bounds:
        sentences.append(
            f"The true figure is probably between {number(earned.low)} and {number(earned.high)}."
        )
    sentences.append(
        f"This was measured in a simulator ({finding.place})."
        if finding.measured
        else "This comes from a model of the logs, and holds only if they record all that the "
        "operators went by. The policy has not been run on the real system."
    )
    if len(contest.bars) > 1 and not _above(earned, contest.bars[1].earned.high):
        sentences.append(f"Its lead over “{_short(contest.bars[1].label)}” could be chance.")
    if len(found) > 1:
        sentences.append(f"This is for {_short(contest.data)}. The other results are below.")

    if unjudged := [x for x in subjects if not x.finding]:
        names = ", ".join(_short(x.name) for x in unjudged[:3]) + ", …" * (len(unjudged) > 3)
        sentences.append(
            f"{len(unjudged)} of the {len(subjects)} runs could not be judged: {names}."
        )

    does = "did" if finding.measured else "is likely to do"
    tone, headline = "unsure", "The policy is not clearly better or worse than what was logged."
    advice = "Gather more evidence before changing anything."
    if logged is None or longer:
        headline = "The policy was scored, but there is no like figure in the logs to compare with."
    elif any(x.label == best.label for x in unjudged):
        headline = "Some runs of the best policy could not be judged, so its figure may flatter it."
    elif _above(earned, logged):
        tone, headline = "good", f"The policy {does} better than what was logged."
        advice = (
            "Try it for a limited time under supervision, with the usual safety limits in place."
        )
    elif earned.high is not None and earned.high < logged:
        tone, headline = "bad", f"The policy {does} worse than what was logged."
        advice = "Do not deploy it. Train for longer, or check the target that it was given."
    bars = [best._replace(label="The policy", note="")]
    bars += [] if logged is None else [Bar("The logs", Interval(logged), logged=True)]
    entries = [x.entry for _, x in contest.members[best.label]]
    return Verdict(tone, headline, sentences, bars, advice, entries)


def _short(name: str) -> str:
    return name if len(name) <= 40 else name[:39] + "…"


def _above(earned: Interval, mark: float | None) -> bool:
    return earned.low is not None and mark is not None and earned.low > mark


def _bar(label: str, runs: list[tuple[Subject, Finding]]) -> Bar:
    first = runs[0][1]
    asked = f"{first.asked}; " * bool(first.asked)
    if len(runs) == 1:
        played = f"95% over {len(first.entry.result.get('returns', ()))} episodes of one run"
        basis = played if first.measured else "90%, from the model"
        return Bar(label, first.earned, asked + basis)
    earned = mean_interval([finding.earned.value for _, finding in runs])
    if not first.measured:  # more seeds do not shrink the error of the model that judged them all
        lows, highs = zip(*(x.earned.bounds or (0, 0) for _, x in runs), strict=True)
        earned = Interval(earned.value, sum(lows) / len(runs), sum(highs) / len(runs))
    basis = "95% over" if first.measured else "90%, the mean of"
    return Bar(label, earned, f"{asked}{basis} {len(runs)} runs")


def _unjudged(subjects: list[Subject]) -> Verdict:
    if tried := next((x for subject in subjects if (x := subject.latest("estimate"))), None):
        headline = "These logs cannot tell how well the policy would do."
        advice = "Do not rely on it before it has been tried in a simulator or under supervision."
        return Verdict("unsure", headline, [tried.result["reason"]], [], advice, [tried])
    sentences = ["Nothing has been measured yet that says how well it would do."]
    advice = "Make this report again with --data and your logs, or with --env and a simulator."
    headline = "The policy is trained, but not yet judged."
    return Verdict("unsure", headline, sentences, [], advice, [])
