"""A group of served instances, from their start until nothing of them is left."""

import contextlib
import fcntl
import glob
import hashlib
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self

from soak import commands, private
from soak.errors import Exit, SoakError
from soak.i18n import _, ngettext
from soak.run.serving import ports
from soak.run.serving.cards import Cards, named_in
from soak.run.serving.layout import Served, served_by
from soak.run.serving.server import Server, ServerFailed
from soak.run.stopping import Stopping, forget_stops
from soak.scenario.model import Scenario
from soak.scenario.tables import Instances
from soak.store import database
from soak.store.folders import SERVERS
from soak.text import emit, format_duration

_POLL_S = 0.1
_SHOWN = 4  # commands
_FIRST_WORD_S, _WORD_EVERY_S = 5.0, 60.0
_EARLIER_S = 60.0  # for the guardians of a soak that was killed to finish


class Abandoned(SoakError):
    """The user ended soak while it waited for its servers."""

    def __init__(self, stopping: Stopping) -> None:
        super().__init__(_("stopped before the servers answered. They have been ended."))
        self.exit_code = Exit.DONE if stopping.ending == "stopped" else Exit.INTERRUPTED


def _say(text: str) -> None:
    emit(text, sys.stderr)


def _as_source(log: Path) -> str:
    """A log source is a glob with placeholders, and UTF-8 text. A run's folder may be named anything."""
    return re.sub("[{}\udc80-\udcff]", "?", glob.escape(str(log.absolute())))


