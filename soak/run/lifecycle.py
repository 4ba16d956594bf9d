"""A stored run from wherever it stands to its report and exit code."""

import contextlib
import itertools
import json
import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soak import commands, i18n, private, watch
from soak.clock import Clock
from soak.commands import own_module
from soak.corpus.index import Corpus
from soak.errors import Exit, SoakError
from soak.i18n import _
from soak.load.messages import Job
from soak.model.records import Document, Event, Target
from soak.model.terms import term
from soak.phrases import aside
from soak.quoting import without_quotes
from soak.run.bursts import Bursts
from soak.run.capacity import step_through
from soak.run.compare import load_in_pairs
from soak.run.known_answers import KnownAnswerRounds
from soak.run.periodic import PeriodicJob, periodic_jobs
from soak.run.preflight import USUAL_REQUEST_S, too_short
from soak.run.progress import Display
from soak.run.recovery import Recoverer
from soak.run.serving.exits import Exits
from soak.run.serving.servers import Servers
from soak.run.setup_checks import SetupChecks
from soak.run.stopping import Stopping, forget_stops
from soak.run.supervisor import Supervisor
from soak.run.warmup import warm_up
from soak.scenario.model import Scenario
from soak.store import database
from soak.store.database import Store, Writer
from soak.store.schema import scenario_meta
from soak.text import emit, format_duration, last_line, printable, redact

_REPORT_S = 3600.0
log = logging.getLogger(__name__)


def first_meta(scenario: Scenario, corpus: Corpus, *, only_given: bool = False) -> dict[str, Any]:
    """What a new store says of itself. With `only_given`, the scenario's defaults are left out."""
    return {
        "id": secrets.token_hex(8),
        "created": time.time(),
        "state": "starting",
        **scenario_meta(scenario.model_dump(mode="json", exclude_none=True, exclude_unset=only_given)),
        "corpus": {"root": str(corpus.root), "skipped": corpus.skipped},
        "directory": str(Path.cwd()),
        "lang": os.environ.get(i18n.VARIABLE),
        "keyed": scenario.api_key is not None,
    }


def carry_out(scenario: Scenario, store: Writer, stopping: Stopping, servers: Servers | None) -> Exit:
    scenario = servers.watched_by(scenario) if servers else scenario
    stopping.listen()
    if store.is_large:
        threading.Thread(target=_stop_if_damaged, args=(store.folder, stopping), daemon=True).start()
    with logging_to(store.folder / "soak.log"), contextlib.ExitStack() as watching:
        with contextlib.closing(Display(min(max(scenario.duration / 20, 2), 60))) as display:
            run = Supervisor(scenario, store, job_for(scenario, store), stopping, display)
            with _surviving(stopping), contextlib.ExitStack() as during_load:
                outside = watch.watchers(
                    scenario.watch, store.folder, run.stats, run.clock, run.simulated, lambda: run.left_s, run.note
                )
                run.watchers += [watching.enter_context(contextlib.closing(each)) for each in outside]
                run.watchers.append(Bursts(run))
                # These end with the load, so that no refreshed report lands after the last one.
                jobs: list[Recoverer | PeriodicJob] = [Recoverer(run, servers)]
                jobs += periodic_jobs(run, ["report", str(store.folder)])
                run.watchers += [during_load.enter_context(contextlib.closing(each)) for each in jobs]
                run.watchers += [Exits(run, servers)] if servers else []
                _load(run)
            with _surviving(stopping):
                run.finish()
            if servers:  # only now, or the sidecar would record their end as a fault
                servers.close()
            display.say(_("Writing the report."))
        return _conclude(run)


def _stop_if_damaged(folder: Path, stopping: Stopping) -> None:
    """While it reads, its snapshot keeps new records in the write-ahead log and out of the file."""
    try:
        with database.read(folder) as store:
            store.check()
    except SoakError as error:
        stopping.ask("failed", str(error), abandon=True)


def job_for(scenario: Scenario, store: Store) -> Job:
    meta, clock = store.meta(), Clock()
    # After a reboot the system's clock may be behind the record, whose time must never run back.
    clock.set(max(clock.now(), store.latest_time() + 1e-3))
    targets = list(store.select(Target, "ORDER BY position"))
    return Job(
        run=meta["id"],
        clock_offset=clock.offset,
        targets=targets,
        root=meta["corpus"]["root"],
        documents=list(store.select(Document, "ORDER BY rowid")),
        seed=scenario.seed,
        settings={each.target: scenario.for_target(each.target).settings(each.api) for each in targets},
        api_key_env=scenario.api_key_env,
        keyed=scenario.api_key is not None,
        ca_file=scenario.ca_file,
        keep_text=scenario.keep_text != "none",
        listen=scenario.distributed.listen if scenario.distributed else None,
    )


def _load(run: Supervisor) -> None:
    scenario, shape = run.scenario, run.scenario.shape
    run.watchers.append(SetupChecks(run))
    if not run.load_is_left or not run.wait(lambda: run.loader.status and run.sidecars.ready):
        return
    if scenario.warmup:
        warm_up(run, strict=not run.driven_s)
    if scenario.sends_known_answers:
        run.watchers.append(rounds := KnownAnswerRounds(run))
        if scenario.warmup:
            rounds.warm_up()
    _await_workers(run)
    if run.stopping.ending:
        return
    if run.stats.good and not run.driven_s and not too_short(scenario, USUAL_REQUEST_S):  # else it has been said
        for warning in too_short(scenario, run.stats.good.duration_s or 0):
            run.display.say(_("Warning: {warning}", warning=warning))
    if scenario.capacity:
        step_through(run)
        return
    if scenario.compare:
        load_in_pairs(run, scenario.compare)
        return
    sessions = list(itertools.islice(itertools.cycle(scenario.targets), scenario.workers))
    run.drive(
        run.left_s, sessions, level=lambda t: shape.level(t, scenario.duration) if shape else 1, rate=scenario.rate
    )
    run.drain()


