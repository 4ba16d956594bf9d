"""The verdict on a comparison, whose sides were sent the same documents in pairs. It holds whenever it is asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from soak.analysis import causes
from soak.analysis.claims import Tolerance, assess
from soak.analysis.estimates import SequentialMean
from soak.analysis.gate import changes, comparability, judge, texts
from soak.analysis.gate.results import Judgement, Measured, Reason, Rule, Uncertainty
from soak.analysis.gate.samples import Run, text_quantity
from soak.errors import UsageError
from soak.history import History
from soak.i18n import _
from soak.model import known_causes, thresholds
from soak.model.findings import KINDS
from soak.model.outcomes import ABANDONED
from soak.scenario.compare import SIDES
from soak.scenario.gate import Gate
from soak.scenario.model import Scenario
from soak.scenario.reading import validate

# For each quantity of a pair, the size of the one difference that its interval allows for without having seen it.
_UNSEEN = dict.fromkeys(("time", "text", "content"), math.log(thresholds.UNSEEN_RATIO)) | {"failed": 1, "odd": 1}
# The host or the corpus can cause these on both sides alike, and the pairs show whether the candidate has more of them.
# The failures that they bring must still be within the tolerance.
_SHOWN_BY_PAIRS = ("slowdown", "outlier", "success_decline", "poison_document")


@dataclass(frozen=True)
class Sides:
    """A comparison as two runs."""

    candidate: Run
    baseline: Run

    @classmethod
    def of(cls, history: History) -> "Sides":
        stored = history.meta.get("scenario", {})
        if not stored.get("compare"):
            raise UsageError(_("--swapped combines two runs of `soak compare`, and one of these is not. Name another."))
        scenario = validate(Scenario, stored, _("the run's scenario"))

        def run(side: Scenario) -> Run:
            meta = history.meta | {"scenario": side.model_dump(mode="json", exclude_none=True)}
            return Run(replace(history.only(side.targets), meta=meta))

        return cls(run(scenario.side("candidate")), run(scenario.side("baseline")))

    @cached_property
    def pairing(self) -> dict[str, list[str]]:
        """Its `mode`, and the hardware of the `baseline` and of the `candidate`. Empty until the load begins."""
        return dict(self.candidate.history.meta.get("pairing", {}))

    @property
    def placed_apart(self) -> bool:
        return self.pairing.get("baseline") != self.pairing.get("candidate")

    @property
    def alike(self) -> bool:
        """Both sides are one version of the server, and are asked for the same."""
        runs = (self.candidate, self.baseline)
        asked = [[run.history.meta["scenario"].get(key) for key in ("backend", "options")] for run in runs]
        return len(_servers(self.candidate) | _servers(self.baseline)) == 1 and asked[0] == asked[1]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Candidate less baseline, for each quantity, by turn.

        Rounds count only up to the first that is still open, or slow answers would be missing from the newest ones.
        """
        runs = (self.candidate, self.baseline)
        odd = texts.odd_against(self.baseline, runs, alike=self.alike)
        tables = (
            pd.DataFrame(run.values, run.finished["turn"]).assign(odd=each) for run, each in zip(runs, odd, strict=True)
        )
        ours, theirs = (table.groupby(level=0).first() for table in tables)
        known = self.candidate.finished.groupby("turn")[["round", "document", "start"]].first()
        pairs = (ours - theirs).dropna(subset="failed").join(known)
        load = pd.concat([run.history.load[["start", "end", "error", "round"]] for run in runs])
        waiting = load["end"].isna() | (load["error"] == ABANDONED)
        first_open = load.loc[waiting & (load["start"] >= self.candidate.history.spans["start"].max()), "round"].min()
        return pd.DataFrame(pairs[~(pairs["round"] >= first_open)])

    def mean(self, quantity: str, until: float = math.inf) -> SequentialMean | None:
        pairs = self.pairs[self.pairs["start"] <= until].dropna(subset=quantity)
        rounds = pairs.groupby("round")[quantity].agg(["sum", "size"])
        sums, sizes = rounds.to_numpy(float).T
        return SequentialMean.of(sums, sizes, _UNSEEN[quantity]) if len(sums) else None


