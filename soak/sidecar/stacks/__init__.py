"""Profiles of the instances' process trees: in turn all through the run, and in bursts when the supervisor asks.

Each is paid for from a token bucket of CPU time, so the cost does not grow with the fleet or with its threads.
"""

import hashlib
import random
import threading
import time
from collections import Counter
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor

from soak.model.records import Call, Profile
from soak.sidecar import procfs
from soak.sidecar.context import SidecarContext
from soak.sidecar.discovery.instances import Instance
from soak.sidecar.stacks import pyspy
from soak.sidecar.stacks.pyspy import Recording, Stack

# Shares of a core. The start of a run gets more: it is all of a short run, and the past of a long one.
EARLY_SHARE, EARLY_S, ROUTINE_SHARE, BURST_SHARE = 0.012, 600.0, 0.0025, 0.001
MIN_CHARGE_S = 0.02  # for a profile, however cheap: it is a row in the store, even of a server that cannot be read
PEERS = 2  # that are sampled beside an instance in trouble
MAX_CALLS = 150_000  # about 15 MB in the store; past that a stack is cut to its known part, except in a burst
_MAX_PROCESSES = 32  # of one tree in one profile
_AT_ONCE = 12
_MIN_PERIOD_S = 2.0  # between two profiles of an instance
_RETRY_S = 300.0  # for a process that may not be read, or is not Python


class Budget:
    """A token bucket of CPU seconds, which may be overdrawn by the work that it let begin."""

    def __init__(self, capacity_s: float) -> None:
        self._capacity_s = self._left_s = capacity_s
        self._filled = time.monotonic()
        self._lock = threading.Lock()

    def wait_s(self, share: float, spent_s: float = 0.0) -> float:
        """Until there is some again, at this share of a core."""
        with self._lock:
            now = time.monotonic()
            self._left_s = min(self._left_s + share * (now - self._filled), self._capacity_s) - spent_s
            self._filled = now
            return max(-self._left_s / share, 0.0)


