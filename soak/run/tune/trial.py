"""One start of a search's servers, from their command to a stored run with nothing of them left."""

import math
import re
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soak.commands import own_module
from soak.corpus.index import Corpus
from soak.errors import SoakError, UsageError
from soak.faults import signs
from soak.model.tuning import Failure
from soak.quoting import without_quotes
from soak.run import child, preflight
from soak.run.lifecycle import first_meta, job_for
from soak.run.progress import Display
from soak.run.serving.layout import Served
from soak.run.serving.server import ServerFailed
from soak.run.serving.servers import Servers
from soak.run.stopping import Stopping
from soak.run.supervisor import Supervisor
from soak.run.warmup import warm_up
from soak.scenario.model import Scenario
from soak.store import database

_SAMPLES, _QUICKEST_SAMPLES_S = 40, 0.5  # of a trial, so that CPU a request can show a trend
_MEANWHILE_S = 4.0
_OVERRUN, _OVERRUN_S = 3, 10.0  # times its load, and then so long: a trial that takes more is given up


@dataclass
class Outcome:
    start_s: float = 0.0  # until the load could begin
    held_s: float = 0.0  # by other work, after that
    load_s: float = 0.0  # with the waits between its steps
    pace_s: float = 0.0
    failure: Failure | None = None
    words: str = ""
    target: str | None = None  # to blame
    lacked_memory: bool = False
    lacked_folder: bool = False
    cut_short: bool = False  # by the user or by the end of the search, so it shows nothing


@dataclass(frozen=True)
class Order:
    """What to start and how to load it. Times that are due are on the monotonic clock."""

    folder: Path
    label: str
    served: Sequence[Served]
    start_limit_s: float
    seconds: Callable[[float], float]  # of load, from how long the start took
    load: Callable[[Supervisor, float], dict[str, Any] | None]  # gives facts to store, or None if it was cut short
    expected_s: float
    due: Callable[[], float]  # the end of the search's load
    meanwhile: Future[None]  # other work, which fills the wait for the start


class _Limits(Stopping):
    """Ends a trial with its search, at its own deadline, or when one of its servers exits."""

    def __init__(self, order: Order, search: Stopping, servers: Servers) -> None:
        super().__init__(order.folder)
        self.deadline = time.monotonic() + order.start_limit_s
        self._order, self._search, self._servers = order, search, servers

    @property
    def search_is_over(self) -> bool:
        return bool(self._search.ending) or time.monotonic() > self._order.due()

    def poll(self) -> None:
        self._search.poll()
        if self.search_is_over or time.monotonic() > self.deadline or self._servers.failure():
            self.ask("stopped", abandon=True)

    def reached(self) -> bool:
        self.poll()
        return bool(self.ending)


def carry_out(order: Order, scenario: Scenario, corpus: Corpus, search: Stopping, display: Display) -> Outcome:
    began, outcome = time.monotonic(), Outcome()
    scenario = scenario.model_copy(update={"warmup_timeout": order.start_limit_s})
    servers = Servers(order.folder, scenario, display.say)
    limits = _Limits(order, search, servers)
    try:
        with servers, child.started_ahead(own_module("soak.load"), own_module("soak.sidecar")):
            try:
                if servers.start(order.served, limits.reached):
                    outcome.failure = "warmup"
                    _run(order, _scenario(order, servers.watched_by(scenario)), corpus, limits, display, outcome)
                else:
                    silent = next((each for each in servers.each.values() if not each.answers()), None)
                    outcome.failure, outcome.words = "silent", _telling(silent.last_words(), scenario) if silent else ""
            except ServerFailed as failed:
                outcome.failure, outcome.words = (
                    "start" if failed.status is not None else "silent",
                    _telling(failed.words, scenario),
                )
            except SoakError as error:
                if isinstance(error, UsageError | database.WriteError) or outcome.failure != "warmup":
                    raise
                outcome.words = without_quotes(error.args[0]) if scenario.keep_text == "none" else error.args[0]
            _blame_exit(servers, scenario, outcome)
            outcome.lacked_folder = any(each.lacked_folder for each in servers.each.values())
            outcome.cut_short = bool(outcome.failure) and limits.search_is_over
    finally:
        display.view = None
        servers.await_cards(lambda: limits.search_is_over)
    outcome.start_s = outcome.start_s and outcome.start_s - began
    return outcome


