"""Checking a scenario's targets, corpus, cards, logs and disk. The only load is a few documents for each target."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from soak.corpus.index import Corpus, with_skipped
from soak.errors import Exit, SoakError
from soak.i18n import _, ngettext
from soak.model.records import (
    Target,
)
from soak.protocols.detect import describe
from soak.run import preflight
from soak.run.doctor import parsing, seen
from soak.run.doctor.check import Check
from soak.run.serving.layout import served_by
from soak.run.serving.servers import passing
from soak.run.sidecars import survey
from soak.scenario.model import Scenario

__all__ = ["Check", "conclusion", "examine"]


def examine(scenario: Scenario, folder: Path) -> Iterator[Check]:
    """Every check, also those after one that fails."""
    preflight.check_usage(scenario)
    corpus: Corpus | None = None
    try:
        corpus = preflight.check_corpus(scenario)
        yield Check("ok", "corpus", _describe_corpus(corpus))
    except SoakError as error:
        yield _failed("corpus", error)
    try:
        warnings = preflight.check_folder(scenario, folder)
        yield from (Check("warn", "disk", warning) for warning in warnings)
        if not warnings:
            yield Check("ok", "disk", _("there is room for {folder}", folder=folder))
    except SoakError as error:
        yield _failed("disk", error)
    try:
        preflight.check_descriptors(scenario)
    except SoakError as error:
        yield _failed("load", error)
    with contextlib.ExitStack() as started:
        if scenario.is_served:
            servers = started.enter_context(passing(scenario))
            try:
                servers.start(served_by(scenario))
            except SoakError as error:
                yield _failed("target", error)
                return
            scenario = servers.watched_by(scenario)
        yield from _servers(scenario, corpus, folder)


def _servers(scenario: Scenario, corpus: Corpus | None, folder: Path) -> Iterator[Check]:
    targets = []
    for answer in preflight.survey_targets(scenario):
        if isinstance(answer, SoakError):
            yield _failed("target", answer)
        else:
            targets.append(answer)
            server = _("simulated {server}", server=describe(answer)) if answer.simulated else describe(answer)
            yield Check(
                "ok",
                "target",
                _("{target} is {server}, through {api}", target=answer.target, server=server, api=answer.api),
            )
    on_card: list[str] = []
    if corpus:
        corpus, warnings = preflight.fit(scenario, corpus, targets)
        yield from (Check("warn", "load", warning) for warning in warnings)
        yield from parsing.checks(scenario, corpus, targets, on_card)
    found = {target.target: target for target in targets}
    watched = [found.get(url, Target(target=url, position=place)) for place, url in enumerate(scenario.targets)]
    yield from seen.checks(scenario, watched, found, survey(scenario, watched, folder), on_card)


def conclusion(checks: Sequence[Check]) -> tuple[Exit, str]:
    levels = {check.level: check for check in reversed(checks)}  # the first of each
    if "FAIL" in levels:
        return levels["FAIL"].exit_code, _("Not ready: mend what is marked FAIL.")
    if "skip" in levels:
        return max(check.exit_code for check in checks), _(
            "Not known to be ready: what is marked skip was not checked."
        )
    if "warn" in levels:
        return Exit.DONE, _("Ready to run. Read what is marked warn first: a run may miss faults there.")
    return Exit.DONE, _("Ready to run.")


def _failed(subject: str, error: SoakError) -> Check:
    return Check("FAIL", subject, str(error), error.exit_code)


def _describe_corpus(corpus: Corpus) -> str:
    pages = sum(document.pages or 0 for document in corpus.documents)
    pages_in = ngettext(
        "{n:,} document of {pages:,} pages in {root}",
        "{n:,} documents of {pages:,} pages in {root}",
        n=len(corpus.documents),
        pages=pages,
        root=corpus.root,
    )
    return with_skipped(pages_in, corpus.skipped)
