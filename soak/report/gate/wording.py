"""A judgement in words, which the terminal, Markdown, JUnit and the page all share."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from soak.analysis.claims import Tolerance
from soak.analysis.gate.results import Judgement, Reason, Rule, Unit, Worse
from soak.history import History
from soak.i18n import _, ngettext, pgettext
from soak.model.settings import Settings, changes
from soak.report.claims import ClaimWording
from soak.report.comparison import Comparison
from soak.report.gate.labels import RULES, UNITS, VERDICTS, headline
from soak.report.gate.notes import NOTES
from soak.report.headline import soak_limit
from soak.report.labels import KIND_TITLES
from soak.report.language import UNKNOWN, Words, number, percent
from soak.report.names import tail
from soak.report.page import Table
from soak.report.settings import value_text
from soak.report.setup import versions
from soak.report.times import clock, zone
from soak.text import format_duration

_CHANGED_SHOWN = 20
_WORSE_SHOWN = 10  # for each way of being worse
# A way of being worse, and its amount.
_WAYS = {
    "slower": (_("slower"), _("{value} s")),
    "fails_more": (_("fails more"), _("{value}% failed")),
    "less_text": (_("less text"), _("{value} characters")),
}


@dataclass(frozen=True)
class Build:
    """What a run tested, and when."""

    label: str | None
    began: float  # UTC seconds
    versions: dict[str, list[str]]  # by piece of software
    settings: tuple[Settings, ...] = ()  # of its instances and parts

    @classmethod
    def of(cls, history: History) -> "Build":
        known = {name: sorted(values) for name, values in versions(history).items()}
        return cls(
            history.meta.get("scenario", {}).get("label"), history.origin, known, tuple(history.settings.values())
        )


@dataclass(frozen=True)
class GateWording:
    judgement: Judgement
    words: Words
    run: str
    build: Build
    baselines: dict[str, Build]
    simulated: bool
    claims: ClaimWording
    tolerance: Tolerance
    candidate: str | None = None  # its instances, in a comparison

    @property
    def subject(self) -> str:
        """What is judged, as a heading beside "Baseline"."""
        return self.words("Candidate") if self.candidate else self.words("This run")

    def headline(self) -> str:
        return headline(self.words, self.judgement.verdict, [rule.verdict for rule in self.judgement.rules])

    def preamble(self) -> Iterator[str]:
        words, judgement = self.words, self.judgement
        length = words.duration(judgement.load_s)
        yield words(
            "Run {run}: {length} of load, judged at {confidence}% confidence.",
            run=tail(self.run, 100),
            length=length,
            confidence=f"{judgement.confidence:g}",
        )
        if self.candidate:
            yield words("Candidate {name}: {build}.", name=self.candidate, build=self._build(self.build))
        else:
            yield words("Tested: {build}.", build=self._build(self.build))
        for name, build in self.baselines.items():
            if name not in judgement.not_comparable:
                yield words("Baseline {name}: {build}.", name=tail(name, 100), build=self._build(build))
                yield from self._changed_settings(build)
        if judgement.pairing:
            yield self.note(judgement.pairing)
        yield words(
            "The default rules apply, with any that were given." if judgement.defaults else "The default rules are off."
        )
        if judgement.verdict != "fail" and judgement.run_verdict.value == "bad":
            refuted = [check for _name, check in judgement.run_verdict.checks("refuted")]
            waived = words("The run's own verdict is bad, though these rules let that pass.")
            yield words.paragraph([waived, self.claims.evidence(refuted)])

    def _changed_settings(self, baseline: Build) -> Iterator[str]:
        words = self.words
        changed = [
            words("{setting} is {now}, and was {before}", setting=tail(name, 60), now=now, before=before)
            for name, sides in changes(baseline.settings, self.build.settings).items()
            for before, now in [(" / ".join(value_text(words, value) for value in side[:3]) for side in sides)]
        ]
        if changed:
            yield words(
                "The servers' settings differ from that baseline's: {changes}.", changes=words.series(changed, 12)
            )

    def _build(self, build: Build) -> str:
        named = sorted(build.versions.items(), key=lambda each: each[0] != "mineru")[:8]
        versions = [f"{name} {' / '.join(tail(value, 60) for value in values[:3])}" for name, values in named]
        facts = [tail(build.label or "", 200), *(versions or [self.words("version unknown")])]
        return self.words(pgettext("between facts", ", ")).join(
            filter(None, [*facts, f"{clock(build.began)} {zone(build.began)}"])
        )

    def progress(self) -> str:
        """Of a comparison that is under way: the rules that hold it back, or else its speed."""
        rules = [rule for rule in self.judgement.rules if rule.name != "min_load_done"]
        shown = [rule for rule in rules if rule.verdict != "pass"] or rules[:1]
        return self.words.paragraph(
            self.words.labelled(self.title(rule), self.measurement(rule) or self.explanation(rule)) for rule in shown
        )

    def remarks(self) -> Iterator[str]:
        for name, notes in self.judgement.not_comparable.items():
            reasons = self.words.paragraph(map(self.note, notes))
            yield self.words(
                "Not comparable with {name}, which is left out. {reasons}", name=tail(name, 100), reasons=reasons
            )
        yield from map(self.note, self.judgement.remarks)

    def rules(self) -> Table:
        head = [
            self.words("Verdict"),
            self.words("Rule"),
            self.words(pgettext("measured", "Value")),
            self.words("Interval"),
            self.words("Limit"),
            self.words("Note"),
        ]
        rows = [
            [self.words(VERDICTS[rule.verdict]), self.title(rule), *self.figures(rule), self.explanation(rule)]
            for rule in self.judgement.rules
        ]
        return Table(head, rows, "llrrrt")

    def not_checked(self) -> Iterator[str]:
        for rule in self.judgement.not_checked:
            text = self.explanation(rule) if rule.claim or math.isnan(rule.measured.value) else self.measurement(rule)
            yield self.words.labelled(self.title(rule), text)

    def documents(self) -> list[tuple[str, str, Table]]:
        """The tables of documents that have rows, each with its name and title."""
        tables = (
            ("worse", _("Documents that got worse"), self.worse()),
            ("changed", _("Documents whose text changed"), self.changed()),
        )
        return [(name, self.words(title), table) for name, title, table in tables if table.rows]

    def worse(self) -> Table:
        head = [self.words("Document"), self.words("Change"), self.words("Baseline"), self.subject]
        worse = self.judgement.worse
        ways = dict.fromkeys(each.way for each in worse)
        rows = [self._worse_row(each) for way in ways for each in [w for w in worse if w.way == way][:_WORSE_SHOWN]]
        return Table(head, rows, "tlrr", omitted=len(worse) - len(rows))

    def changed(self) -> Table:
        """Each with the first place in which it differs."""
        head = [self.words("Document"), self.words("Changed"), self.words("Baseline"), self.subject]
        rows = []
        for each in self.judgement.changed[:_CHANGED_SHOWN]:
            first = each.difference.changes[0] if each.difference and each.difference.changes else None
            sides = (
                [f"{tail(first.before, 20)}«{side[:60]}»{first.after[:20]}" for side in (first.usual, first.other)]
                if first
                else [UNKNOWN] * 2
            )
            rows.append([tail(each.document, 100), percent(each.changed_pct), *sides])
        return Table(head, rows, "trtt", omitted=len(self.judgement.changed) - len(rows))

    def differences(self) -> Iterator[Comparison]:
        head = self.words("Baseline"), self.subject
        for each in self.judgement.changed:
            if each.difference and each.difference.changes:
                title = self.words.aside(tail(each.document, 100), percent(each.changed_pct))
                yield Comparison.of(title, head, each.difference)

    def _worse_row(self, worse: Worse) -> list[str]:
        way, amount = _WAYS[worse.way]
        amounts = (self.words(amount, value=number(each)) for each in (worse.baseline, worse.run))
        return [tail(worse.document, 100), self.words(way), *amounts]

    def title(self, rule: Rule) -> str:
        return self.words(RULES[rule.name])

    def figures(self, rule: Rule) -> tuple[str, str, str]:
        """The value, the interval and the limit."""
        if rule.claim:
            return "", "", ""
        low, high = (self._amount(end, rule.unit, rule.limit) for end in rule.interval)
        exact = rule.unit == "count" or low == high == UNKNOWN
        interval = self.words("{low} to {high}" if high != UNKNOWN else "{low} or more", low=low, high=high)
        limit = self.words(UNITS[rule.unit], value=f"{rule.limit:.10g}")
        value = self._amount(rule.measured.value, rule.unit, rule.limit)
        if rule.name == "no_acl_codes" and value != UNKNOWN:  # a bare number would read like a code
            value = self.words(ngettext("1 event", "{n:,} events"), n=int(rule.measured.value))
        return value, UNKNOWN if exact else interval, f"{'≥' if rule.is_floor else '≤'} {limit}"

    def measurement(self, rule: Rule) -> str:
        if rule.claim:
            return ""
        value, interval, limit = self.figures(rule)
        measured = value if interval == UNKNOWN else self.words.aside(value, interval)
        return self.words("{measured}; the limit is {limit}.", measured=measured, limit=limit)

    def explanation(self, rule: Rule) -> str:
        if rule.claim:
            return self.claims.explanation(rule.claim)
        measured = rule.measured
        return self.words.paragraph(
            [
                self._meaning(rule),
                self.note(measured.note) if measured.note else None,
                self.words("No rule gives this limit; it is the default.")
                if rule.verdict == "fail" and not rule.asked
                else None,
                self._advice(rule) if rule.verdict == "inconclusive" and not measured.partial else None,
            ]
        )

    def _meaning(self, rule: Rule) -> str | None:
        """Where a rule that did not pass stands, in its own unit."""
        worst, best = rule.interval if rule.is_floor else rule.interval[::-1]
        end = best if rule.verdict == "fail" else worst
        if rule.verdict == "pass" or rule.unit == "count" or not math.isfinite(end) or rule.meets(end):
            return None
        if rule.verdict == "fail":
            form = (
                pgettext("at most", "It is {amount} at best.")
                if rule.is_floor
                else pgettext("at least", "It is {amount} at best.")
            )
        else:
            form = _("It may be as low as {amount}.") if rule.is_floor else _("It may be as high as {amount}.")
        return self.words(form, amount=self._amount(end, rule.unit, rule.limit))

    def _advice(self, rule: Rule) -> str:
        if rule.measured.unsteady:
            return self.words(
                "Runs made at different times cannot settle it here. Load both builds at once with `soak compare`."
            )
        if (more_s := self.judgement.more_s(rule)) is not None:
            outlook = (
                _("Run about {more} longer: at this level it would then pass.")
                if rule.meets(rule.measured.value)
                else _("Run about {more} longer: at this level it would then fail.")
            )
            more, left_s = _rounded_up(more_s), self.judgement.left_s
            advice = self.words(outlook, more=self.words.duration(more))
            if left_s is None:
                return advice
            extend = f" --extend {format_duration(_rounded_up(more - left_s)).replace(' ', '')}" * (more > left_s)
            command = f"soak resume {shlex.quote(self.run)}{extend}"
            return self.words.paragraph([advice, self.words("Use `{command}`.", command=command)])
        if rule.unit == "pct" and rule.limit == 100:
            return self.words("No run, however long, can show 100%. Ask for a figure like 99.9.")
        between_runs = rule.unit in ("change_pct", "points") and not self.judgement.pairing
        return self.words(
            "A longer run alone would not settle it, since whole runs differ too. Add baselines, or repeat the run."
            if between_runs
            else "It is too near the limit for a longer run to settle it."
        )

    def note(self, note: Reason) -> str:
        if note.kind == "soak_limited":
            return self.words.paragraph(soak_limit(self.words, self.judgement.ledger))
        values = self.words.figures(note.values)
        names = [self.words(KIND_TITLES[kind]) for kind in note.findings] or [tail(name, 100) for name in note.names]
        values |= dict(zip(("first", "second"), names, strict=False))
        return self.words(NOTES[note.kind], names=self.words.series(names, 10), **values)

    def _amount(self, value: float, unit: Unit, limit: float) -> str:
        """With as many digits as it takes to tell it from the limit, and a share from 100%."""
        if not math.isfinite(value):
            return UNKNOWN
        marks = (limit, 100) if unit == "pct" else (limit,)
        if unit in ("pct", "change_pct", "points"):
            sign = "" if unit == "pct" else "+"
            forms = [f"{value:{sign}z.{decimals}f}" for decimals in range(1 if unit == "change_pct" else 2, 7)]
        else:
            forms = [number(value, digits) for digits in range(3, 8)]
        text = next((form for form in forms if float(form.replace(",", "")) not in marks), forms[0])
        return self.words(UNITS[unit], value=text)


def _rounded_up(seconds: float) -> float:
    """To whole minutes, and past two hours to whole hours: a few seconds more would bring no new sample."""
    step = 3600 if seconds > 7200 else 60
    return step * max(math.ceil(seconds / step), 1)
