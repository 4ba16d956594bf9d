"""Everything that one sidecar watches, each source in a thread of its own."""

import functools
import resource
import socket
import threading
from collections.abc import Callable

import msgspec

from soak.clock import Clock
from soak.model.records import Cursor, Event, Part, Placement, Record
from soak.sidecar import advice, devices, procfs
from soak.sidecar.context import SidecarContext, join
from soak.sidecar.devices import sampler as cards
from soak.sidecar.devices.probe import Probes
from soak.sidecar.discovery import Discovery
from soak.sidecar.discovery.instances import Instance
from soak.sidecar.discovery.parts import CARDS, Parts
from soak.sidecar.discovery.proxies import LOOK_EVERY, Proxies
from soak.sidecar.exporters import Exporters
from soak.sidecar.logs import Logs
from soak.sidecar.logs.files import MAX_FILES
from soak.sidecar.messages import Spec
from soak.sidecar.processes import Resources, versions
from soak.sidecar.processes.health import Health
from soak.sidecar.stacks import Stacks
from soak.sidecar.vendor import VendorEvidence

LAST_READ_TIMEOUT = 30.0
_PLACED = "placed:"  # cursors that carry placements to the next sidecar
_SEARCH_EVERY = (1.0, 5.0)  # for new log files: half of the period, within these. Each is read from its start
_RECORD_LOGS_EVERY = 4.0
_VERSIONS_EVERY = 600.0
_SETTLED_ROUNDS = 5  # of discovery, that are skipped after one that found nothing new


