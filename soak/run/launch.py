"""Starting a new run, or taking up a stored one."""

import contextlib
import itertools
import os
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from soak import i18n, private
from soak.corpus.index import Corpus, with_skipped
from soak.errors import Exit, SoakError, UsageError
from soak.i18n import _, ngettext
from soak.model.records import Note, Request
from soak.model.run_state import load_left_s, resumable
from soak.phrases import labelled, listed
from soak.protocols.detect import describe
from soak.run import capacity, preflight
from soak.run.lifecycle import carry_out, first_meta, judge_and_report
from soak.run.serving.command import fill
from soak.run.serving.layout import place
from soak.run.serving.servers import Servers, serving
from soak.run.stopping import Stopping, forget_stops
from soak.run.tune import search
from soak.scenario.model import Scenario
from soak.scenario.reading import validate, with_secrets
from soak.store import database
from soak.store.folders import RESULTS
from soak.store.schema import scenario_meta
from soak.text import emit, format_duration, host_and_port


@contextlib.contextmanager
def new_folder(out: Path | None) -> Iterator[Path]:
    """`out`, or else one named for the time. Making it reserves the name, and it goes again if no run came of it."""
    if out:
        yield out
        return
    name, first = time.strftime("%Y%m%d-%H%M%S"), not RESULTS.exists()
    for number in itertools.count(1):
        folder = RESULTS / (name if number == 1 else f"{name}-{number}")
        try:
            private.make_folder(folder, exist_ok=False)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise database.unwritable(folder, error) from error
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
            if first:
                RESULTS.rmdir()


def start(scenario: Scenario, folder: Path) -> Exit:
    database.refuse_existing(folder)
    preflight.check_usage(scenario)
    preflight.check_descriptors(scenario)
    corpus = preflight.check_corpus(scenario)
    warnings = preflight.check_folder(scenario, folder)
    scenario, stopping = place(scenario), Stopping(folder)
    with serving(scenario, folder, stopping) as servers:
        return _begin(scenario, folder, corpus, warnings, stopping, servers)


def _begin(
    scenario: Scenario, folder: Path, corpus: Corpus, warnings: list[str], stopping: Stopping, started: Servers | None
) -> Exit:
    targets = preflight.check_targets(scenario)
    corpus, more = preflight.fit(scenario, corpus, targets)

    documents = ngettext(
        "{n:,} document in {root}", "{n:,} documents in {root}", n=len(corpus.documents), root=corpus.root
    )
    load: str = (
        _("{rate:g} requests a second", rate=scenario.rate)
        if scenario.rate
        else ngettext("{n} worker", "{n} workers", n=scenario.workers)
    )
    load = (
        capacity.describe(scenario)
        if scenario.capacity
        else _("{load} for {duration}", load=load, duration=format_duration(scenario.duration))
    )
    if scenario.compare:
        load = ngettext(
            "{n} worker on each side, until settled or for {duration}",
            "{n} workers on each side, until settled or for {duration}",
            n=scenario.workers,
            duration=format_duration(scenario.duration),
        )
    servers = sorted(set(map(describe, targets)))
    label = _("simulated ") if any(target.simulated for target in targets) else ""
    emit(_("Corpus:  {documents}", documents=with_skipped(documents, corpus.skipped)))
    emit(
        _(
            "Targets: {count} ({label}{servers}), from {target}",
            count=len(targets),
            label=label,
            servers=listed(servers),
            target=targets[0].target,
        )
    )
    emit(_("Load:    {load}, stored in {folder}", load=load, folder=folder))
    for warning in (*warnings, *more):
        emit(_("Warning: {warning}", warning=warning), sys.stderr)

    with database.create(folder) as store:
        store.write([*targets, *corpus.documents], **first_meta(scenario, corpus))
        _copy_scenario(store)
        return carry_out(scenario, store, stopping, started)


def _copy_scenario(store: database.Writer) -> None:
    with contextlib.suppress(OSError):  # it is for people; the store has its own
        private.write(store.folder / "scenario.toml", tomli_w.dumps(store.meta()["scenario"]))


