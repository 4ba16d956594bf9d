"""One request, under one deadline."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import gevent
import httpx
from gevent.threadpool import ThreadPool

from soak.clock import uptime
from soak.i18n import _
from soak.load.messages import LEASE_S
from soak.load.pauses import pauses
from soak.model.outcomes import ABANDONED, PAUSED, UNFINISHED
from soak.model.records import Request, Target
from soak.protocols import Exchange, LocalError, Settings, exchange
from soak.text import format_duration

CANCEL_S = 2.0


class _Deadline(BaseException):
    """Not an Exception, so that no library takes it for an error of its own."""


def attempt(
    client: httpx.Client,
    target: Target,
    settings: Settings,
    path: Path,
    request: Request,
    ended: Callable[[Request], None],
    check: Callable[[str], None] | None = None,
) -> str:
    """Send a document, fill in `request`, and return the text. `ended` is called once, even if it is killed.

    `check` is given the text before that, and its time is no part of the request's.
    """
    pauses()
    began, began_up = time.monotonic(), uptime()
    work = exchange(client, target, settings, path, request, thread().apply)
    deadline = gevent.get_hub().loop.timer(settings.timeout_s, repeat=0.1)
    deadline.start(_expire, gevent.getcurrent(), work, update=True)
    finished = None
    try:
        work.send()
        deadline.stop()
        finished = work.answered or time.monotonic()
        if check:
            check(work.text)
    except LocalError as error:
        request.outcome, request.error = UNFINISHED, str(error)
    except _Deadline:
        request.outcome, request.error = (
            "timeout",
            _("no whole answer within {timeout}", timeout=format_duration(settings.timeout_s)),
        )
    except gevent.GreenletExit:
        request.outcome, request.error = UNFINISHED, ABANDONED
        raise
    finally:
        deadline.close()
        request.duration_s = (finished or time.monotonic()) - began
        given_up = request.outcome in ("timeout", UNFINISHED)
        _excuse_pause(request, uptime() - began_up)
        ended(request)
        if given_up:
            with gevent.Timeout(CANCEL_S, False):
                work.cancel()
    return work.text


def _excuse_pause(request: Request, age_s: float) -> None:
    """After a gap, neither the time nor the connection is the server's doing. Nor is a timeout spent paused."""
    ago_s, length_s = pauses().longest(age_s)
    if length_s > LEASE_S or (request.outcome == "timeout" and length_s > age_s / 10):
        request.outcome, request.error, request.duration_s = UNFINISHED, PAUSED, max(age_s - ago_s, 1e-3)


def _expire(greenlet: gevent.Greenlet, work: Exchange) -> None:
    if work.answered is None:  # an answer that came in time may still be waiting to be judged
        greenlet.throw(_Deadline)


@cache
def thread() -> ThreadPool:
    """Slow work runs here, one piece at a time, so that it never reads as the server's latency."""
    return ThreadPool(1)
