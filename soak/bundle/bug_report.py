"""report.md: what a maintainer asks first, short enough for an issue tracker."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pandas as pd

from soak import __version__
from soak.bundle import markdown as md
from soak.bundle import reproduction
from soak.bundle.reproduction import MAX_DOCUMENTS, Replay
from soak.history import History
from soak.i18n import _, ngettext, pgettext
from soak.model import known
from soak.model.findings import Finding
from soak.report import tables
from soak.report.causes import causes, failed_of
from soak.report.context import ReportContext
from soak.report.description import describe
from soak.report.findings import megabytes
from soak.report.gate.labels import VERDICTS, rules_table
from soak.report.headline import headline, state_notice
from soak.report.labels import KIND_TITLES, outcome_text
from soak.report.language import SIMULATED, UNKNOWN, number
from soak.report.names import one_line
from soak.report.page import Facts, Table
from soak.report.remarks import recovery_text, remark_text
from soak.report.sections import success_line
from soak.report.setup import setup_facts

_MAX_FINDINGS = 5
_MAX_CAUSES = 5
_MAX_MOMENTS = 30
_EXCERPT_CHARS = 6000
_FILES = {
    "report": _("the whole report, with the plan of a capacity run"),
    "gate": _("the gate's verdict"),
    "run": _("the run's records; soak opens the unpacked folder as a run"),
    "success": _("the chart"),
    "summary": _("all figures and findings"),
    "scenario": _("the load's settings"),
    "logs": _("excerpts of the servers' logs"),
    "vendor": _("for the card's vendor: CANN's logs and traces, the driver's messages, and a list of the dumps"),
    "stacks": _("folded stacks of the fault and of sound times, for flamegraph.pl or speedscope"),
    "devices": _("what the card tools printed"),
    "documents": _("the suspected documents"),
}


@dataclass(frozen=True)
class BugReport:
    """All that it is given is masked."""

    run: ReportContext
    anonymous: bool
    replay: Replay | None
    suspects: Sequence[str]
    files: Sequence[str]

    def render(self) -> str:
        words, run = self.run.words, self.run
        sections: dict[str, Iterable[str]] = {
            _("The gate's verdict"): self._verdict(),
            _("Environment"): self._setup(),
            _("Timeline"): [md.table(words, self._timeline())],
            _("First error"): self._first_error(),
            pgettext("bug report", "Findings"): self._findings(),
            pgettext("bug report", "Errors by cause"): [
                md.table(words, self._errors()),
                md.table(words, tables.log_faults(run)),
                md.table(words, tables.log_errors(run)),
            ],
            _("How to reproduce"): self._reproduce(),
            _("Limits of this measurement"): [md.bullets(remark_text(run, remark) for remark in run.diagnosis.remarks)],
            _("Files in the bundle"): self._files(),
        }
        blocks = list(self._opening())
        for title, parts in sections.items():
            if content := list(filter(None, parts)):
                blocks += [md.heading(2, words(title)), *content]
        return "\n\n".join([*filter(None, blocks), words("Written by soak {version}", version=__version__)]) + "\n"

    def _opening(self) -> Iterator[str]:
        words, run = self.run.words, self.run
        verdict, *rest = headline(run).sentences
        simulated = run.history.simulated
        yield md.heading(1, words.labelled(words("Simulated data"), verdict) if simulated else verdict)
        yield f"> {words(SIMULATED)}" if simulated else ""
        yield md.text(words.paragraph([*rest, state_notice(run)]))
        yield md.text(success_line(run))
        yield "![{}](success.png)".format(words("Success over time"))

    def _verdict(self) -> Iterator[str]:
        if gate := self.run.gate:
            yield md.text(self.run.words(VERDICTS[gate.verdict]))
            yield md.table(self.run.words, rules_table(self.run.words, gate))

    def _setup(self) -> Iterator[str]:
        words, history = self.run.words, self.run.history
        groups = {group.title: md.facts(words, group) for group in setup_facts(self.run)}
        memory = history.hosts.groupby("host", observed=True)["mem_total_mb"].max().dropna()
        hosts = Facts([(str(host), words("{size} of memory", size=megabytes(size))) for host, size in memory.items()])
        parts: dict[str, list[str | None]] = {
            _("Versions"): [groups.get(words("Versions"))],
            _("Hardware"): [md.facts(words, hosts), md.table(words, tables.cards(self.run))],
            _("Load"): ["\n".join(filter(None, [groups.get(""), groups.get(words("Scenario"))]))],
        }
        for key, blocks in parts.items():
            yield md.heading(3, words(key))
            yield "\n\n".join(filter(None, blocks)) or words("Not recorded.")

    def _timeline(self) -> Table:
        words, origin = self.run.words, self.run.history.origin
        moments = sorted(self._moments(), key=lambda moment: moment[0])
        shown = moments if len(moments) <= _MAX_MOMENTS else [*moments[: _MAX_MOMENTS - 1], moments[-1]]
        rows = [
            [stamp(origin + time), words("warm-up") if time < 0 else words.duration(time), what] for time, what in shown
        ]
        return Table(["UTC", words("Into the load"), words("What happened")], rows, omitted=len(moments) - len(shown))

    def _moments(self) -> Iterator[tuple[float, str]]:
        words, names, history = self.run.words, self.run.names, self.run.history
        if len(history.spans):
            yield 0.0, words(pgettext("bug report", "Load began"))
            yield history.length_s, words("Still running" if self.run.live else "Load ended")
        for start, target in failed_of(history, ("start", "target")).head(1).to_numpy():
            yield start, words("First failed request, to {instance}", instance=names.instance(target))
        for time, code in _logged(history)[["time", "code"]].dropna().drop_duplicates("code").to_numpy():
            yield time, words("First {code} in a log", code=names.code(code))
        for finding in self.run.diagnosis.findings:
            who = names.documents(finding.documents) or names.instances(finding.targets) or names.cards(finding.devices)
            title = words(KIND_TITLES[finding.kind])
            what = words.labelled(title, who) if who else title
            yield finding.onset_s, what
            if finding.recovered_s is not None:
                yield finding.recovered_s, words("Over ({what})", what=what)
        for start, target in history.restarts[["start", "target"]].to_numpy():
            yield start, words("soak restarted {instance}", instance=names.instance(target))

    def _first_error(self) -> Iterator[str]:
        """That of the first fault, where there is one: a healthy fleet has the odd failure too."""
        words, findings = self.run.words, self.run.diagnosis.findings
        events = _logged(self.run.history).dropna(subset="text")
        logged = pd.concat([events[events["family"] == "acl"].head(1), events.head(1)])["text"]
        excerpt = next((finding.evidence.excerpt for finding in findings if finding.evidence.excerpt), None)
        if record := excerpt.text if excerpt else next(iter(logged), ""):
            yield from (words("The server logged:"), md.fenced(_cut(record)))
        failures = failed_of(self.run.history)
        later = failures[failures["end"] >= findings[0].onset_s] if findings else failures
        if findings and findings[0].targets:
            later = later[later["target"].isin(findings[0].targets)]
        for _unused, request in self.run.history.exact((later if len(later) else failures).head(1)).iterrows():
            instance = self.run.names.instance(request["target"])
            outcome = outcome_text(words, request["outcome"], request["status"])
            yield md.text(words("A request to {instance} failed ({outcome}).", instance=instance, outcome=outcome))
            yield md.fenced(_cut(words.stored(request["error"]))) if pd.notna(request["error"]) else ""

    def _findings(self) -> Iterator[str]:
        words, diagnosis = self.run.words, self.run.diagnosis
        unlike: dict[object, Finding] = {}
        for finding in diagnosis.findings:
            unlike.setdefault((finding.kind, finding.codes, finding.evidence.cause), finding)
        shown = list(unlike.values())[:_MAX_FINDINGS]
        for finding in shown:
            told = describe(self.run, finding)
            yield from (md.heading(3, told.title), md.text(told.text), md.bullets(told.evidence))
        if more := len(diagnosis.findings) - len(shown):
            yield words("Of like findings only the first is shown; `summary.json` has {n:,} more.", n=more)
        if diagnosis.recovery:
            yield md.text(recovery_text(words, diagnosis.recovery))

    def _errors(self) -> Table:
        groups = causes(failed_of(self.run.history), self.run.history.events)
        rows = [
            [
                outcome_text(self.run.words, group["outcome"], group["status"]),
                one_line(self.run.words.stored(group["error"]), 300) if pd.notna(group["error"]) else UNKNOWN,
                number(group["count"]),
                number(group["instances"]),
            ]
            for _unused, group in self.run.history.exact(groups.head(_MAX_CAUSES)).iterrows()
        ]
        head = [self.run.words(tables.COLUMNS[key]) for key in ("outcome", "told", "requests", "instances")]
        return Table(head, rows, omitted=len(groups) - len(rows))

    def _reproduce(self) -> Iterator[str]:
        words, replay = self.run.words, self.replay
        settings = reproduction.load_settings(self.run.history.meta)
        yield (
            md.fenced(reproduction.command(settings), "sh")
            if settings
            else words("The run does not record how its load was sent.")
        )
        if replay:
            yield words(
                "`soak replay` reproduced the fault."
                if replay.reproduced
                else "`soak replay` did not reproduce the fault."
            )
            yield md.text(self.run.words.stored(replay.text)[:_EXCERPT_CHARS])
        if self.suspects:
            if replay and replay.reproduced and replay.documents:
                yield words(
                    "These documents bring it back:"
                    if replay.minimal
                    else "The search was cut short, so some of these documents may play no part:"
                )
            else:
                yield words(
                    "These documents are named in a finding or were in flight when one began. "
                    "No replay has shown them to be the cause."
                )
            yield md.fenced("\n".join(self.suspects[:MAX_DOCUMENTS]))
            if more := len(self.suspects[MAX_DOCUMENTS:]):
                yield words(ngettext("One more row is not shown.", "{n:,} more rows are not shown."), n=more)

    def _files(self) -> Iterator[str]:
        words = self.run.words
        tops = dict.fromkeys("".join(name.partition("/")[:2]) for name in self.files)
        yield "\n".join(
            "- " + words.labelled(f"`{top}`", words(_FILES[top.strip("/").partition(".")[0]])) for top in tops
        )
        if self.anonymous:
            yield words("Hosts, containers, paths and documents are given by aliases, such as `host-1`.")


def stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"


def _logged(history: History) -> pd.DataFrame:
    """What the servers logged of the user's load, and not of soak's probes of their API, their reading or their cards.

    In a warm-up that led to load, only a record with a fault's code is more than an answer to those.
    """
    events, requests = history.events, history.requests
    probed = requests.loc[requests["phase"] == "probe", "task_id"].dropna()
    page = PurePosixPath(known.DOCUMENT).stem
    own = (events["source"] == "probe") | events["task_id"].astype(object).isin(probed.astype(object))
    own |= events["text"].isin([text for text in events["text"].cat.categories if page in text])
    ends = [-math.inf, *history.spans["end"]]
    for ended, began in zip(ends, history.spans["start"], strict=False):
        own |= events["time"].between(ended, began, inclusive="neither") & events["code"].isna()
    return events[~own]


def _cut(text: str) -> str:
    """A traceback says most at its two ends."""
    half = _EXCERPT_CHARS // 2
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:half]}\n…\n{text[-half:]}"