def resume(folder: Path, extend: str | None = None) -> Exit:
    with database.read(folder) as stored:
        # Writing to a damaged file would spread the damage. A large one is read through beside the load.
        stored.check(only_free_pages=stored.is_large)
        meta = stored.meta()
        succeeded = any(stored.select(Request, "WHERE phase = 'load' AND outcome = 'ok' LIMIT 1"))
        searches = "tune" in meta
        done_s = meta["used_s"] if searches else stored.load_s()
    if meta.get("lang"):  # the run goes on in its own language, unless another is asked for
        os.environ.setdefault(i18n.VARIABLE, meta["lang"])
    if not resumable(meta):
        raise UsageError(_("{folder} holds no scenario to continue. Start a new run with `soak run`.", folder=folder))
    where, ended = _("the scenario stored in {folder}", folder=folder), meta["state"] == "done"
    scenario = validate(Scenario, with_secrets(meta["scenario"], where, needed=not ended or extend is not None), where)
    if extend is not None:
        if scenario.capacity:
            raise UsageError(
                _("{folder} is a capacity run, which ends with its steps. Leave out --extend.", folder=folder)
            )
        more_s = validate(Scenario, {"duration": extend}, _("in --extend")).duration
        meta["scenario"]["duration"] = f"{(done_s if ended else scenario.duration) + more_s:.3f}s"
        longer = validate(Scenario, {"duration": meta["scenario"]["duration"]}, _("with --extend"))
        scenario = scenario.model_copy(update={"duration": longer.duration})
    left_s = load_left_s(scenario.duration, done_s)
    if ended and extend is None:
        emit(_("{folder} has done all of its load. `--extend D` adds more.", folder=folder))
        # It may have been killed while it wrote the last report.
        return search.conclude(folder) if searches else judge_and_report(scenario, folder, succeeded=succeeded)

    with contextlib.ExitStack() as started, database.Writer(folder.absolute()) as store:
        forget_stops(store.folder)
        left = (
            _("the steps that are left")
            if scenario.capacity
            else _("the trials that are left")
            if searches
            else _("{left} of load left", left=format_duration(left_s))
        )
        emit(_("Resuming {folder}: {left}.", folder=folder, left=left))
        if commands := list(_commands(scenario)):
            emit(_("It runs these stored commands:") + "".join(f"\n  {command}" for command in commands))
            if sys.stdin.isatty():
                emit(_("Press Ctrl-C within 5 s if they are not yours."))
                time.sleep(5)
        with contextlib.suppress(OSError):  # relative paths in those commands start there
            os.chdir(meta["directory"])
        preflight.check_usage(scenario)
        preflight.check_descriptors(scenario)
        if meta.get("keyed") and not scenario.api_key:
            raise UsageError(
                _("the run was sent with a key. Export {name} again, then resume.", name=scenario.api_key_env)
            )
        for warning in preflight.check_folder(scenario.model_copy(update={"duration": left_s}), store.folder):
            emit(_("Warning: {warning}", warning=warning), sys.stderr)
        if not Path(meta["corpus"]["root"]).is_dir():
            raise SoakError(
                _("the corpus has gone from {root}. Put it back, and resume again.", root=meta["corpus"]["root"])
            )
        stopping, servers = Stopping(store.folder), None
        if (left_s or scenario.capacity) and not searches:
            others = [target for side in scenario.sides() if not side.serve for target in side.targets]
            if others and not any(map(_listens, others)):
                raise SoakError(
                    _("nothing is listening at {targets}. Start the servers, and resume again.", targets=others[0])
                )
            servers = started.enter_context(serving(scenario, store.folder, stopping))
        now = max(time.time(), store.latest_time())
        store.write([Note(time=now, kind="resumed", text=_("resumed from the state `{state}`", state=meta["state"]))])
        for suffix in ("json", "html", "md", "xml"):  # a verdict on less load must not pass for one on the whole
            (store.folder / f"gate.{suffix}").unlink(missing_ok=True)
        if extend is not None:
            store.write(
                [], state="starting", extensions=meta.get("extensions", 0) + 1, **scenario_meta(meta["scenario"])
            )
            _copy_scenario(store)
        if searches:
            return search.carry_out(scenario, store, preflight.check_corpus(scenario))
        return carry_out(scenario, store, stopping, servers)


def _commands(scenario: Scenario) -> Iterator[str]:
    """Every command in a scenario."""
    sidecar, hosts = scenario.sidecar, scenario.hosts
    logs = [*sidecar.logs, *sidecar.optional_logs, *(log for host in hosts for log in host.logs or ())]
    logs += [log for instances in scenario.instances for log in instances.logs]
    devices = [*sidecar.devices, *(device for host in hosts for device in host.devices or ())]
    yield from (
        labelled("serve", fill(each.command, each.settings)) for side in scenario.sides() if (each := side.serve)
    )
    yield from (_("log: {log}", log=log) for log in logs if log.lower().startswith("cmd:"))
    yield from (_("device: {device}", device=device) for device in devices if device.lower() not in ("auto", "none"))
    yield from (labelled("sidecar", host.command) for host in hosts)
    if scenario.probe:
        yield _("probe: {python}", python=scenario.probe.python)
    if scenario.recovery:
        yield _("restart: {restart}", restart=scenario.recovery.restart)


def _listens(target: str) -> bool:
    try:
        socket.create_connection(host_and_port(target), timeout=3).close()
    except OSError:
        return False
    return True
