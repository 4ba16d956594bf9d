"""Is this instance broken? A state machine over its requests, in order and in bounded memory.

Progress, status, metrics, the webhook, recovery and replay show its state at once. `soak.analysis.episodes` runs its
rules and cumulative sums over the whole record, and keeps what hindsight confirms.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from soak.model import outcomes, thresholds
from soak.model.records import DocumentKind, Request

InstanceState = Literal["idle", "warming", "ok", "silent", "degraded", "failing", "hung", "wrong", "restarting"]
Kind = DocumentKind | None

# One kind of document can fail while the others pass, as Office files do on a broken card. So an instance is judged by
# all of its requests, and by those of each of these groups apart.
GROUPS: dict[str, tuple[Kind, ...]] = {
    "card": ("pdf", "image", None),
    "pdf": ("pdf",),
    "image": ("image",),
    "office": ("office",),
}
_MAX_HELD = 20  # refusals; a few already show a breakdown


def supported(kind: Kind, passed: Collection[Kind], *, works: bool) -> bool:
    """A kind that no instance has passed, in a fleet whose cards work, says nothing of any one instance.

    That excuses only an instance that `works`: one that has passed something.
    """
    return kind in passed or not works or not any(map(outcomes.touches_card, passed))


def shed(start: Any, last_pass: Any) -> Any:
    """Whether a refusal was load shedding: work that the server already had went on to pass. Of numbers, or columns."""
    return last_pass > start


def log_likelihood_ratio(failed: float, passed: float, broken: float, working: float) -> float:
    """How much better one failure rate explains these outcomes than another."""
    return failed * math.log(broken / working) - passed * math.log((1 - working) / (1 - broken))


@dataclass
class FailureStreak:
    """Requests `first` to `stop` of one instance, which begin and end with a failure."""

    first: int
    stop: int
    failed: int = 0
    since: float = 0.0
    broken: bool = False  # else only suspected
    others: int = 0  # successes outside its group of documents right after these failures, less the failures

    @property
    def passed(self) -> int:
        return self.stop - self.first - self.failed


@dataclass
class FailureCusum:
    """Page's cumulative sum over successes and failures, upward to a breakdown and then back to a recovery.

    Successes are weighed against the breakdown's own failure rate. A few end one in which nothing passed, while an
    instance that steadily fails 70% needs a run of them that chance does not give.
    """

    working: float = thresholds.WORKING_FAILURE_RATE
    streak: FailureStreak | None = None
    _count: int = 0  # all requests
    _failed: int = 0  # since the streak

    @property
    def _broken(self) -> float:
        return max(thresholds.BROKEN_FAILURE_RATE, (1 + self.working) / 2)

    @property
    def broken_since(self) -> float | None:
        return self.streak.since if self.streak and self.streak.broken else None

    def add_passes(self, count: int = 1) -> FailureStreak | None:
        """The breakdown that they end, if any."""
        self._count += count
        if not (streak := self.streak):
            return None
        if streak.broken:
            over = self._recovery(streak) > math.log(streak.stop - streak.first) + thresholds.LIVE_RECOVERY_EVIDENCE
        else:
            over = self._evidence(streak) <= 0
        if over:
            self.streak, self._failed = None, 0
        return streak if over and streak.broken else None

    def add_failures(self, count: int = 1, time: float = 0.0) -> None:
        streak = self.streak = self.streak or FailureStreak(self._count, self._count, since=time)
        self._count += count
        self._failed += count
        if not streak.broken or self._recovery(streak) <= 0:
            streak.stop, streak.failed, self._failed = self._count, streak.failed + self._failed, 0
            streak.broken |= self._evidence(streak) >= thresholds.LIVE_EVIDENCE

    def _evidence(self, streak: FailureStreak) -> float:
        passed = self._count - streak.first - streak.failed
        return log_likelihood_ratio(streak.failed, passed, self._broken, self.working)

    def _recovery(self, streak: FailureStreak) -> float:
        rate = max(streak.failed / (streak.stop - streak.first + 1), self._broken)
        return -log_likelihood_ratio(self._failed, self._count - streak.stop - self._failed, rate, self.working)


@dataclass
class UsualWait:
    """The slowest that a fleet's successes usually are."""

    slowest_s: float = 0.0
    successes: int = 0
    pages: float = 0.0  # of the longest document among them

    def limit_s(self, pages: float | None = None) -> float:
        """A silence beyond this is a hang. A document longer than any that has passed may just need more time."""
        if not self.successes:
            return thresholds.UNKNOWN_WAIT_S
        # The fewer the successes, the less their slowest says of the next.
        limit_s = max(self.slowest_s * thresholds.SILENCE_FACTOR * (1 + 10 / self.successes), thresholds.MIN_SILENCE_S)
        return limit_s * pages / self.pages if pages and 0 < self.pages < pages else limit_s


