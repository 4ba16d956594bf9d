"""It did not age: the same documents cost no more at the end than at the start, and nothing grows without a plateau."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from soak.analysis import coverage, cpu, gradual, speed, trend
from soak.analysis.claims.sources import unwatched
from soak.analysis.estimates import Variance, by_length
from soak.analysis.gate.neighbours import Neighbours
from soak.analysis.gate.samples import Run
from soak.analysis.measures import Floats
from soak.analysis.traffic import target_names
from soak.history import History
from soak.i18n import _
from soak.model import thresholds as limits
from soak.model.claims import Check
from soak.model.findings import Estimate, Finding

_BATCHES = 5  # at each end of the run
_BY_HOST = Check(
    "not_shown",
    _("The service slowed as other work came to its host or cards, which can explain it."),
    _("Run again on a quiet host, or use `soak compare`."),
    kind="slowdown",
)
_EXTEND = _("Add load with `soak resume --extend`, to see whether it levels off.")


def checks(run: Run) -> Iterator[Check]:
    if run.stepped:
        return
    if run.history.load_s < limits.SETTLED_S:
        text = _("{length_s} is too little load to rule out slow faults.", length_s=run.history.load_s)
        remedy = _("Run for at least {needed_s}, and for as long as it must last.", needed_s=limits.SETTLED_S)
        yield Check("not_shown", text, remedy, excused=True)
    if not run.history.meta.get("scenario", {}).get("compare"):  # whose pairs measure speed free of the host
        yield _time(run)
        yield from _cpu(run)
    yield from _growth(run)


def _time(run: Run) -> Check:
    """The last quarter against the first, like for like, on the fleet and on each instance."""
    history, judged = run.history, run.traffic[run.traffic.judged]
    sample = speed.log_times(history, judged, gradual.like_load(history, judged)[0], stand_ins=False)
    few = Check(
        "not_shown",
        _("Too few documents were sent both early and late to compare their times."),
        _("Run longer, or with fewer documents."),
        excused=True,
    )
    if len(sample.values) < trend.MIN_VALUES:
        return few
    limit = limits.AGEING_RATIO * speed.least(history, sample, limits.SLOWER)
    # At one load, a queue that grows is part of the ageing, so it is not taken out as the detector takes it.
    if not (rises := _rises(replace(sample, queue=np.zeros_like(sample.queue)))):
        return few
    who, worst = max(rises, key=lambda each: (each[1].low > limit, each[1].value))
    if worst.value <= limit:
        text = _(
            "The same documents took {rise_pct} longer at the end than at the start, within {limit_pct}.",
            rise_pct=100 * math.expm1(max(worst.value, 0)),
            limit_pct=100 * math.expm1(limit),
        )
        return Check("proved", text) if rises[0][1].high <= limit else few
    middle, targets = history.length_s / 2, target_names(history, who)
    theirs = [each for each in run.usages if each.owner in targets]
    if theirs and cpu.Change.of(theirs).explanation(history.length_s) == "host_busy":
        return _BY_HOST
    if by_host := _host_slowed(history, middle, None):
        return by_host
    text = _(
        "On {names} the same documents took {rise_pct} longer at the end than at the start.",
        names="",
        rise_pct=100 * math.expm1(worst.value),
    )
    load_known = history.spans[["workers", "rate"]].notna().any(axis=None)
    if not load_known and all(rise.value <= limit for _who, rise in _rises(sample)):
        remedy = _("More requests were in flight by then, and the run does not say why. Run again at one load.")
        return Check("not_shown", text, remedy, targets=targets, kind="slowdown")
    if worst.low <= limit:
        return Check("not_shown", text, _("Run longer."), targets=targets, kind="slowdown")
    remedy = _("Read the log of the server, and try a restart.")
    return Check("refuted", text, remedy, targets=targets, kind="slowdown", onset_s=middle)


def _cpu(run: Run) -> Iterator[Check]:
    """The end against the start, on each instance and model server. A run with no samples of them rests on time."""
    history, usages = run.history, {each.owner: each for each in run.usages if each.judged}
    if not (costs := [each for each in run.diagnosis.cpu if each.target in usages]):
        return
    worst = max(costs, key=lambda each: each.ratio.value)
    change, rise_pct = cpu.Change.of([usages[worst.target]]), 100 * max(worst.ratio.value - 1, 0)
    limit, targets = (
        limits.AGEING_RATIO * change.least(history.length_s),
        target_names(history, usages[worst.target].fronts),
    )
    varied = Check("not_shown", _("CPU a request varied too much to compare."), _("Run longer."), excused=True)
    if math.log(worst.ratio.value) <= limit:
        text = _(
            "They took {rise_pct} more CPU, within {limit_pct}.", rise_pct=rise_pct, limit_pct=100 * math.expm1(limit)
        )
        yield Check("proved", text) if np.log([each.ratio.high for each in costs]).mean() <= limit else varied
    elif change.explanation(history.length_s) == "more_work":  # else its time is the evidence
        text = _(
            "On {names} the same documents took {rise_pct} more CPU at the end than at the start.",
            names="",
            rise_pct=rise_pct,
        )
        # Bonferroni's correction, by way of the normal quantiles, since the worst of them all was taken.
        wider = special.ndtri(np.array([0.025, limits.GROUP_CHANCE]) / len(costs)) / special.ndtri(0.025)
        likely, certain = math.log(worst.ratio.value) - wider * math.log(worst.ratio.value / worst.ratio.low)
        if likely <= 0 and np.log([each.ratio.value for each in costs]).mean() <= limit:
            yield varied  # one of many is past the limit by chance
        elif certain <= limit:
            yield Check("not_shown", text, _("Run longer."), targets=targets, kind="slowdown")
        else:
            remedy = _("Read the log of the server, and try a restart.")
            yield Check("refuted", text, remedy, targets=targets, kind="slowdown", onset_s=history.length_s / 2)


def _rises(sample: speed.Matched) -> list[tuple[list[int], Estimate]]:
    """In log time: of the fleet, and then of each instance."""
    requests, slowness = sample.requests, speed.slowness(sample)
    places = np.unique(requests.target).tolist()
    groups = [(places, slice(None)), *(([place], requests.place(place)) for place in places if places[1:])]
    alpha = limits.GROUP_CHANCE / len(groups)
    return [(who, rise) for who, rows in groups if (rise := _rise(requests.start[rows], slowness[rows], alpha))]


def _rise(times: Floats, values: Floats, alpha: float) -> Estimate | None:
    """With an interval by batch means, since neighbouring requests share their noise."""
    batch = speed.time_blocks(times, 4 * _BATCHES)
    counts = np.bincount(batch, minlength=4 * _BATCHES)
    means = np.bincount(batch, values, 4 * _BATCHES) / np.maximum(counts, 1)
    early, late = (means[end][counts[end] > 0] for end in (slice(_BATCHES), slice(-_BATCHES, None)))
    if min(len(early), len(late)) < _BATCHES - 1:
        return None
    value, margin = float(late.mean() - early.mean()), (Variance.of_mean(early) + Variance.of_mean(late)).margin(alpha)
    return Estimate(value, value - margin, value + margin)


def _growth(run: Run) -> Iterator[Check]:
    """`soak.analysis.growth` fits each series, and its findings refute the claim. Here: was there a series to fit?"""
    gaps = coverage.memory_gaps(run.memory_coverage)
    text, remedy = _("Memory was not fully watched."), _("Run soak, or its sidecar, on the host of the server.")
    if gaps:
        yield from unwatched(gaps, text, remedy)
    if any(remark.kind == "late_growth" for remark in run.diagnosis.remarks):
        text = _("Growth began at the very end, and had no plateau yet.")
        yield Check("not_shown", text, _EXTEND, kind="memory_leak")
    elif not gaps:
        yield Check("proved", _("Memory did not grow without a plateau."))


def in_doubt(run: Run, finding: Finding) -> Check | None:
    """A finding that other work on the host, or a cache, can explain does not show that the service aged."""
    if "may_level_off" in finding.evidence.patterns:
        text = _("Memory was still growing at the end, as a leak or a cache that fills slowly would.")
        return Check("not_shown", text, _EXTEND, targets=finding.targets, kind=finding.kind)
    if finding.kind != "slowdown" or "more_work" in finding.evidence.patterns:
        return None
    return _host_slowed(run.history, finding.onset_s, finding.recovered_s)


def _host_slowed(history: History, since: float, until: float | None) -> Check | None:
    explained = Neighbours.of(history, since, until).explains(Neighbours.of(history, 0, max(since, 1e-3)))[0]
    return _BY_HOST if explained > math.log1p(by_length(history.length_s, limits.SLOWER)) else None
