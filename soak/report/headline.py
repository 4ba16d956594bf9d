"""The note at the top of a report: the verdict, with like findings told as one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from soak.analysis.evidence import known
from soak.analysis.measures import Ledger
from soak.i18n import Translatable, _, ngettext
from soak.model.claims import Check, Value
from soak.model.errors import quoted_form
from soak.model.findings import KINDS, ClientError, Finding, FindingKind, Pattern
from soak.model.thresholds import SETTLED_S
from soak.report.causes import causes, failed_of
from soak.report.claims import CLAIMS
from soak.report.context import ReportContext
from soak.report.coverage import unwatched
from soak.report.cures import setting_text
from soak.report.findings import answer, cause, first_cause, kinds_of_file, onset, what_happened, workers
from soak.report.gate.labels import rule_title
from soak.report.language import Words, percent
from soak.report.log_errors import new_errors
from soak.report.names import one_line
from soak.report.where import places

_STATES = {
    "live": _("This run is still going; the report shows it so far."),
    "crashed": _(
        "soak itself died before the end; the report shows what it had recorded. “soak resume” continues the run."
    ),
    "stopped": _("The run was ended early with “soak stop”."),
    "interrupted": _("The run was interrupted before its end. “soak resume” continues it."),
    "failed": _("soak could not go on with this run:"),
}
_TOLD_APART = {"model_server", "behind_proxy", "part_unseen"}
# Findings of one kind, told together.
_BEHIND_ROUTER = {
    "instance_failed": ngettext(
        "A worker failed behind the router {names}{when}, and did not come back.",
        "{n} workers failed behind the router {names}{when}, and did not come back.",
    ),
    "outage": ngettext(
        "A worker failed for a while behind the router {names}{when}.",
        "{n} workers failed for a while behind the router {names}{when}.",
    ),
}
_BROKEN = {
    "instance_failed": _("{share} failed for good{when}."),
    "failed_so_far": _("{share} failed{when}, with no recovery so far."),
    "partial": _("{share} began to fail most requests{when}, and never stopped."),
    "never_worked": _("{share} never worked under load."),
    "hang": _("{share} stopped answering{when}."),
    "outage": _("{share} failed for a while{when}."),
}
_SEVERAL: dict[FindingKind, Translatable] = {
    "hang": _("The service stopped answering {n} times{when}."),
    "outage": _("The service had {n} outages{when}."),
    "device_fault": _("There were {n} faults on {cards}{when}."),
    "success_decline": _("Success declined in {n} places{when}."),
    "slowdown": _("The same documents came to take longer in {n} places{when}."),
    "memory_leak": _("Memory grew without levelling off in {n} places."),
    "resource_growth": _("Disk use or descriptors grew without levelling off in {n} places."),
    "poison_document": ngettext(
        "One document causes failures wherever it goes.", "{n} documents cause failures wherever they go."
    ),
    "wrong_output": _("{share} gave the wrong text in answers that claimed success{when}."),
    "output_drift": _("The same documents' output shrank or turned to junk in {n} places{when}."),
}
_BRIEF = _("No fault was seen in {length}, which is too little load to rule out slow ones.")
_UNWATCHED = _("No fault was found in {length} of load, but the {sources} were not fully watched.")
_NOT_ALL_SHOWN = _("No fault was found in {length} of load, but not everything could be checked.")
_SOME_PASSED = _("Of {judged:,} requests that finished, {n:,} succeeded.")
_ALL_PASSED = ngettext(
    "The one request that finished was a success.", "All {n:,} requests that finished were successes."
)
_LOST_TO_ERROR = ngettext(
    "One request stayed unfinished, with this error: {error}.",
    "{n:,} requests stayed unfinished, most with this error: {error}.",
)
_LOST = ngettext(
    "One more request stayed unfinished than was open when the load stopped, and the record does not say why.",
    "{n:,} more requests stayed unfinished than were open when the load stopped, and the record does not say why.",
)
_DROPPED_BY_SOAK = ngettext(
    "One arrival was dropped while soak was short of CPU or ran late.",
    "{n:,} arrivals were dropped while soak was short of CPU or ran late; give it a quieter host, or add load workers.",
)


@dataclass(frozen=True)
class Headline:
    tone: Value
    paragraphs: list[list[str]]  # of sentences, one for each kind of finding

    @property
    def sentences(self) -> list[str]:
        """The first is the verdict."""
        return [sentence for paragraph in self.paragraphs for sentence in paragraph]


def headline(run: ReportContext) -> Headline:
    words = run.words
    told = [sentences for kind in KINDS if (sentences := list(filter(None, of_kind(run, kind))))]
    if suspect := run.diagnosis.suspect:
        document = run.names.documents([suspect.document])
        form = _("The same file, {document}, was in flight at {hits} of the {onsets} onsets.")
        told.append([words(form, document=document, hits=suspect.hits, onsets=suspect.onsets)])
    verdict, limited = run.verdict, soak_limit(words, run.ledger)
    if verdict.value != "bad":
        return Headline(verdict.value, [_short_of_bad(run, limited), *told])
    refuted = dict(verdict.checks("refuted")[::-1])  # the first check of each claim
    unexplained = [
        sentence
        for claim in verdict.claims
        if (check := refuted.get(claim.name)) and not check.finding
        for sentence in refutation(run, check)
    ]
    rest = [*unexplained, *limited, *run.lead, *_gate(run)] if refuted else [*_gate(run), *run.lead, *limited]
    return Headline("bad", [*told, rest] if run.counts["ok"] or not run.counts["failed"] else [rest, *told])


def refutation(run: ReportContext, check: Check) -> list[str]:
    """What stands in place of a finding, where no detector explains a refuted claim."""
    error = _commonest_error(run, list(check.targets or run.tallies.index)) if check.failures else ""
    return list(filter(None, [run.claims.sentence(check, check.text), error, run.claims.sentence(check, check.remedy)]))


def _gate(run: ReportContext) -> list[str]:
    """The rules that the run did not pass. A claim speaks for itself."""
    if not run.gate or run.gate.verdict == "pass":
        return []
    names = [each.rule for each in run.gate.rules if each.verdict == run.gate.verdict and each.rule not in CLAIMS]
    rules = run.words.series(one_line(rule_title(run.words, name)) for name in names)
    if run.gate.verdict == "inconclusive":
        return [run.words("The gate did not settle these rules: {rules}.", rules=rules)] if names else []
    return [run.words("The gate failed: {rules}.", rules=rules) if names else run.words("The gate failed.")]


def _short_of_bad(run: ReportContext, limited: list[str]) -> list[str]:
    """No fault is good news only as far as the claims were shown."""
    words, counts, verdict = run.words, run.counts, run.verdict
    if limited:
        return [*limited, *run.lead]
    blocking = [(name, check) for name, check in verdict.checks("not_shown") if not check.excused]
    if run.lead and run.history.meta.get("scenario", {}).get("capacity"):
        return [*run.lead, *(run.claims.sentence(check, check.text) for _name, check in blocking if counts["ok"])]
    if run.live and not (counts["ok"] or counts["failed"]):
        return [words("The run has begun, and waits for its first answers under load.")]
    if not counts["ok"]:
        return [run.claims.sentence(check, check.text) for _name, check in blocking[:1]]
    # That load is still to come is in the notice of the run's state.
    open_ = [
        run.claims.sentence(check, check.text)
        for name, check in blocking
        if name != "load_arrived" or run.state == "done"
    ]
    length, sources = words.duration(run.load_s), unwatched(words, run.diagnosis.coverage)
    if (run.diagnosis.findings or not run.live) and (open_ or _gate(run)):
        first = [*open_[:3], *_gate(run)]
    elif run.live or blocking:
        first = [words("No fault has been found so far, in {length} of load.", length=length), *open_[:3]]
    elif verdict.value == "good":
        first = [words("No fault was found in {length} of load.", length=length)]
    elif run.history.length_s < SETTLED_S or not sources:
        first = [words(_BRIEF if run.history.length_s < SETTLED_S else _NOT_ALL_SHOWN, length=length)]
    else:
        first = [words(_UNWATCHED, length=length, sources=sources)]
    answered = words(
        _SOME_PASSED if counts["failed"] else _ALL_PASSED, n=counts["ok"], judged=counts["ok"] + counts["failed"]
    )
    return [*run.lead, *first, answered]


def soak_limit(words: Words, ledger: Ledger) -> list[str]:
    """That soak itself was the limit, and how. Empty if it was not."""
    if not ledger.soak_limited:
        return []
    if ledger.damaged:
        form = _("This run cannot pass: it was salvaged from a damaged file, and rows are missing from {tables}.")
        return [words(form, tables=words.series(one_line(name, 40) for name in ledger.damaged))]
    form = _("This run cannot pass: soak itself was the limit, and lost {share} of the load.")
    sentences = [words(form, share=percent(ledger.lost_pct))]
    if ledger.lost:
        error = one_line(words.stored(ledger.error), 300).rstrip(".。")
        sentences.append(words(_LOST_TO_ERROR if ledger.error else _LOST, n=ledger.lost, error=error))
    return sentences + ([words(_DROPPED_BY_SOAK, n=ledger.dropped_by_soak)] if ledger.dropped_by_soak else [])


def state_notice(run: ReportContext) -> str:
    """What a reader must know of a run that did not simply reach its end."""
    state = "live" if run.live else run.state
    notice = run.words(_STATES[state]) if state in _STATES else ""
    return (
        run.words.paragraph([notice, one_line(run.words.stored(run.history.meta.get("reason")), 600)]) if notice else ""
    )


def _commonest_error(run: ReportContext, targets: list[str]) -> str:
    failed = failed_of(run.history)
    failed = failed[failed["target"].isin(targets)]
    if failed.empty:
        return ""
    first = run.history.exact(causes(failed, run.history.events[:0])[:1]).iloc[0]
    error = ClientError(first["outcome"], int(known(first["status"]) or 0), known(first["error"]), first["count"])
    return run.words(
        ngettext("The one failure got {answer}.", "Of {n:,} failures, {count:,} got {answer}."),
        n=len(failed),
        count=error.count,
        answer=answer(run.words, error),
    )


def of_kind(run: ReportContext, kind: FindingKind) -> Iterator[str]:
    """The sentences that tell all the findings of one kind. Some may be empty."""
    words = run.words
    findings = [finding for finding in run.diagnosis.findings if finding.kind == kind]
    for finding in [each for each in findings if _TOLD_APART & set(each.evidence.patterns)]:
        findings.remove(finding)
        yield from (*what_happened(run, finding), *places(run, [finding]), cause(run, finding))
        yield from new_errors(run, [finding])
    if not findings:
        return
    counted = kind in ("instance_failed", "poison_document") or (kind in ("hang", "outage") and findings[0].targets)
    if counted or (len(findings) > 2 and kind in _SEVERAL):
        yield from _together(run, kind, findings)
        yield from places(run, findings)
        yield _shared_cause(run, findings)
        yield from new_errors(run, findings)
        if findings[0].evidence.failing_kinds and len({finding.evidence.failing_kinds for finding in findings}) == 1:
            yield kinds_of_file(words, findings[0].evidence)
    else:
        for finding in findings:
            yield from (*what_happened(run, finding), *places(run, [finding]), cause(run, finding))
            yield from new_errors(run, [finding])
    yield from dict.fromkeys(words.stored(setting_text(each.cure)) for each in findings if each.cure)
    patterns = _shared_patterns(findings)
    if kind in ("instance_failed", "device_fault", "hang") and "health_stayed_green" in patterns:
        yield words("The health check stayed green.")
    if kind == "instance_failed" and "neighbours_well" in patterns and "from_start" not in patterns:
        yield words(
            ngettext(
                "Other instances on the same card are well, so try restarting the process.",
                "Other instances on the same cards are well, so try restarting the processes.",
            ),
            n=len({target for each in findings for target in each.targets}),
        )


def _together(run: ReportContext, kind: FindingKind, findings: list[Finding]) -> Iterator[str]:
    words, first = run.words, findings[0]
    targets = {target for finding in findings for target in finding.targets}
    fleet = len(run.history.targets)
    if len(targets) == fleet != 2:
        share = words("The only instance" if fleet == 1 else "All {n} instances", n=fleet)
    else:
        share = words("{n} of {fleet} instances", n=len(targets), fleet=fleet)
    when = words(" {onset}" if len(findings) == 1 else ", the first {onset}", onset=onset(words, first))
    patterns = _shared_patterns(findings)
    if "behind_router" in patterns and kind in _BEHIND_ROUTER:
        lost = {(finding.targets, workers(run, finding)): None for finding in findings}
        yield words(_BEHIND_ROUTER[kind], n=len(lost), names=run.names.instances(targets), when=when)
        yield words(
            "Workers that failed behind the router: {workers}.", workers=words.series(name for _unused, name in lost)
        )
    elif kind == "instance_failed":
        lasting = "failed_so_far" if run.live else "instance_failed"
        how = "partial" if "partial" in patterns else "never_worked" if "from_start" in patterns else lasting
        yield words(_BROKEN[how], share=share, when=when)
    elif kind == "outage" and patterns & {"repeated", "restart_loop"}:
        yield words(
            "{share} began to fail and come back{when}, up to {n:,} times.",
            share=share,
            when=when,
            n=max(each.evidence.episodes for each in findings),
        )
    elif kind in ("hang", "outage") and targets:
        yield words(_BROKEN[kind], share=share, when=when)
    elif kind == "poison_document":
        documents = dict.fromkeys(document for finding in findings for document in finding.documents)
        yield words(_SEVERAL[kind], n=len(documents))
        yield words(
            ngettext("It is {documents}.", "They are {documents}."),
            n=len(documents),
            documents=run.names.documents(documents),
        )
    else:
        cards = run.names.cards(device for finding in findings for device in finding.devices)
        yield words(_SEVERAL[kind], n=len(findings), cards=cards, share=share, when=when)


def _shared_patterns(findings: list[Finding]) -> set[Pattern]:
    return set.intersection(*(set(finding.evidence.patterns) for finding in findings))


def _shared_cause(run: ReportContext, findings: list[Finding]) -> str:
    """The commonest first cause, claimed for all only if all showed it."""
    firsts = [first_cause(run, finding) for finding in findings]
    counts = Counter(filter(None, firsts))
    if not counts:
        return _cause_of_all(run, findings, "it")
    commonest, times = counts.most_common(1)[0]
    opening = "it" if len(findings) == 1 else "each" if times == len(findings) else "some"
    return _cause_of_all(
        run, [each for each, first in zip(findings, firsts, strict=True) if first == commonest], opening
    )


def _cause_of_all(run: ReportContext, findings: list[Finding], opening: str) -> str:
    """It quotes an error only if that is the commonest of each. Else the findings quote their own."""
    told = [finding.evidence.told[0] if finding.evidence.told else None for finding in findings]
    errors = {each and (each.status, quoted_form(each.outcome, each.error)) for each in told}
    first = findings[0]
    return cause(run, replace(first, evidence=replace(first.evidence, told=())) if len(errors) > 1 else first, opening)