def _await_workers(run: Supervisor) -> None:
    if not (wanted := run.scenario.distributed):
        return
    run.doing = _(
        "waiting for {expected} load workers at {listen}", expected=wanted.expect_workers, listen=wanted.listen
    )
    run.display.say(_("Load workers join with `soak worker --master {listen}`.", listen=wanted.listen))
    deadline = run.clock.now() + wanted.wait

    def joined() -> int:
        return run.loader.status.loaders if run.loader.status else 0

    if (
        run.wait(lambda: joined() >= wanted.expect_workers or run.clock.now() > deadline)
        and joined() < wanted.expect_workers
    ):
        raise SoakError(
            _(
                "only {joined} of {expected} load workers joined in {duration}. Start them with `soak "
                "worker`, then `soak resume {folder}`.",
                joined=joined(),
                expected=wanted.expect_workers,
                duration=format_duration(wanted.wait),
                folder=run.store.folder,
            )
        )


def _conclude(run: Supervisor) -> Exit:
    stopping, scenario = run.stopping, run.scenario
    if run.recorder.failure:
        stopping.ask("failed", run.recorder.failure)
    reason = stopping.reason and printable(stopping.reason + ("" if run.driven_s else _logged_cause(run)))
    ending = stopping.ending or "done"
    run.recorder.commit(state=ending, reason=reason)
    log.info("the run ended: %s", reason or ending)
    forget_stops(run.store.folder)
    if ending == "done" or (ending == "stopped" and run.driven_s):
        return judge_and_report(scenario, run.store.folder, succeeded=run.stats.outcomes["ok"] > 0)
    try:
        text = write_report(run.store.folder)
        if run.driven_s:
            emit(f"\n{text}", as_is=True)
    finally:
        if ending == "failed":  # the first cause matters more than a report that failed after it
            raise SoakError(reason)
    if ending == "stopped":
        emit(_("Stopped before the load began."))
        return Exit.DONE
    if run.load_is_left:
        emit(_("Interrupted. `soak resume {folder}` does the time that is left.", folder=run.store.folder), sys.stderr)
    return Exit.INTERRUPTED


def write_report(folder: Path) -> str:
    """In another process, which keeps pandas out of this one. Returns the text for the terminal."""
    written = commands.run([*own_module("soak"), "report", str(folder)], _REPORT_S)
    if not written.ok:
        log.error("the report failed: %s", written.output)
        cause = last_line(written.output)
        raise SoakError(
            _(
                "the run is saved, but its report failed: {cause} Try `soak report {folder}`.",
                cause=cause,
                folder=folder,
            )
        )
    return written.output.rstrip()


def judge_and_report(scenario: Scenario, folder: Path, *, succeeded: bool) -> Exit:
    """The exit code of a run that has ended: its gate's, if it has rules. The report comes after the gate."""
    has_rules = scenario.compare or (scenario.gate and scenario.gate.has_rules)
    judged = commands.run([*own_module("soak"), "gate", str(folder)], _REPORT_S) if has_rules else None
    emit(f"\n{write_report(folder)}", as_is=True)
    if judged:
        emit(f"\n{judged.output.rstrip()}", as_is=True)
        known = judged.status in (Exit.DONE, Exit.FAILED, Exit.INCONCLUSIVE)
        code = Exit(judged.status or 0) if known else Exit.CANNOT_RUN
    else:
        code = Exit.INCONCLUSIVE if json.loads((folder / "summary.json").read_bytes())["soak_limited"] else Exit.DONE
    return code if succeeded else Exit.FAILED


def _logged_cause(run: Supervisor) -> str:
    """What the logs say of a run that never began, since clients are often told something else."""
    event = next(run.store.select(Event, "ORDER BY family IS NOT 'acl', time LIMIT 1"), None)
    if event is None:
        return ""
    see = _("see `soak explain {code}`", code=event.code) if event.family == "acl" else ""
    shown = event.code or (_("an error") if event.kind == "none" else term(event.kind))
    return "\n" + _(
        "The log of {target} shows {fault}:\n{text}",
        target=event.target or event.source,
        fault=aside(shown, see),
        text=event.text[:600],
    )


@contextlib.contextmanager
def _surviving(stopping: Stopping) -> Iterator[None]:
    """Whatever goes wrong, the run keeps its record and gets its report."""
    try:
        yield
    except SoakError as error:
        stopping.ask("failed", str(error))
    except Exception as error:
        log.exception("the supervisor failed")
        stopping.ask(
            "failed", _("soak failed: {error!r}. soak.log has the details; `soak resume` goes on.", error=error)
        )


@contextlib.contextmanager
def logging_to(path: Path) -> Iterator[None]:
    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return without_quotes(redact(super().format(record)))

    logging.raiseExceptions = False  # on a full disk
    private.touch(path)
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(Redacting("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("soak")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
