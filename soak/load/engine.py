"""Locust users that keep up a LoadLease."""

import collections
import os
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group
from locust import User, task
from locust.env import Environment

from soak.load.backoff import Backoff
from soak.load.messages import LEASE_S, LoadLease, Send, Status
from soak.load.pairs import Rounds
from soak.load.pauses import pauses
from soak.load.sender import Sender
from soak.model.records import LoadSample
from soak.model.thresholds import LATE_ARRIVAL_S

_SAMPLE_EVERY_S = 5.0
_MOMENT_S = 0.1


def crash(*_: object, **__: object) -> NoReturn:
    """Locust logs an error in a user and goes on. Ours must be loud: the supervisor notes it and starts us again."""
    traceback.print_exc()
    os._exit(1)


def spawn(function: Callable[..., object], *args: object) -> gevent.Greenlet:
    greenlet = gevent.spawn(function, *args)
    greenlet.link_exception(crash)
    return greenlet


class Engine:
    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.lease = LoadLease()
        self._now = sender.clock.now
        self._turn = 0
        self._next_arrival = 0.0
        self._arrivals: gevent.Greenlet | None = None
        self._sampled, self._cpu = time.monotonic(), time.process_time()
        self._dropped = self._dropped_late = 0
        self._users = 0
        self._parked: list[AsyncResult] = []  # sessions with nothing to do under this lease
        self._free: collections.deque[AsyncResult] = collections.deque()  # sessions waiting for an arrival
        self._in_use: dict[object, list[str | None]] = {}  # the targets to which each session may be sending
        self._singles = Group()
        self._backoff = Backoff()
        self._rounds = Rounds(sender, self._take_turn)
        engine = self

        class Session(User):
            def __init__(self, environment: Environment) -> None:
                super().__init__(environment)
                self.number = engine._users
                engine._users += 1
                self.http = sender.client()

            @task
            def parse(self) -> None:
                engine._serve(self)

        environment = Environment(user_classes=[Session])
        environment.events.user_error.add_listener(crash)  # type: ignore[no-untyped-call]
        self._runner = environment.create_local_runner()
        spawn(self._watch_self)

    def status(self) -> Status:
        sender, open_ = self.sender, self.sender.open + self._rounds.open
        return Status(
            lease=self.lease.number,
            revision=self.lease.revision,
            open=open_,
            draining=[
                *{each for used in self._in_use.values() for each in used if each}.difference(self.lease.sessions)
            ],
            error=sender.error,
            no_corpus=not sender.has_corpus(),
        )

    def send(self, message: Send) -> None:
        self._singles.add(spawn(self.sender.send_one, message))

    def keep(self, lease: LoadLease) -> None:
        if lease.number != self.lease.number:  # close the books of the period that ends
            self._hand_out()
            self._sample()
        old, self.lease = self.lease, lease
        fresh = (lease.number, lease.turn, lease.stride) != (old.number, old.turn, old.stride)
        lapsed = self._now() >= old.until
        if fresh:
            self._turn = lease.turn
        if fresh or lapsed:
            self._next_arrival = max(lease.start, self._now()) if lease.number == old.number else lease.start
        elif lease.rate != old.rate:
            # Keep the part of the present interval that has already passed.
            left = max(self._next_arrival - self._now(), 0) * (old.rate or 0)
            self._next_arrival = self._now() + left / (lease.rate or 1)
        if lease.abandon:
            self._abandon()
        if len(lease.sessions) > self._users:
            self._runner.spawn_users({"Session": len(lease.sessions) - self._users})
        if fresh or lapsed or lease.sessions != old.sessions:
            waiting, self._parked, self._free = [*self._free, *self._parked], [], collections.deque()
            for session in waiting:
                session.set(None)
        if lease.rate and not self._arrivals:
            self._arrivals = spawn(self._arrive)

    def _abandon(self) -> None:
        doomed = [*self._runner.user_greenlets, *self._singles]
        self._users, self._in_use = 0, {}
        self._runner.user_greenlets = Group()
        gevent.killall(doomed)

    def _target(self, number: int) -> str | None:
        active = number < len(self.lease.sessions) and self._now() < self.lease.until
        return self.lease.sessions[number] if active else None

    def _serve(self, user: Any) -> None:
        """Send one request for a session, or wait for the next change of lease."""
        target, planned, lease = self._target(user.number), None, self.lease
        if lease.lanes:  # the first users each keep up a lane
            self._in_use[user] = lease.sessions
            if user.number < lease.lanes and self._now() < lease.until and self._rounds.send(lease, user.number):
                return
            target = None
        self._in_use[user] = [target]
        if target is None or self.lease.rate is not None:
            call = AsyncResult()
            (self._parked if target is None else self._free).append(call)
            planned = call.get()
            if target is None or planned is None:
                return
        turn, step = self.sender.next_turn(self._take_turn), self.lease.step
        request = None if turn is None else self.sender.send_turn(user.http, target, turn, step=step, planned=planned)
        if planned is None and (pause_s := self._backoff.after(request) if request else _MOMENT_S):
            gevent.sleep(pause_s)

    def _take_turn(self) -> int:
        turn = self._turn
        self._turn += self.lease.stride
        return turn

    def _arrive(self) -> None:
        while self.lease.rate:
            if not self._free:
                gevent.sleep(0.001)  # sessions that a new lease has woken are on their way back
            self._hand_out()
            gevent.sleep(min(max(self._next_arrival - self._now(), 0.001), 0.05))

    def _hand_out(self) -> None:
        """Give each arrival that is due to the session free longest. Arrivals keep to plan however late we run."""
        while self.lease.rate and self._next_arrival <= self._now() and self._next_arrival < self.lease.until:
            if self._free and self._now() < self.lease.until:
                self._free.popleft().set(self._next_arrival)
            elif pauses().longest(self._now() - self._next_arrival)[1] <= LEASE_S:  # else it fell in a gap
                self._dropped += 1
                self._dropped_late += self._now() - self._next_arrival > LATE_ARRIVAL_S
            self._next_arrival += 1 / self.lease.rate

    def _watch_self(self) -> None:
        pauses()
        while True:
            if (left_s := self._sampled + _SAMPLE_EVERY_S - time.monotonic()) > 0:
                gevent.sleep(left_s)
            else:
                self._sample()

    def _sample(self) -> None:
        """Record our own lag and CPU, so that a report can say when soak was the bottleneck."""
        now, cpu, lag_s = time.monotonic(), time.process_time(), pauses().take_lag_s()
        if self.lease.sessions:
            sample = LoadSample(
                time=self._now(),
                loader=self.sender.loader,
                workers=len(self.lease.sessions),
                lag_s=lag_s,
                cpu_pct=100 * (cpu - self._cpu) / max(now - self._sampled, _MOMENT_S),
                dropped=self._dropped,
                dropped_late=self._dropped_late,
            )
            self.sender.record(sample)
        self._sampled, self._cpu, self._dropped, self._dropped_late = now, cpu, 0, 0