def _scenario(order: Order, scenario: Scenario) -> Scenario:
    sidecar, given = scenario.sidecar, scenario.sidecar.model_fields_set
    period_s = min(max(order.expected_s / _SAMPLES, _QUICKEST_SAMPLES_S), sidecar.sample_every)
    sidecar = sidecar.model_copy(
        update={"stacks": False} | ({} if "sample_every" in given else {"sample_every": period_s})
    )
    targets = [each.target for each in order.served]
    own = {"targets": targets, "workers": len(targets), "duration": order.expected_s, "label": order.label}
    return scenario.model_copy(update=own | {"sidecar": sidecar, "serve": None, "gate": None, "known_answers": False})


def _run(order: Order, scenario: Scenario, corpus: Corpus, limits: _Limits, display: Display, outcome: Outcome) -> None:
    began = limits.deadline - order.start_limit_s
    targets = preflight.check_targets(scenario)
    corpus, __ = preflight.fit(scenario, corpus, targets)
    with database.create(order.folder) as store:
        store.write([*targets, *corpus.documents], **first_meta(scenario, corpus))
        run, facts = Supervisor(scenario, store, job_for(scenario, store), limits, display), None
        try:
            if run.wait(lambda: run.loader.status and run.sidecars.ready) and scenario.warmup:
                warm_up(run, strict=True)
            if limits.ending:
                outcome.failure = "silent"
                return
            outcome.start_s, outcome.failure, limits.deadline = time.monotonic(), "stalled", math.inf
            # Where that work takes longer, the host is so busy that it makes no difference.
            if not run.wait(lambda: order.meanwhile.done() or time.monotonic() > outcome.start_s + _MEANWHILE_S):
                return
            seconds, loading = order.seconds(outcome.start_s - began), time.monotonic()
            outcome.held_s = loading - outcome.start_s
            limits.deadline = loading + max(_OVERRUN * seconds + _OVERRUN_S, order.start_limit_s)
            run.scenario = scenario.model_copy(update={"duration": seconds})
            facts = order.load(run, seconds)
            outcome.load_s = time.monotonic() - loading
            outcome.pace_s = facts.pop("pace_s", 0) if facts else 0
            states = {target: each.state(run.clock.now()) for target, each in run.stats.instances.items()}
            stuck = [name for name, state in states.items() if state in ("silent", "hung") and limits.ending]
            outcome.target = stuck[0] if stuck else None
            outcome.failure = "stalled" if stuck or not facts else None
        finally:
            run.finish()
            run.recorder.commit(state="stopped" if outcome.failure else "done", **facts or {})
        if limits.ending == "failed" or run.recorder.failure:
            raise SoakError(run.recorder.failure or limits.reason)


def _blame_exit(servers: Servers, scenario: Scenario, outcome: Outcome) -> None:
    for target, server in servers.each.items():
        if failed := server.failure():
            outcome.failure, outcome.target = "died" if outcome.start_s else "start", target
            killed = failed.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
            outcome.lacked_memory = killed or failed.kind in ("device_oom", "host_oom")
            outcome.words = _telling(failed.words, scenario) or failed.stored
            return


def _telling(words: str, scenario: Scenario) -> str:
    """Of a server's last lines, the first with a known fault. Else its last exception or line, which may quote text."""
    lines = words.splitlines()
    known = [line for line in lines if any(sign.firm for sign in signs.read(line))]
    raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
    return "".join(known[:1] or ((raised or lines)[-1:] if scenario.keep_text != "none" else [])).strip()