@dataclass
class Fleet:
    """What an instance is compared with."""

    usual: UsualWait = field(default_factory=UsualWait)
    kinds: set[Kind] = field(default_factory=set)  # that have passed


@dataclass(eq=False)
class InstanceHealth:
    """One instance, from the requests of its load as they start and end."""

    fleet: Fleet = field(default_factory=Fleet)
    open: dict[str, Request] = field(default_factory=dict)
    _last_pass: float | None = None  # its end
    _answered: float = -math.inf
    _hung_since: float | None = None
    _left_silent: bool = False  # soak stopped waiting for it, which is no answer
    _all: FailureCusum = field(default_factory=FailureCusum)
    _groups: dict[str, FailureCusum] = field(default_factory=lambda: {name: FailureCusum() for name in GROUPS})
    _failed_in: tuple[str, ...] = ()  # the groups of the last request, if it failed
    _held: list[Request] = field(default_factory=list)  # refusals that may yet prove to be load shedding

    def reset(self) -> None:
        """It was restarted and has passed a document."""
        self._all, self._groups = FailureCusum(), {name: FailureCusum() for name in GROUPS}
        self._answered, self._hung_since, self._failed_in, self._held = -math.inf, None, (), []

    def add(self, request: Request) -> None:
        if request.duration_s is None:
            self.open[request.id] = request
            return
        end = request.start + request.duration_s
        if request.error == outcomes.ABANDONED:
            self.stop_waiting(end)
        self.open.pop(request.id, None)
        if request.outcome not in outcomes.JUDGED:
            return
        self._left_silent = False
        if request.outcome == "ok":
            self._pass(request, end)
        elif request.outcome == "overloaded" and len(self._held) < _MAX_HELD:
            self._held.append(request)
        self._settle_refusals(end)
        if request.outcome != "overloaded":
            self._count(request)

    def stop_waiting(self, now: float) -> None:
        self._left_silent |= self._overdue(now)

    @property
    def failing_group(self) -> str | None:
        """The group of documents that fails while others pass."""
        apart = (name for name, cusum in self._groups.items() if cusum.streak and cusum.streak.others > 0)
        return next((name for name in apart if self._groups[name].broken_since is not None), None)

    @property
    def broken_since(self) -> float | None:
        group = self.failing_group
        times = (self._hung_since, self._all.broken_since, self._groups[group].broken_since if group else None)
        return min((time for time in times if time is not None), default=None)

    def silent_s(self, now: float) -> float:
        """For how long it has had a request open and answered none."""
        return now - max(min((request.start for request in self.open.values()), default=now), self._answered)

    def state(self, now: float) -> InstanceState:
        if self.broken_since is not None:
            return "failing" if self._hung_since is None else "hung"
        return "silent" if self._left_silent or self._overdue(now) else "idle" if self._last_pass is None else "ok"

    def _overdue(self, now: float) -> bool:
        pages = max((request.pages or 0 for request in self.open.values()), default=0)
        return self.silent_s(now) > max(self.fleet.usual.limit_s(pages), thresholds.MIN_LIVE_SILENCE_S)

    def _pass(self, request: Request, end: float) -> None:
        if self._last_pass is not None:  # the first may be a cold start
            usual = self.fleet.usual
            usual.slowest_s = max(usual.slowest_s, end - request.start)
            usual.pages = max(usual.pages, request.pages or 0)
            usual.successes += 1
        self._last_pass = max(end, self._last_pass or end)
        self.fleet.kinds.add(outcomes.kind_of(request.document))

    def _settle_refusals(self, now: float) -> None:
        """A refusal is a failure once the work that might excuse it has failed or is overdue."""
        if not self._held:
            return
        held = [each for each in self._held if self._last_pass is None or not shed(each.start, self._last_pass)]
        oldest = math.inf if self._overdue(now) else min((each.start for each in self.open.values()), default=math.inf)
        self._held = [each for each in held if oldest < each.start]
        for refusal in held:
            if refusal.start <= oldest:
                self._count(refusal)

    def _count(self, request: Request) -> None:
        passed, kind = request.outcome == "ok", outcomes.kind_of(request.document)
        took = request.duration_s or 0
        if request.outcome != "timeout":
            self._answered, self._hung_since = max(self._answered, request.start + took), None
        elif self._hung_since is None and self._answered <= request.start + took / 2:
            self._hung_since = max(request.start, self._answered)
        if not supported(kind, self.fleet.kinds, works=self._last_pass is not None):
            return
        groups = tuple(name for name, kinds in GROUPS.items() if kind in kinds)
        for name in self._failed_in:
            if name not in groups and (streak := self._groups[name].streak):
                streak.others += 1 if passed else -1
        self._failed_in = () if passed else groups
        for cusum in (self._all, *(self._groups[name] for name in groups)):
            if passed:
                cusum.add_passes()
            else:
                cusum.add_failures(1, request.start)
