"""Rules on what went wrong: ACL codes, findings and growing memory."""

import math
from collections.abc import Collection
from dataclasses import replace

from soak.analysis import coverage
from soak.analysis.claims.ageing import in_doubt
from soak.analysis.detectors.resources import Gauge, gauges
from soak.analysis.gate.results import Measured, Reason
from soak.analysis.gate.samples import Run
from soak.history import History
from soak.i18n import _
from soak.model.findings import KINDS, Coverage


def acl_codes(run: Run, allowed: Collection[str]) -> Measured:
    events = run.history.events
    codes = events.loc[(events["family"] == "acl") & (events["time"] >= 0), "code"].astype(str)
    if banned := codes[~codes.isin(allowed)].tolist():
        measured = Measured.count(len(banned), Reason("codes", names=tuple(dict.fromkeys(banned))))
        return replace(measured, best=lambda _unused: len(banned))
    logs = [row for row in run.diagnosis.coverage if row.source == "log"]
    unread = [row for row in logs if not row.covered]
    if any(row.lapsed for row in unread):
        return Measured.count(0, _lapse(unread), partial=True)
    if len(unread) == len(logs):
        return Measured.missing(Reason("no_logs"))
    return Measured.count(0, Reason("some_logs", names=_names(unread)) if unread else None, partial=bool(unread))


def lost_a_log(run: Run) -> bool:
    return any(row.source == "log" and row.lapsed for row in run.diagnosis.coverage)


def findings(run: Run, kinds: Collection[str], allowed: Collection[str] = ()) -> Measured:
    """Kinds that are named must have had their data. `any` means any that the run set out to watch for."""
    if not run.history.load_of("judged").any(axis=None):
        return Measured.missing(Reason("no_requests"))
    diagnosis = run.diagnosis
    banned = {name for name in KINDS if "any" in kinds or name in kinds}.difference(allowed)
    seen = [each for each in diagnosis.findings if each.kind in banned or set(kinds) & set(each.replaces)]
    found = [each.kind for each in seen if not in_doubt(run, each)]
    if seen and not found:
        doubt = "host_slowed" if seen[0].kind == "slowdown" else "may_level_off"
        return Measured.count(0, Reason(doubt), partial=True)
    if found:
        # An instance that has failed may yet come back, which makes its finding an outage.
        may_mend = () if "outage" in banned else ("instance_failed",)
        lasting = sum(not KINDS[kind].revocable and kind not in may_mend for kind in found)
        note = Reason("findings", findings=tuple(dict.fromkeys(found)))
        return replace(Measured.count(len(found), note), best=lambda _unused: lasting)
    remarks = {remark.kind for remark in diagnosis.remarks}
    shown = banned if "any" in kinds else banned.intersection(kinds)
    memory = run.memory_coverage if "memory_leak" in shown else ()
    blind = {
        name: coverage.blind(memory if name == "memory_leak" else diagnosis.coverage, KINDS[name].needs)
        for name in shown
    }
    # A capacity run or a light open load leaves instances idle on purpose, so only samples count here.
    lapsed = [row for rows in blind.values() for row in rows if row.lapsed and row.source in ("process", "card")]
    if lapsed:
        return Measured.count(0, _lapse(lapsed), partial=True)
    unseen = sorted(name for name in shown if blind[name] or remarks.intersection(KINDS[name].blinded_by))
    return Measured.count(
        0, Reason("unseen", findings=tuple(unseen)) if unseen else None, partial=any(name in kinds for name in unseen)
    )


def if_memory_watched(history: History, measured: Measured) -> Measured:
    """A rule on memory passes only if every instance's memory was watched, and no sampling broke off."""
    gaps = coverage.memory_gaps(coverage.of_history(history, memory=True))
    return replace(measured, note=_lapse(gaps), partial=True) if gaps and not measured.partial else measured


def _lapse(rows: list[Coverage]) -> Reason:
    worst = min(rows, key=lambda row: (not row.lapsed, row.watched_pct))
    like = [row for row in rows if row.source == worst.source]
    return Reason(f"unwatched_{worst.source}", {"pct": math.floor(worst.watched_pct)}, _names(like))


def _names(rows: list[Coverage]) -> tuple[str, ...]:
    names = (
        _("{host} card {card}", host=row.device.host, card=row.device.card) if row.device else row.target or ""
        for row in rows
    )
    return tuple(dict.fromkeys(names))


def growth(history: History, alpha: float) -> Measured:
    """Of the card or instance whose memory grows fastest, as the diagnosis judges it."""
    wanted = ("card_memory_mb", "process_memory_mb")
    series = [(_name(each), each.trend) for each in gauges(history) if each.resource in wanted]
    known = {name: trend for name, trend in series if trend}
    if not known:
        return Measured.missing(Reason("few_memory" if series else "no_memory"))
    # To pass, every series must be shown slow. One is enough to fail, so that side has a Bonferroni correction.
    low = max(trend.per_hour(1 - 2 * alpha / len(known)).low for trend in known.values())
    high = max(trend.per_hour(1 - 2 * alpha).high for trend in known.values())
    worst = max(known, key=lambda name: known[name].rate)
    value = float(known[worst].rate)

    def bounds(times: float) -> tuple[float, float]:
        shrink = times**-1.5  # a slope gains from a longer lever as well as from more samples
        return value - (value - low) * shrink, value + (high - value) * shrink

    return if_memory_watched(history, Measured(value, bounds, Reason("fastest_growth", names=(worst,))))


def _name(gauge: Gauge) -> str:
    card = gauge.device
    return (
        _("{host} card {card} chip {chip}", host=card.host, card=card.card, chip=card.chip)
        if card
        else f"{gauge.targets[0]} RSS"
    )
