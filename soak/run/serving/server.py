"""One served instance, as soak sees it through its guardian. No method blocks for long, but for `close`."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Generator
from pathlib import Path

import msgspec

from soak import commands, secrecy
from soak.errors import SoakError
from soak.faults import signs
from soak.i18n import _
from soak.model.tuning import UPLOADS
from soak.run.child import Child
from soak.run.serving import containers, guardian
from soak.run.serving.command import HOST
from soak.run.serving.guardian import Charge, News
from soak.run.serving.layout import Served
from soak.text import format_duration, printable, redact

_TAIL_BYTES, _TAIL_LINES, _LINE_CHARS = 2**16, 12, 300
_END_S = 180.0
_ROUTINE = re.compile(r'GET /health|HTTP/[\d.]+" 2\d\d')  # access lines, which would crowd out its last words
_FOLDER_TAKEN = "Upload directory is already owned"
_NOT_READY = (b"502", b"503")  # from a proxy with nothing behind it yet, or a server that is loading its models


class ServerFailed(SoakError):
    """A served instance did not start, or has exited. For `tune` it is the result of a setting."""

    def __init__(self, what: str, words: str, status: int | None, log: Path | None) -> None:
        """With no `log`, its output is not kept: it may quote documents."""
        self.words = words  # the end of its own output
        self.status = status  # None: it never answered
        found = [(sign, line) for line in words.splitlines() for sign in signs.read(line)]
        sign, cause = min(found, key=lambda each: not each[0].firm, default=(None, ""))
        self.kind = sign.kind if sign else None  # the fault that those words show, if soak knows it
        self.stored = what + _said(words if log else cause) if words and (log or cause) else what
        kept = _("\nAll of its output is in {log}.", log=log) if log and words else ""
        super().__init__(what + _said(words) + kept)


def _said(words: str) -> str:
    lines = "".join(f"\n  {line}" for line in words.splitlines())
    return _(" Its last words:{lines}", lines=lines) if words else _(" It printed nothing.")


class Server:
    def __init__(self, served: Served, log: Path, mark: str, lock: int, secrets: list[str], keep_log: bool) -> None:
        secrecy.learn_from(served.command)
        self.served, self.log = served, log
        self.left: list[str] = []  # commands that show what could not be ended
        self.lives = 0
        self.said_not_ready = self._got_folder = False
        self._lock = lock
        self._charge = Charge(
            raw_command=os.fsencode(served.command),
            raw_log=os.fsencode(log.absolute()),
            mark=mark,
            secrets=secrets,
            keep_log=keep_log,
        )
        self._guardian: Child[News] | None = None
        self._asking: socket.socket | None = None
        self._status: int | None = None
        self._offset = 0

    def start(self) -> None:
        self.lives += 1
        self._status, self._offset = None, self.log.stat().st_size if self.log.exists() else 0
        argv = commands.own_module("soak.run.serving.guardian")
        self._guardian = Child("guardian", argv, msgspec.json.Decoder(News), pass_fds=[self._lock])
        self._guardian.tell(self._charge)

    @property
    def lacked_folder(self) -> bool:
        """Its command, as it was given, does not start beside another server."""
        return self._got_folder or bool((failure := self.failure()) and _FOLDER_TAKEN in failure.words)

    def start_in_own_folder(self) -> str | None:
        """Start it again with an upload folder of its own, if it exited for want of one. Returns the flag that it got.

        MinerU 4.0.12 takes the current folder and locks it. MinerU 3 has no such flag, so it cannot be given at first.
        """
        command, port = os.fsdecode(self._charge.raw_command), self.served.port
        if "--upload-dir" in command or not (failure := self.failure()) or _FOLDER_TAKEN not in failure.words:
            return None
        flag = f"--upload-dir {UPLOADS.format(port=port)}"
        command, found = re.subn(rf"--port[= ]+['\"]?{port}\b", rf"{flag} \g<0>", command)
        if not found:
            return None
        self.close()
        self._charge = msgspec.structs.replace(self._charge, raw_command=os.fsencode(command))
        self.start()
        self._got_folder = True
        return flag

    def delete_uploads(self) -> None:
        """Only from a folder that soak chose. It holds copies of the documents."""
        folder = UPLOADS.format(port=self.served.port)
        if f"--upload-dir {folder} " in os.fsdecode(self._charge.raw_command):
            shutil.rmtree(folder, ignore_errors=True)

    def owning(self, command: str) -> str:
        """Another command, such that what it leaves running is ended with this server."""
        return f"export {containers.MARK}={self._charge.mark}\n{command}"

    def restart(self, limit_s: float) -> Generator[None, None, ServerFailed | None]:
        """End it and start it again. Yields until it answers, or has failed to."""
        self.stop()
        due = time.monotonic() + _END_S
        while self._guardian and self._guardian.process.poll() is None and time.monotonic() < due:
            yield
        self.close(0)
        self.start()
        due = time.monotonic() + limit_s
        while not (failure := self.failure()) and not self.answers():
            if time.monotonic() > due:
                return self.silence(limit_s)
            yield
        return failure

    def answers(self) -> bool:
        """Whether it has answered over HTTP. One question stays open between calls, however slow the server is."""
        try:
            if not self._asking:
                self._asking = socket.create_connection((HOST, self.served.port), timeout=0.1)
                self._asking.sendall(f"GET /health HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n".encode())
                self._asking.setblocking(False)
            head = self._asking.recv(2**16)
        except BlockingIOError:
            return False
        except OSError:
            head = b""
        self._hang_up()
        status = re.match(rb"HTTP/\S+ (\d{3})", head)
        self.said_not_ready = bool(status and status[1] in _NOT_READY)
        return bool(status) and not self.said_not_ready

    def _hang_up(self) -> None:
        if self._asking:
            self._asking.close()
        self._asking = None

    def _listen(self) -> None:
        for news in self._guardian.poll() if self._guardian else ():
            self._status = self._status if news.status is None else news.status
            self.left += news.left

    def failure(self) -> ServerFailed | None:
        """If it has exited."""
        self._listen()
        if self._status is None:
            if self._guardian and self._guardian.ended:
                what = _("the process that guards the server of {target} has ended.", target=self.served.target)
                return ServerFailed(what, self._guardian.last_words.strip() or self.last_words(), None, None)
            return None
        names = {each.value: each.name for each in signal.Signals}
        number = -self._status if self._status < 0 else self._status - 128  # as a shell reports a signal
        if number == signal.SIGKILL:
            what = _("the server of {target} was killed with SIGKILL, as happens when memory runs out.")
        elif number in names:
            what = _("the server of {target} was ended by {signal}.")
        else:
            what = _("the server of {target} exited with {status}.")
        return self._failed(what.fill(target=self.served.target, status=self._status, signal=names.get(number)))

    def silence(self, waited_s: float) -> ServerFailed:
        return self._failed(
            _(
                "the server of {target} was not ready after {waited}. It must listen on port {port}; if it only "
                "needs longer, raise --warmup-timeout.",
                target=self.served.target,
                port=self.served.port,
                waited=format_duration(waited_s),
            )
        )

    def _failed(self, what: str) -> ServerFailed:
        return ServerFailed(what, self.last_words(), self._status, self.log if self._charge.keep_log else None)

    def last_words(self, count: int = _TAIL_LINES) -> str:
        """Its last lines since it was started, after the first that shows a fault, which a traceback may bury."""
        try:
            with self.log.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - _TAIL_BYTES, self._offset if self._offset <= size else 0))
                text = file.read(_TAIL_BYTES).decode(errors="replace")
        except OSError:
            return ""
        lines = [line.rstrip() for line in map(printable, text.splitlines()) if line.strip()]
        lines = [line for line in lines if not _ROUTINE.search(line)]
        cause = (
            next((line for line in lines if any(sign.firm for sign in signs.read(line))), None) if count > 1 else None
        )
        shown = [*([cause, "..."] if cause and cause not in lines[-count:] else []), *lines[-count:]]
        return "\n".join(redact(line)[:_LINE_CHARS] for line in shown)

    def stop(self) -> None:
        """Begin to end it."""
        self._hang_up()
        if self._guardian and self._guardian.process.stdin:
            self._guardian.process.stdin.close()

    def close(self, limit_s: float = _END_S) -> None:
        """End it, and wait for that."""
        self.stop()
        if not self._guardian:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._guardian.process.wait(limit_s)
        self._listen()
        self._guardian.kill()
        if self._guardian.process.returncode:
            self.sweep()
        self._guardian = None

    def sweep(self) -> None:
        """End what is left of a life whose guardian was killed. A guardian that ends well deletes its file of calls."""
        if (calls := self._charge.calls).exists():
            self.left += guardian.end(self._charge.mark, calls)
            calls.unlink(missing_ok=True)
