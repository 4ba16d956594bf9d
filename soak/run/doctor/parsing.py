"""The few documents that `soak doctor` sends to each target."""

import copy
import functools
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from soak.corpus.index import Corpus
from soak.corpus.make.known import fresh_page
from soak.corpus.names import locate
from soak.errors import Exit
from soak.i18n import _, joined
from soak.model import known, outcomes
from soak.model.answers import text_group
from soak.model.own_text import Scores
from soak.model.records import (
    DocumentKind,
    KnownAnswer,
    Request,
    Target,
)
from soak.phrases import labelled, listed
from soak.protocols import exchange
from soak.protocols.client import make_client
from soak.protocols.detect import in_background
from soak.report.labels import WRONG_KINDS
from soak.run import own_text, warmup
from soak.run.doctor.check import Check
from soak.run.supervisor import TICK_S
from soak.scenario.model import Scenario
from soak.text import format_duration

PARSE_S = 60.0  # for all documents together, unless the scenario sets `warmup_timeout`


def checks(scenario: Scenario, corpus: Corpus, targets: Sequence[Target], on_card: list[str]) -> Iterator[Check]:
    """Whether each target passes each type of file, judged as the warm-up judges it.

    Those that pass a type that needs a card are added to `on_card`.
    """
    if not scenario.warmup:
        yield Check("skip", "parse", _("no document was sent, since the warm-up is off"))
        return
    limit_s = scenario.warmup_timeout if "warmup_timeout" in scenario.model_fields_set else PARSE_S
    deadline = time.monotonic() + limit_s
    tries: dict[str, dict[DocumentKind, list[Request]]] = {target.target: {} for target in targets}
    aside = ThreadPoolExecutor(1)  # PDFium may be used by one thread only

    pages = known.KnownAnswers({t.target: text_group(None, t.version, t.generation, t.model) for t in targets})

    def parse(target: Target, document: str, path: Path) -> tuple[Request, str]:
        request = Request(id=f"doctor-{uuid.uuid4().hex}", start=time.time(), target=target.target, document=document)
        request.phase = "warmup"
        settings = scenario.settings(target.api)
        settings.timeout_s, settings.unique_uploads = deadline - time.monotonic(), False
        with make_client(scenario.api_key, scenario.ca_file) as client:
            work = exchange(client, target, settings, path, request, lambda job: aside.submit(job).result())
            work.send()
            if request.outcome == "timeout":
                work.cancel()
        if document != known.DOCUMENT:
            aside.submit(own_text.check, work).result()
        return request, work.text

    def try_each_type(target: Target) -> None:
        send = warmup.directly(lambda document, _timeout_s: parse(target, document, locate(corpus.root, document))[0])
        for _warm in warmup.each_type(send, warmup.samples(corpus.documents, target), tries[target.target], limit_s):
            time.sleep(TICK_S)
        if scenario.sends_known_answers and any(sent[-1].outcome == "ok" for sent in tries[target.target].values()):
            with fresh_page() as (page, path):
                if answer := page.check(*parse(target, known.DOCUMENT, path)):
                    pages.add(answer)

    trials = [in_background(functools.partial(try_each_type, target)) for target in targets]
    wait(trials, limit_s + 5)
    for target, trial in zip(targets, trials, strict=True):
        # A timeout is of doctor's own limit, which a cold server may well pass.
        tried = {kind: sent for kind, sent in dict(tries[target.target]).items() if sent[-1].outcome != "timeout"}
        if any(outcomes.touches_card(kind) and sent[-1].outcome == "ok" for kind, sent in tried.items()):
            on_card.append(target.target)
        if passed := [warmup.NAMES[kind] for kind, sent in tried.items() if sent[-1].outcome == "ok"]:
            yield Check(
                "ok",
                "parse",
                _("{target} passed one {passed}", target=target.target, passed=joined(passed, _(", one "))),
            )
        for request in (sent[-1] for sent in tried.values()):
            if (grade := Scores.of(request).grade()) and grade.kind:
                text: str = _(
                    "{target} did not give the own text of {document}: {kind}. Send it by hand and read the answer.",
                    target=target.target,
                    document=request.document,
                    kind=WRONG_KINDS[grade.kind],
                )
                yield Check("warn", "parse", text)
        for fatal, text in warmup.unproven(tried, corpus.documents):
            yield Check("FAIL", "parse", text, Exit.CANNOT_RUN) if fatal else Check("skip", "parse", text)
        if refused := [kind for kind in warmup.samples(corpus.documents) if kind in target.capabilities.refuses]:
            yield Check(
                "skip",
                "parse",
                _(
                    "{target} was sent no {names}: it would refuse it",
                    target=target.target,
                    names=warmup.NAMES[refused[0]],
                ),
            )
        if trial.done() and (error := trial.exception()):
            yield Check("FAIL", "parse", labelled(target.target, error), Exit.CANNOT_RUN)
        elif not all(warmup.worth_going_on(sent[-1]) for sent in tried.values()):
            continue
        elif left := [warmup.NAMES[kind] for kind in warmup.samples(corpus.documents, target) if kind not in tried]:
            text = _(
                "{target} finished no {left} in {limit}. It may be loading its models, or hung: see its log, and "
                "try again, or wait longer with --warmup-timeout.",
                target=target.target,
                left=joined(left, _(" and no ")),
                limit=format_duration(limit_s),
            )
            yield Check("skip", "parse", text, Exit.INCONCLUSIVE)
        elif passed and scenario.sends_known_answers and target.target not in pages.first:
            text = _("{target} did not answer soak's own page. It may be fetching its OCR model: see its log.")
            yield Check("warn", _("known answer"), text.fill(target=target.target))
    yield from _known_answers(copy.deepcopy(pages))


def _known_answers(pages: known.KnownAnswers) -> Iterator[Check]:
    """Of the instances that are alike in what they missed, one answer is shown."""
    alike: dict[tuple[str, bool], list[KnownAnswer]] = {}
    for answer in sorted(pages.first.values(), key=lambda each: each.target):
        alike.setdefault((answer.missed, bool(pages.readable(answer.target))), []).append(answer)
    for (missed, readable), (first, *others) in alike.items():
        who = listed((each.target for each in (first, *others)), 1)
        if not missed:
            yield Check("ok", _("known answer"), _("{who} read soak's own page", who=who))
            continue
        expected, read = (" ".join(text.split()) for text in (known.KnownPage(first.number).text, first.text or ""))
        so = _("The run checks the rest of it.") if readable else _("So the run cannot use it, as with ocr_mode=txt.")
        so = _("The run counts that as wrong output.") if pages.wrong(first) else so
        text = _(
            "{who} did not read soak's own page (missed: {missed}). {consequence}",
            who=who,
            missed=missed.replace(" ", ", "),
            consequence=so,
        )
        yield Check(
            "warn",
            _("known answer"),
            _(
                "{text}\nExpected: {expected}\nGot: {error}",
                text=text,
                expected=expected,
                error=first.error or read[:400] or _("no text"),
            ),
        )
