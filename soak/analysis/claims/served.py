"""Everyone served: each instance, each part behind it and each type of document passed until the end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from soak.analysis.claims.sources import unwatched
from soak.analysis.claims.tolerance import Tolerance
from soak.analysis.estimates import share_bounds
from soak.analysis.gate.samples import BLOCKS, Run, block_of
from soak.analysis.traffic import KINDS, Traffic, target_names
from soak.i18n import Translatable, _
from soak.model import thresholds as limits
from soak.model.claims import Check

_TYPES = {"pdf": _("PDFs"), "image": _("images"), "office": _("Office files")}
_READ = _("Read their errors in the report, and the log of the server at that time.")


@dataclass(frozen=True)
class _Group:
    """Finished requests that must be served, in order of time."""

    what: Translatable
    targets: tuple[str, ...]
    requests: Traffic


def checks(run: Run, tolerance: Tolerance) -> Iterator[Check]:
    if run.ledger.failed and not run.ledger.ok:
        yield Check("refuted", _("No request succeeded: {n:,} failed.", n=run.ledger.failed), _READ, failures=True)
        return
    if run.stepped:  # it overloads the service and leaves instances idle on purpose, and each step is judged apart
        return
    found = [*_failing(run, tolerance), *_silent(run)]
    gaps = [row for row in run.diagnosis.coverage if row.source == "health" and not row.covered]
    found += unwatched(
        [row for row in gaps if row.why == "behind_proxy"],
        _("soak cannot see behind the proxy {names}, which may hide a dead server."),
        _("Run soak as root on the proxy's host, or list the servers behind it in [[parts]] tables."),
    )
    found += _unanswering(run)
    found += unwatched(
        [row for row in gaps if row.why != "behind_proxy"],
        _("The workers or model servers {names} were not fully watched."),
        _("Give an address that this host reaches in a [[parts]] table."),
    )
    yield from found or [Check("proved", _("Each instance passed each type of document until the end."))]


def _unanswering(run: Run) -> Iterator[Check]:
    """Servers behind a proxy whose last health checks timed out, though no request did."""
    parts, blamed = run.history.parts, [part for each in run.diagnosis.findings for part in each.parts]
    health = run.history.health
    asked = health[health["target"].isin(parts.loc[parts["proxy"].notna(), "part"]) & ~health["target"].isin(blamed)]
    last = asked.groupby("target", observed=True).tail(limits.MILD_SAMPLES)
    silent = last.groupby("target", observed=True)["timed_out"].sum() >= limits.MILD_SAMPLES
    if silent.any():
        text = _("{names} stopped answering health checks, so it is either busy or hung behind its proxy.")
        remedy = _("Once the load has ended, ask it for its health yourself.")
        yield Check("not_shown", text, remedy, excused=True, targets=tuple(silent.index[silent]))


def _groups(run: Run) -> Iterator[_Group]:
    history, judged = run.history, run.traffic[run.traffic.judged]
    kinds = [kind for kind in np.unique(judged.kind) if kind >= 0]
    kinds = kinds if kinds[1:] else []
    for kind in kinds if len(history.targets) > 1 else ():
        theirs = judged[judged.kind == kind]
        yield _Group(_TYPES[KINDS[kind]], target_names(history, theirs.target), theirs[np.argsort(theirs.start)])
    for place, name in enumerate(history.targets["target"]):
        own = judged.on(place)
        yield _Group(_("requests"), (name,), own)
        yield from (_Group(_TYPES[KINDS[kind]], (name,), own[own.kind == kind]) for kind in kinds)


def _failing(run: Run, tolerance: Tolerance) -> Iterator[Check]:
    """Groups that fail past their tolerance, or that end in failures. Each test has a Bonferroni correction."""
    tests = sum(len(group.requests) > 0 for group in _groups(run))
    # Failures that strike everyone alike are for "nothing is unexplained" to judge.
    fleet_pct = 100 * run.ledger.failed / max(run.ledger.ok + run.ledger.failed, 1)
    limit_pct = limits.GROUP_FAILURE_RATIO * max(tolerance.failure_pct, 100 - Tolerance.success_pct, fleet_pct)
    if tolerance.instance_success_pct is not None:
        limit_pct = max(limit_pct, 100 - tolerance.instance_success_pct)
    usual = min(max(limit_pct / 100, limits.BURST_FAILURE_RATE), limits.BROKEN_FAILURE_RATE)
    streak_needed = math.log(limits.GROUP_CHANCE / max(tests, 1)) / math.log(usual)
    named: set[tuple[str, str]] = set()
    for group in _groups(run):
        requests, count = group.requests, len(group.requests)
        if not requests.failed.any() or {(group.targets[0], group.what), (group.targets[0], "requests")} & named:
            continue
        streak = int(np.argmax(requests.ok[::-1])) if requests.ok.any() else count
        blocks = block_of(run.history, requests.start)
        failed, sent = (np.bincount(blocks, weights, BLOCKS).astype(float) for weights in (requests.failed, None))
        low = share_bounds(failed, sent, count, limits.GROUP_CHANCE / tests)[0]
        if streak >= streak_needed:
            text = _("The last {n:,} {what} sent to {names} all failed.", n=streak, what=group.what, names="")
            check = Check(
                "refuted", text, _READ, failures=True, targets=group.targets, onset_s=float(requests.start[-streak])
            )
        elif 100 * low > limit_pct:
            text = _(
                "{failed_pct} of the {what} sent to {names} failed, against {fleet_pct} of all requests.",
                failed_pct=100 * float(requests.failed.mean()),
                what=group.what,
                names="",
                fleet_pct=fleet_pct,
            )
            onset_s = float(requests.start[requests.failed][0])
            check = Check("refuted", text, _READ, failures=True, targets=group.targets, onset_s=onset_s)
        elif streak == count or (streak >= limits.MIN_DOCUMENT_FAILURES and fleet_pct < 100 * usual / 2):
            text = _("The last {what} sent to {names} failed, too few to tell why.", what=group.what, names="")
            check = Check("not_shown", text, _("Run longer."), targets=group.targets)
        else:
            continue
        named |= {(target, group.what) for target in group.targets}
        yield check


def _silent(run: Run) -> Iterator[Check]:
    """Instances that answered nothing, or nothing for longer at the end than they ever had before."""
    history, traffic = run.history, run.traffic
    usual_s = max(limits.SILENCE_FACTOR * traffic[traffic.ok].longest_s, limits.MIN_LIVE_SILENCE_S)
    never: list[int] = []
    first_open: list[int] = []
    waiting: list[int] = []
    idle: list[int] = []
    for place in range(len(history.targets)):
        own = traffic.on(place)
        if not len(ends := np.sort(own.end[own.judged])):
            (first_open if len(own) else never).append(place)
        elif history.length_s - ends[-1] > max(usual_s, limits.SILENCE_FACTOR * np.diff(ends).max(initial=0)):
            since = own.start[own.judged].max()
            still_open = ~own.judged & (own.start >= since) & (own.start < history.length_s - usual_s)
            (waiting if still_open.any() else idle).append(place)
    if never:
        text = _("No request to {names} was answered under load.")
        remedy = _("Run longer, with at least as many --workers as targets.")
        yield Check("not_shown", text, remedy, targets=target_names(history, never))
    if first_open:
        text = _("The first request to {names} had no answer yet.")
        remedy = _("Wait for it or, if the run has ended, run for longer than a request takes.")
        yield Check("not_shown", text, remedy, targets=target_names(history, first_open))
    if waiting:
        text = _("A request to {names} was still open long past the usual time.")
        remedy = _("Run past --timeout to see whether it hung.")
        yield Check("not_shown", text, remedy, targets=target_names(history, waiting))
    if idle:
        text, remedy = _("Nothing was sent to {names} towards the end."), _("Keep load on each instance to the end.")
        varied = any(history.meta.get("scenario", {}).get(key) for key in ("shape", "rate"))
        yield Check("not_shown", text, remedy, excused=varied, targets=target_names(history, idle))