class Collector:
    def __init__(self, spec: Spec, clock: Clock, send: Callable[[list[Record]], None]) -> None:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * MAX_FILES), hard))
        self._spec, self._send = spec, send
        urls = [each.target for each in spec.targets]
        self._context = context = SidecarContext(spec.host or socket.gethostname(), clock, self._sent, urls)
        cursors = {each.source: each.position for each in spec.cursors}
        placed = [msgspec.json.decode(text, type=Placement) for key, text in cursors.items() if key.startswith(_PLACED)]

        def before(target: str) -> Placement:
            return next((each for each in placed if each.target == target), Placement(target=target))

        self._vendor = VendorEvidence(context, cursors)
        self._instances = [Instance(each, before(each.target)) for each in spec.targets]
        self._discovery = Discovery(context, self._instances, all_here=spec.host is not None)
        self._samplers = [cards.Sampler(context, tool, cursors) for tool in devices.tools(spec.devices)]
        self._resources = Resources(context, self._instances, [*filter(None, [spec.folder]), *spec.disks])
        self._health = Health(context, spec)
        self._exporters = Exporters(context, spec, self._samplers)
        self._proxies = Proxies(self._discovery, self._instances)
        self._parts = Parts(context, spec, self._instances, self._health, self._proxies, self._exporters.add, before)
        self._logs = Logs(context, spec, self._instances, cursors)
        self._probes = Probes(context, spec.probe, self._instances, self._samplers) if spec.probe else None
        self._stacks = Stacks(context, self._instances) if spec.stacks else None
        self._said: dict[object, Record] = {}
        self._versioned: dict[str, object] = {}
        self._lock = threading.Lock()
        self._discovering = threading.Lock()
        self._discovered = threading.Event()
        self._found: object = None
        self._on_cards: set[int] = set()
        self._skips = 0

    def start(self) -> None:
        """Returns when every log's starting point is fixed."""
        context, period = self._context, self._spec.sample_every
        context.every(period, "host", self._resources.sample_host)
        context.every(period, "health", self._health.sample)
        for index, sampler in enumerate(self._samplers):
            context.every(period, f"device tool {index}", functools.partial(self._sample_cards, sampler))
        context.every(min(period, 10.0), "instances", self._discover)
        self._discovered.wait(5.0)  # it says whose the logs are, and which containers have them
        join([context.job("opening logs", functools.partial(self._logs.open, 5.0))], 15.0)
        self._publish()
        context.every(LOOK_EVERY, "connections", self._follow_connections)
        context.every(period, "metrics", self._exporters.sample)
        context.every(min(max(period / 2, _SEARCH_EVERY[0]), _SEARCH_EVERY[1]), "logs", self._search_logs)
        context.every(min(period, _RECORD_LOGS_EVERY), "coverage of logs", self._logs.record)
        context.every(period, "processes", self._resources.sample_processes)
        context.every(period, "disks", self._resources.sample_disks)
        context.every(min(period, 10.0), "versions", self._read_versions)
        if self._stacks:
            context.job("stacks", self._stacks.run)
        if self._probes:
            context.every(self._probes.spec.every, "probes", self._probe_all)
        advice.no_logs(context, self._spec, self._instances)
        advice.restarts(context, self._spec, self._instances)

    def finish(self) -> None:
        self._context.stopping.set()
        self._logs.finish(LAST_READ_TIMEOUT)
        for sampler in self._samplers:
            sampler.finish()
        self._publish()
        advice.missing_logs(self._context, self._logs.missing(), optional=False)

    def survey(self) -> None:
        context = self._context
        jobs = [context.job(f"device tool {index}", each.sample) for index, each in enumerate(self._samplers)]
        join([context.job("instances", functools.partial(self._find, 16.0))], 20.0)
        jobs += [context.job("stacks", self._stacks.survey)] if self._stacks else []
        self._logs.open(5.0)
        jobs += self._health.sample()  # most servers log the request, which shows their logs to work
        jobs += self._exporters.sample()
        jobs.append(context.job("versions", self._read_versions))
        jobs.append(context.job("disks", self._resources.sample_disks))
        self._resources.sample_host()
        join(jobs, cards.TIMEOUT + 5)
        self._logs.finish(10.0)
        self._publish()
        self._resources.sample_processes()
        advice.no_logs(context, self._spec, self._instances)
        advice.restarts(context, self._spec, self._instances)
        advice.missing_logs(context, self._logs.missing(), optional=True)
        advice.unmapped(context, self._spec, self._instances, has_tools=bool(self._samplers))
        if self._probes:
            join(self._probes.all(), self._probes.spec.timeout + 5)

    def probe(self, target: str) -> list[threading.Thread]:
        return self._probes.after_fault(target) if self._probes else []

    def load_began(self) -> None:
        if self._stacks:
            self._stacks.begin()

    def sample_stacks(self, servers: list[str], *, silent: bool) -> None:
        if self._stacks:
            self._context.job(f"stacks of {servers[0]}", functools.partial(self._stacks.burst, servers, silent=silent))

    def capture(self, target: str, done: Callable[[], None]) -> None:
        def gather() -> None:
            work = {"logs": functools.partial(self._logs.capture, target)}
            work |= {f"tool {at}": functools.partial(each.capture, target) for at, each in enumerate(self._samplers)}
            for instance in (each for each in self._instances if target in (each.target, each.said.parent)):
                keep = functools.partial(self._vendor.keep, instance, on_card=bool(self._samplers))
                work[f"vendor's evidence of {instance.target}"] = keep
            if self._stacks:
                work["stacks"] = functools.partial(self._stacks.burst, [target], last_chance=True)
            jobs = [self._context.job(f"capture of {target}'s {name}", each) for name, each in work.items()]
            probes = self.probe(target)
            join(jobs, cards.TIMEOUT + 5)
            join(probes, self._spec.probe.timeout + 15 if self._spec.probe else 0)
            done()

        self._context.job(f"capture of {target}", gather)

    def _sent(self, records: list[Record]) -> None:
        self._send(records)
        if faulted := {each.target for each in records if isinstance(each, Event) and each.kind == "device_fault"}:
            for instance in (each for each in self._instances if each.target in faulted):
                self._vendor.after_fault(instance)

    def _find(self, timeout: float) -> None:
        with self._discovering:
            self._discovery.refresh(timeout)
            if self._parts.refresh() or (self._spec.parts and not self._discovered.is_set()):
                self._discovery.refresh(timeout)
                self._publish()
                self._health.sample()  # a part that is seen well once can be seen to fail

    def _follow_connections(self) -> None:
        if self._proxies.look():
            self._find(0.5)
            self._publish()

    def _discover(self) -> None:
        """Reading all of /proc is dear, so it is done less often while no process ends or comes onto a card."""
        on_cards = {each.pid for tool in self._samplers if tool.reading for each in tool.reading.processes}
        same, self._on_cards = on_cards == self._on_cards, on_cards
        if self._skips and same and all(procfs.process(pid) for each in self._instances for pid in each.pids):
            self._skips -= 1
            return
        try:
            self._find(0.5 if self._discovered.is_set() else 4.0)
        finally:
            self._discovered.set()
        found = [(each.pids, each.output, each.container_name) for each in self._instances]
        whole = all(each.process for each in self._instances if each.here) and not any(self._parts.records())
        self._skips, self._found = _SETTLED_ROUNDS * (whole and found == self._found), found
        self._publish()

    def _sample_cards(self, sampler: cards.Sampler) -> None:
        sampler.sample()
        self._discovered.wait(5.0)
        self._publish()

    def _probe_all(self) -> None:
        assert self._probes
        for sampler in self._samplers:  # they say which cards there are
            sampler.sampled.wait(cards.TIMEOUT)
        self._publish()
        self._probes.all()

    def _search_logs(self) -> None:
        if self._logs.refresh():
            self._publish()

    def _publish(self) -> None:
        """Record each placement that has changed."""
        with self._lock:
            cards.place(self._instances, self._samplers)
            placements: list[Placement] = [each.placement(self._context.host) for each in self._instances]
            changed = [each for each in placements if self._said.get(each.target) != each]
            self._said |= {each.target: each for each in changed}
            host, encode = self._context.host, msgspec.json.encode
            cursors = [
                Cursor(host=host, source=_PLACED + each.target, position=encode(each).decode()) for each in changed
            ]
            parts: list[Part] = [
                each for each in self._parts.records() if self._said.get((each.part, each.target)) != each
            ]
            self._said |= {(each.part, each.target): each for each in parts}
            cursors += [
                Cursor(host=host, source=CARDS + each.part, position=each.cards) for each in parts if each.cards
            ]
            self._context.emit(*parts, *changed, *cursors)
        advice.lost_output(self._context, self._spec, self._instances)
        advice.wrong_cards(self._context, self._instances, self._samplers)

    def _read_versions(self) -> None:
        """Once for each process, and again now and then, since a server loads torch only with its first document."""
        epoch = int(self._context.clock.now() // _VERSIONS_EVERY)
        found = [] if self._versioned else versions.of_host(self._context.host)
        self._versioned[""] = None
        for each in [each for each in self._instances if not each.said.parent]:
            state = each.last_process, each.container_name, epoch
            if self._versioned.get(each.target) != state:
                self._versioned[each.target] = state
                found += versions.of_instance(each)
        with self._lock:
            changed = [each for each in found if self._said.get((each.owner, each.name)) != each]
            self._said |= {(each.owner, each.name): each for each in changed}
        self._context.emit(*changed)