class Servers:
    """Leaving the `with` block ends them all, and so does the end of this process, however it comes."""

    def __init__(
        self, folder: Path, scenario: Scenario, say: Callable[[str], None] = _say, *, keep_logs: bool = True
    ) -> None:
        """The scenario gives the limit of the wait, the device tools, the secrets, and whether text may be kept."""
        self.each: dict[str, Server] = {}  # by target
        self.start_s = 0.0  # until all of them answered
        self.warnings: list[str] = []  # of other processes on their cards
        self._folder, self._scenario, self._say = folder / SERVERS, scenario, say
        self._keep_logs = keep_logs and scenario.keep_text != "none"
        self._cards: Cards | None = None
        try:
            private.make_folder(folder)
            private.make_folder(self._folder)
            self._lock: int | None = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            raise database.unwritable(folder, error) from error

    def __enter__(self) -> Self:
        """The guardians share a lock on the folder, so whoever gets it knows that none of them is left."""
        due = time.monotonic() + _EARLIER_S
        while self._lock is not None:
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > due:
                    os.close(self._lock)
                    text = _("another soak has servers in {folder}. End it, or choose another --out.")
                    raise SoakError(text.fill(folder=self._folder.parent)) from None
                time.sleep(_POLL_S)
            except OSError:  # NFS cannot lock a folder
                break
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def targets(self) -> list[str]:
        return list(self.each)

    def _mark(self, index: int) -> str:
        """The same when the run is resumed, and unlike that of any other folder, a copy included."""
        folder = self._folder.stat()
        identity = (socket.gethostname(), self._folder.resolve(), folder.st_ino, index)
        return hashlib.sha256(os.fsencode(repr(identity))).hexdigest()[:16]

    def start(self, served: Sequence[Served], give_up: Callable[[], object] = lambda: False) -> bool:
        """Start them, and wait until all answer. Raises ServerFailed. False if `give_up` came true first."""
        assert self._lock is not None and not self.each
        scenario = self._scenario
        for index, each in enumerate(served):
            log, keep_log = self._folder / f"{index}.log", self._keep_logs
            self.each[each.target] = Server(each, log, self._mark(index), self._lock, scenario.secrets(), keep_log)
            self.each[each.target].sweep()
            if not ports.reserve(each.port):
                text = _(
                    "another program has taken port {port}, by which the run knows one of its servers. "
                    "`ss -ltnp sport :{port}` shows it. End it, and try again."
                )
                raise SoakError(text.fill(port=each.port))
        numbers = {each.card for each in served if each.card is not None}
        numbers |= named_in(each.command for each in served if each.card is None)
        self._cards = Cards(numbers, scenario.sidecar.devices)
        self.warnings = list(self._cards.shared())
        for warning in self.warnings:
            self._say(_("Warning: {warning}", warning=warning))
        starting = ngettext("Starting the server:", "Starting {n} servers:", n=len(served))
        shown = served if len(served) <= _SHOWN else (served[0], served[-1])
        self._say(starting + ("\n  ..." * (shown is not served)).join(f"\n  {each.command}" for each in shown))
        for server in self.each.values():
            server.start()
        return self._await_answers(give_up)

    def _await_answers(self, give_up: Callable[[], object]) -> bool:
        began, limit_s, word_s = time.monotonic(), self._scenario.warmup_timeout, _FIRST_WORD_S
        waiting = list(self.each.values())
        while not give_up():
            waiting = [server for server in waiting if not server.answers()]
            self.start_s = time.monotonic() - began
            if failure := self.failure():
                if not (flags := list(filter(None, [server.start_in_own_folder() for server in waiting]))):
                    raise failure
                for flag in flags:
                    self._say(_("Another server holds this folder, so one starts again with {flag}.", flag=flag))
            if not waiting:
                self._say(_("Answering after {waited}.", waited=format_duration(self.start_s)))
                return True
            if self.start_s > limit_s:
                raise waiting[0].silence(limit_s)
            if self.start_s > word_s:
                word_s += min(word_s, _WORD_EVERY_S)
                self._say(self._progress(waiting, limit_s))
            time.sleep(min(max(self.start_s / 50, _POLL_S), 1))
        return False

    def _progress(self, waiting: list[Server], limit_s: float) -> str:
        text = _(
            "Waited {waited} of {limit}; {ready} of {count} answer.",
            waited=format_duration(round(self.start_s)),
            limit=format_duration(limit_s),
            ready=len(self.each) - len(waiting),
            count=len(self.each),
        )
        if waiting[0].said_not_ready:
            text += _(" It listens, but says that it is not ready.")
        line = waiting[0].last_words(1)
        return text + (_(" Last line: {line}", line=line[:160]) if line else "")

    def failure(self) -> ServerFailed | None:
        """Of the first that has exited, such as for lack of memory under load."""
        return next(filter(None, [server.failure() for server in self.each.values()]), None)

    def watched_by(self, scenario: Scenario) -> Scenario:
        """The scenario, with each one's output as its log. The caller sets its targets."""
        tables = [Instances(targets=[url], logs=[_as_source(each.log)]) for url, each in self.each.items()]
        return scenario.model_copy(update={"instances": [*scenario.instances, *tables]})

    def close(self) -> None:
        """End them all, and wait for that."""
        for server in self.each.values():
            server.stop()
        for server in self.each.values():
            server.close()
            server.delete_uploads()
            ports.release(server.served.port)
            while server.left:
                text = _("Warning: soak could not end all of {target}. `{command}` shows what is left.")
                self._say(text.fill(target=server.served.target, command=server.left.pop()))
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def await_cards(self, give_up: Callable[[], object] = lambda: False) -> list[str]:
        """After `close`: wait for the cards' memory to come back. Says, and returns, where it has not."""
        warnings = self._cards.await_memory(self._say, give_up) if self._cards else []
        for warning in warnings:
            self._say(_("Warning: {warning}", warning=warning))
        return warnings


@contextlib.contextmanager
def serving(scenario: Scenario, folder: Path, stopping: Stopping) -> Iterator[Servers | None]:
    """A run's servers, if it has any to start, once they answer. Raises ServerFailed or Abandoned."""
    if not scenario.is_served:
        yield None
        return

    def ending() -> object:
        stopping.poll()
        return stopping.ending

    forget_stops(folder)
    servers = Servers(folder, scenario)
    try:
        with servers:
            stopping.listen()
            if not servers.start(served_by(scenario), ending):
                forget_stops(folder)
                raise Abandoned(stopping)
            try:
                yield servers
            except SoakError as error:  # with no run yet, nothing else would tell why a target has ceased to answer
                if not (folder / database.DATABASE).exists() and (failure := servers.failure()):
                    raise failure from error
                raise
    finally:
        servers.await_cards(give_up=lambda: stopping.ending == "interrupted" or stopping.abandon)


@contextlib.contextmanager
def passing(scenario: Scenario, say: Callable[[str], None] = _say) -> Iterator[Servers]:
    """For servers that belong to no run, and whose logs go with them."""
    with (
        tempfile.TemporaryDirectory(prefix="soak-servers-", dir=commands.scratch_folder()) as folder,
        Servers(Path(folder), scenario, say, keep_logs=False) as servers,
    ):
        yield servers