class Stacks:
    def __init__(self, context: SidecarContext, instances: list[Instance]) -> None:
        self._context = context
        self._instances = instances
        self._routine, self._bursts = Budget(0.5), {True: Budget(2.0), False: Budget(1.5)}  # for silent and for slow
        self._started = time.monotonic()
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._known: set[int] = set()  # the calls that were sent
        # Of each target's processes: its CPU clock and the time before its last recording, and that recording.
        self._last: dict[str, dict[int, tuple[int | None, float, Recording]]] = {}
        self._lock = threading.Lock()

    def run(self) -> None:
        stopping = self._context.stopping
        while not stopping.is_set():
            began = time.monotonic()
            for instance in list(self._instances):
                self._context.attempt("stacks", lambda: self._in_turn(instance))  # noqa: B023
            stopping.wait(max(began + _MIN_PERIOD_S - time.monotonic(), 0))

    def begin(self) -> None:
        """The load starts now. A warm-up may have taken all of the early time, and is no part of any contrast."""
        self._started = time.monotonic()

    def _in_turn(self, instance: Instance) -> None:
        if not self._context.stopping.is_set():
            share = EARLY_SHARE if time.monotonic() - self._started < EARLY_S else ROUTINE_SHARE
            self._context.stopping.wait(self._routine.wait_s(share, self._sample([instance])))

    def survey(self) -> None:
        self._sample(self._instances)

    def burst(self, servers: list[str], *, silent: bool = False, last_chance: bool = False) -> None:
        """Those of the servers that are here, the workers that they started, and a few peers, at the same moment."""
        own = [each for each in self._instances if each.target in servers or each.said.parent in servers]
        budget = self._bursts[silent or last_chance]  # apart, so that a slow fleet leaves some for a hang
        if own and (last_chance or not budget.wait_s(BURST_SHARE / 2)):
            kind = own[0].said.kind, own[0].said.group
            peers = [each for each in self._instances if (each.said.kind, each.said.group) == kind and each not in own]
            budget.wait_s(BURST_SHARE / 2, self._sample([*own, *random.sample(peers, min(PEERS, len(peers)))], own))

    def _sample(self, instances: list[Instance], troubled: Container[Instance] = ()) -> float:
        """Send a profile of each, and return the CPU time to charge for it."""
        cpu_s = -time.thread_time()
        trees = {each: tree for each in instances if (tree := _tree(each))}
        jobs = {
            each: {pid: self._pool.submit(self._record, each.target, pid) for pid in tree}
            for each, tree in trees.items()
        }
        # A thread that keeps the GIL freezes all the others, wherever they are. Only the GIL tells which it is.
        held = {
            each: self._pool.submit(pyspy.record, next(iter(trees[each])), gil=True)
            for each in trees
            if each in troubled
        }
        for instance, tree in trees.items():
            done = self._last[instance.target] = {pid: job.result() for pid, job in jobs[instance].items()}
            recordings = [(tree[pid], last[-1]) for pid, last in done.items()]
            gil = held[instance].result() if instance in held else Recording()
            cpu_s += gil.cpu_s + sum(recording.cpu_s for __, recording in recordings)
            profile = Profile(time=round(self._context.clock.now() - 1, 2), target=instance.target)
            self._send(profile, recordings, gil, burst=instance in held)
        return max(cpu_s + time.thread_time(), MIN_CHARGE_S * len(trees))

    def _record(self, target: str, pid: int) -> tuple[int | None, float, Recording]:
        """A process that has not run since its last recording began stands where it stood, which costs nothing."""
        clock, now = _cpu_clock(pid), time.monotonic()
        if last := self._last.get(target, {}).get(pid):
            then_clock, then, recording = last
            lasting = recording.unread in ("denied", "not_python") and now - then < _RETRY_S
            if lasting or (not recording.unread and clock is not None and clock == then_clock):
                return then_clock, then, Recording(recording.stacks, recording.unread, recording.error)
        own_s, recording = time.thread_time(), pyspy.record(pid)
        recording.cpu_s += time.thread_time() - own_s
        return clock, now, recording

    def _send(self, profile: Profile, recordings: list[tuple[int, Recording]], gil: Recording, *, burst: bool) -> None:
        """A tree is read if its first Python process is: a shell may have started it."""
        first = next((each for __, each in recordings if each.unread != "not_python"), recordings[0][1])
        calls: list[Call] = []
        with self._lock:  # so that no profile is sent before its calls
            if first.unread:
                profile.unread, profile.error = first.unread, first.error
            else:
                profile.samples = pyspy.SAMPLES
                profile.stacks = self._fold(recordings, calls, burst)
                profile.gil = self._fold([(0, gil)], calls, burst)
            self._context.emit(*calls, profile)

    def _fold(self, recordings: list[tuple[int, Recording]], new: list[Call], burst: bool) -> str:
        counts: Counter[int] = Counter()
        for generation, recording in recordings:
            for stack, count in recording.stacks.items():
                counts[self._last_call((("", "", generation), *stack), new, burst)] += count
        return " ".join(f"{call}:{count}" for call, count in counts.items())

    def _last_call(self, stack: Stack, new: list[Call], burst: bool) -> int:
        parent = 0
        for function, file, line in stack:
            digest = hashlib.blake2b(f"{parent} {function} {file} {line}".encode(), digest_size=6).digest()
            if (id := int.from_bytes(digest)) not in self._known:  # 48 bits, which a float holds exactly
                if parent and len(self._known) >= MAX_CALLS * (1.2 if burst else 1):
                    break
                self._known.add(id)
                new.append(Call(id=id, parent=parent or None, function=function, file=file, line=line))
            parent = id
        return parent


def _tree(instance: Instance) -> dict[int, int]:
    """Each process, the first one first, with its generation. One that a signal has stopped stands anywhere."""
    generations: dict[int, int] = {}
    for pid in instance.pids:  # parents come before their children
        if process := procfs.process(pid):
            generations[pid] = generations.get(process.parent, -1) + 1
    pids = list(generations)
    if not pids or procfs.status(pids[0], "State").startswith("T"):
        return {}
    chosen = [pids[0], *random.sample(pids[1:], min(len(pids), _MAX_PROCESSES) - 1)]
    return {pid: generations[pid] for pid in pids if pid in chosen}


def _cpu_clock(pid: int) -> int | None:
    """Nanoseconds, as by clock_getcpuclockid(3). /proc's ticks would miss a short run."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None