def judge_pairs(sides: Sides, gate: Gate, swapped: dict[str, Sides], *, brief: bool = False) -> Judgement:
    """`swapped` holds at most one earlier comparison, by its name. A `brief` judgement has only its rules."""
    run, runs, alpha = sides.candidate, [sides.candidate, sides.baseline], 1 - gate.confidence / 100
    unlike = {name: reasons for name, other in swapped.items() if (reasons := tuple(_not_swapped(sides, other)))}
    both = [sides, *(other for name, other in swapped.items() if name not in unlike)]
    # The gate's own intervals are for one look, so they get a Bonferroni correction for all that a run can have.
    uncertainty = Uncertainty(alpha / thresholds.MAX_LOOKS, gate.run_noise / 100)

    def change(quantity: str, shown: Callable[[float], float], lacking: str) -> Measured:
        if not (measured := until(quantity, shown, math.inf)):
            return Measured.missing(Reason(lacking))

        def course() -> pd.DataFrame:
            times = np.linspace(0, run.history.length_s, 31)
            seen = {time: each for time in times[:-1] if (each := until(quantity, shown, time))} | {times[-1]: measured}
            rows = [(each.value, *each.bounds(1)) for each in seen.values()]
            return pd.DataFrame(rows, list(seen), ["value", "low", "high"])

        return replace(measured, course=course)

    def until(quantity: str, shown: Callable[[float], float], time: float) -> Measured | None:
        """Each run weighs the same, so that what the hardware adds to one it takes from the other."""
        means = [mean for each in both if (mean := each.mean(quantity, time if each is sides else math.inf))]
        if len(means) < len(both):
            return None
        value = float(np.mean([mean.value for mean in means]))

        def bounds(times: float) -> tuple[float, float]:
            margin = math.hypot(means[0].margin(alpha, times), *(mean.margin(alpha) for mean in means[1:])) / len(means)
            low, high = sorted((shown(value - margin), shown(value + margin)))
            return low, high

        return Measured(shown(value), bounds)

    speed = Measured.missing(Reason("not_comparable")) if unlike else change("time", changes.rise_pct, "no_pairs")
    speed_rule = _unless_aged(sides, replace(judge.comparison(gate, "max_slowdown", "", speed), asked=True))
    failures = change("failed", _points, "no_requests")
    length = text_quantity([one for each in both for one in (each.candidate, each.baseline)])
    text = change(length, lambda logs: -changes.rise_pct(logs), "no_text")
    own = gate.model_copy(update={"min_docs_per_s": None, "min_pages_per_s": None})  # rounds set the pace
    own = own.model_copy(update={"allow_findings": [*gate.allow_findings, *_SHOWN_BY_PAIRS]})
    tolerance = Tolerance.of(gate, uncertainty.alpha)
    if gate.min_success is None:
        tolerance = replace(tolerance, success_pct=_success_needed(sides.baseline))
    claims = assess(run, tolerance)
    rules = [
        speed_rule,
        judge.comparison(gate, "max_failure_rise", "_by_requests", failures),
        judge.comparison(gate, "max_output_loss", "", text),
        *judge.memory_rules(runs, gate, uncertainty),
        *judge.own_rules(run, own, uncertainty, claims, tolerance.success_pct),
        *judge.load_done(run),
    ]
    limit = gate.max_wrong_output or thresholds.TEXT_TOLERANCE_POINTS
    rules.append(Rule("max_wrong_output_rise", limit, "points", change("odd", _points, "no_text"), asked=False))
    # A measure that is past its limit so far holds the verdict back, though nobody asked for it.
    rules = [replace(rule, asked=True) if rule.verdict == "inconclusive" and rule.is_past else rule for rule in rules]
    judgement = judge.conclude(
        runs[:1] if brief else runs, rules, claims, gate, replace(uncertainty, alpha=alpha), unlike
    )
    settled = bool(unlike) or _settled(sides, judgement, alone=not swapped)
    judgement = replace(judgement, pairing=_summary(sides), settled=settled)
    if brief:
        return judgement
    return replace(
        judgement,
        changed=tuple(texts.changed_documents(run.history, sides.baseline.history)),
        remarks=(*_remarks(sides, [name for name in swapped if name not in unlike]), *judgement.remarks),
    )


def _unless_aged(sides: Sides, speed: Rule) -> Rule:
    """A side that has served much more, and is known to slow with use, loses nothing by being the slower."""
    for reason in _uneven(sides):
        before, now = reason.values.values()
        older, unearned = (sides.baseline, "pass") if before > now else (sides.candidate, "fail")
        if speed.verdict == unearned and known_causes.slow_with_use(causes.servers(older.history)):
            return replace(speed, measured=Measured.missing(reason, speed.measured.value))
    return speed


