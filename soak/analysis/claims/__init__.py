"""The evidence for each claim of `soak.model.claims`: one module for each, with a `checks(run, tolerance)`.

A check measures what must hold, and needs no theory of how it might break. The detectors' findings explain a
refutation; where none does, the check is the finding.
"""

from collections.abc import Iterator

from soak.analysis.claims import ageing, lives, load, served, text, unexplained
from soak.analysis.claims.tolerance import Tolerance
from soak.analysis.gate.samples import Run
from soak.i18n import _
from soak.model.claims import Check, Claim
from soak.model.findings import KINDS, ClaimName

__all__ = ["Tolerance", "assess", "refuted_during"]


def assess(run: Run, tolerance: Tolerance | None = None) -> tuple[Claim, ...]:
    tolerance = tolerance or Tolerance()
    checks: dict[ClaimName, list[Check]] = {
        "load_arrived": list(load.checks(run, tolerance)),
        "everyone_served": list(served.checks(run, tolerance)),
        "text_right": list(text.checks(run, tolerance)),
        "no_ageing": [*ageing.checks(run), *lives.checks(run)],
        "nothing_unexplained": list(unexplained.checks(run, tolerance)),
    }
    if not (run.ledger.ok or run.ledger.failed):
        unasked = [Check("not_shown", _("No request of the load finished."))]
        checks = {
            name: [each for each in own if each.status != "proved"] or unasked.copy() for name, own in checks.items()
        }
    for finding in run.diagnosis.findings:
        found = Check("refuted", _("See the findings."), finding=finding, kind=finding.kind, onset_s=finding.onset_s)
        checks[KINDS[finding.kind].refutes].append(ageing.in_doubt(run, finding) or found)
    if run.stepped:  # it is short on purpose, and its closing step stands in for what a soak would show
        checks = {name: [each for each in own if not each.excused] for name, own in checks.items()}
    return tuple(Claim(name, tuple(own)) for name, own in checks.items() if own)


def refuted_during(run: Run, start: float, end: float) -> Iterator[ClaimName]:
    """The claims that do not hold in one part of a run, such as a step of `soak capacity`."""
    if load.cached(run):
        yield "load_arrived"
    for finding in run.diagnosis.findings:
        if KINDS[finding.kind].breakdown and finding.onset_s < end and (finding.recovered_s or end) > start:
            yield "everyone_served"
            break
    if text.wrong_during(run, start, end):
        yield "text_right"