def _uneven(sides: Sides) -> Iterator[Reason]:
    """Each has the baseline's figure and then the candidate's."""
    pairing = sides.candidate.history.meta.get("pairing", {})
    for kind, names in (("uneven_work", ("baseline", "run")), ("uneven_ages", ("baseline_s", "run_s"))):
        if values := pairing.get(kind):
            yield Reason(kind, {name: values[name] for name in names})


def _success_needed(baseline: Run) -> float:
    """A few files that both sides refuse do not fail a candidate. With many, the pairs say little of either side."""
    failed_pct = math.ceil(
        100 - np.nan_to_num(np.fmin(baseline.cells.by_requests(), baseline.cells.by_time()), nan=100)
    )
    return max(thresholds.DEFAULT_SUCCESS_PCT - failed_pct, 100 - thresholds.SHARED_FAILURE_PCT)


def _servers(run: Run) -> set[str]:
    return set(map(str, run.history.targets[["version", "generation", "model", "api"]].to_numpy().tolist()))


def _points(share: float) -> float:
    return 100 * min(max(share, -1), 1)


def _settled(sides: Sides, judgement: Judgement, *, alone: bool) -> bool:
    """Whether to stop. It asks more than the verdict does, so that every rule has had a fair look."""
    rules = {rule.name: rule for rule in judgement.rules if rule.name != "min_load_done"}
    speed, history = rules["max_slowdown"], sides.candidate.history
    # A run that is to be combined with a swapped one must be precise as well as decided.
    low, high = (math.log1p(max(end / 100, -0.999)) for end in speed.interval)
    precise = not (alone and sides.placed_apart) or high - low <= 2 * math.log1p(max(speed.limit, 1) / 100)
    period_s = Scenario.model_validate(history.meta["scenario"]).sidecar.sample_every
    sampled = history.load_s >= max(thresholds.MIN_COMPARE_S, thresholds.MIN_PERIODS * period_s)
    if failed := [name for name, rule in rules.items() if rule.verdict == "fail"]:
        return any(precise if name == speed.name else sampled or "memory" not in name for name in failed)
    passed = all(rule.verdict == "pass" for rule in rules.values())
    return passed and precise and sampled and len(sides.pairs) >= thresholds.MIN_PAIRS


def _summary(sides: Sides) -> Reason:
    history = sides.candidate.history
    values = {"n": len(sides.pairs), "sent": sides.pairs["document"].nunique(), "of": len(history.documents)}
    return Reason(f"paired_{sides.pairing.get('mode', 'interleave')}", dict(values))


def _remarks(sides: Sides, combined: list[str]) -> Iterator[Reason]:
    if combined:
        yield Reason("combined", names=tuple(combined))
    elif sides.placed_apart:
        yield Reason("placed_apart", names=tuple("; ".join(sides.pairing[side]) for side in SIDES))
    yield from _uneven(sides)
    counts = {"run": len(sides.candidate.history.targets), "baseline": len(sides.baseline.history.targets)}
    if counts["run"] != counts["baseline"]:
        yield Reason("uneven_sides", dict(counts))
    if broken := [each.kind for each in sides.baseline.diagnosis.findings if KINDS[each.kind].breakdown]:
        yield Reason("baseline_broke", findings=tuple(dict.fromkeys(broken)))


def _not_swapped(now: Sides, before: Sides) -> Iterator[Reason]:
    """Why two comparisons are not of the same builds, each on the other's hardware."""
    roles = ((now.candidate, before.candidate), (now.baseline, before.baseline))
    yield from {each.kind: each for runs in roles for each in comparability.differences(*runs)}.values()

    def processes(run: Run) -> set[tuple[object, ...]]:
        return set(run.history.targets[["host", "pid"]].dropna().itertuples(index=False))

    moved = processes(now.candidate) & (processes(before.baseline) - processes(before.candidate))
    if moved and now.alike:  # else it may be the options that have changed places
        yield Reason("same_process")
    if any(_servers(one) != _servers(other) for one, other in roles):
        yield Reason("other_builds")
    if [now.pairing.get(side) for side in SIDES] != [before.pairing.get(side) for side in SIDES[::-1]]:
        yield Reason("not_swapped")
