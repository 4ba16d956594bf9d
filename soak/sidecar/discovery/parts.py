"""Finding the servers behind each target: from the scenario, from command lines, and from a router or a proxy."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from soak.model.records import HealthSample, Part, PartKind, Placement
from soak.sidecar import procfs
from soak.sidecar.context import SidecarContext
from soak.sidecar.discovery import servers
from soak.sidecar.discovery.instances import Instance
from soak.sidecar.discovery.proxies import Backend, Proxies
from soak.sidecar.messages import Spec, Watched
from soak.sidecar.processes.health import Health, Roster
from soak.sidecar.procfs import Table
from soak.text import host_and_port

MAX_PARTS = 512
CARDS = "cards of "  # cursors that carry a part's cards to the next sidecar
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1?|0\.0\.0\.0")


@dataclass
class _Known:
    kind: PartKind
    instance: Instance | None  # None where its address means another machine's loopback
    workers: dict[str, str | None] = field(default_factory=dict)  # each target in front of it, and its name there


class Parts:
    """Each part is added to `instances`, and from then on is found and sampled as a target is."""

    def __init__(
        self,
        context: SidecarContext,
        spec: Spec,
        instances: list[Instance],
        health: Health,
        proxies: Proxies,
        scrape: Callable[[str], None],
        before: Callable[[str], Placement],
    ) -> None:
        self._context, self._spec, self._instances = context, spec, instances
        self._health, self._proxies, self._scrape, self._before = health, proxies, scrape, before
        self._cards = {each.source: each.position for each in spec.cursors if each.source.startswith(CARDS)}
        self._known: dict[str, _Known] = {}
        self._rosters: dict[str, Roster] = {}
        for said in spec.parts:
            self._watch(said, said.values["url"]).workers = dict.fromkeys(said.of)

    def refresh(self) -> bool:
        """Whether there is more for discovery to find."""
        before = [each.said for each in self._instances]
        for front in list(self._instances):
            pid = front.process.pid if front.process else 0
            role, named = servers.role(pid), servers.upstreams(pid) if pid else []
            if role == "router":
                self._children(front, pid)
                for index, url in enumerate(dict.fromkeys(each.rstrip("/") for each in named), 1):
                    self._adopt(url, "worker", front, f"remote-{index}")
            for model in filter(None, [self._spec.server_url, *(named if role == "api" else [])]):
                if front.said.kind != "model":
                    self._adopt(model, "model", front)
            backends, passes_on = self._proxies.behind(front)
            for backend in backends:
                self._adopt_backend(backend, front)
            if passes_on and front.process:
                self._health.proxied(front.target, front.process.name, seen_through=bool(backends))
            for worker, url in self._health.upstreams(front.target).items():
                self._adopt(url, "worker", front, worker, ask=False)
        return before != [each.said for each in self._instances]

    def records(self) -> Iterator[Part]:
        for name, known in list(self._known.items()):
            its = known.instance
            host = its.placement(self._context.host).host if its else None
            cards = " ".join(f"{card}.{chip}" for card, chip in (its.chips if its else [])) or None
            for target, worker in known.workers.items():
                cards = cards or self._cards.get(CARDS + name)
                proxy = self._health.proxies.get(target) if known.kind == "worker" else None
                yield Part(
                    part=name, target=target, kind=known.kind, worker=worker, proxy=proxy, host=host, cards=cards
                )

    def _adopt(self, url: str, kind: PartKind, front: Instance, worker: str | None = None, *, ask: bool = True) -> None:
        """Nothing is sent to an address that only a server's answer gave."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = host_and_port(url)
        except ValueError:
            return
        path = parts.path.rstrip("/").removesuffix("/v1")
        name = url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{path}"
        inward = _LOOPBACK.fullmatch(host)
        if inward and (elsewhere := self._spec.host or (None if front.here else front.said.values["host"])):
            name = f"{parts.scheme}://{elsewhere}:{port}{path}"
        name = next((each.target for each in self._spec.parts if each.values["url"] == url), name)
        if not host or len(self._known) >= MAX_PARTS or any(each.target == name for each in self._spec.targets):
            return
        if name not in self._known and inward and not front.here:
            self._known[name] = _Known(kind, None)
        elif name not in self._known:
            values = front.said.values | {"host": host, "port": str(port)}
            self._watch(Watched(target=name, values=values, kind=kind), url if ask else None)
        self._known[name].workers = self._known[name].workers | dict.fromkeys(self._targets(front), worker)

    def _adopt_backend(self, backend: Backend, front: Instance) -> None:
        """A model server that is already known, by whatever name, stays as it is."""
        own = (each for each in self._instances if each.said.values["port"] == str(backend.port))
        if backend.model and any(each.said.kind == "model" for each in own):
            return
        named = {each.values["url"]: each.target for each in self._spec.parts}
        name = named.get(backend.url or "", backend.name)
        if self._spec.host and (parts := urlsplit(name)).port and _LOOPBACK.fullmatch(parts.hostname or ""):
            name = f"{parts.scheme}://{self._spec.host}:{parts.port}{parts.path}"
        if any(each.target == name for each in self._spec.targets):
            return
        if not (known := self._known.get(name)) and len(self._known) >= MAX_PARTS:
            return
        said = Watched(
            target=name,
            values=front.said.values | {"host": backend.host, "port": str(backend.port)},
            route=front.said.route,
            kind="model" if backend.model else "worker",
            network_of=backend.network_of,
            socket=backend.socket,
        )
        known = known or self._watch(said, backend.url if backend.model else None)
        if known.instance and name not in named.values() and not backend.model:
            known.instance.said = said  # a container's address and pid change with each start
            if backend.url:
                self._health.add_backend(name, backend.url, front.target)
        known.workers = known.workers | dict.fromkeys(self._targets(front), None if backend.model else backend.alias)

    def _targets(self, front: Instance) -> list[str]:
        """Those whose requests pass through it."""
        return list(self._known[front.target].workers) if front.said.kind else [front.target]

    def _watch(self, said: Watched, url: str | None) -> _Known:
        instance = Instance(said, self._before(said.target))
        self._instances.append(instance)
        if url:
            self._health.add(said.target, url)
            if said.kind == "model":
                self._scrape(f"{url}/metrics")
        return self._known.setdefault(said.target, _Known(said.kind or "worker", instance))

    def _children(self, router: Instance, pid: int) -> None:
        """The workers that a router started. MinerU 4's lists none, so one is taken as healthy while it listens."""
        unlisted = {}
        for child in Table().tree(pid):
            port = "".join(servers.options(child.pid, "--port")[:1]) if child.parent == pid else ""
            if not port.isdecimal() or servers.role(child.pid) == "router":  # a fork that has yet to become a worker
                continue
            listed = "api-server" not in servers.command(child.pid)
            worker = _name(child.pid, pid, listed=listed)
            if not listed:
                unlisted[worker] = child.pid, int(port)
            said = Watched(
                target=f"{router.target}#{worker}",
                values=router.said.values | {"host": "127.0.0.1", "port": port},
                kind="worker",
                parent=router.target,
                container=router.container_name,
                pid=child.pid,
            )
            known = self._known.get(said.target) or self._watch(said, None)
            known.workers = dict.fromkeys(self._targets(router)) | {router.target: worker}
            if known.instance:
                known.instance.said = said
        time, ports = self._context.clock.now(), {each.port for each in procfs.listeners(pid)}
        roster = self._rosters.setdefault(router.target, Roster(router.target))
        lives = dict.fromkeys(roster.lives) | unlisted
        self._context.emit(
            *roster.replaced(time, lives),
            *(
                HealthSample(time=time, target=router.target, worker=name, healthy=bool(life and life[1] in ports))
                for name, life in lives.items()
            ),
        )


def _name(pid: int, router: int, *, listed: bool) -> str:
    """By the card that the router gave it, which its successor is given too; as MinerU 3 lists it, if it does."""
    environment = procfs.environment(pid)
    own = environment.items() - procfs.environment(router).items()
    cards = [value for name, value in sorted(own) if name.endswith("_VISIBLE_DEVICES")]
    if not listed:
        return "-".join(["local", *cards])[:200]
    card = cards[0] if cards else environment.get("ASCEND_RT_VISIBLE_DEVICES", environment.get("CUDA_VISIBLE_DEVICES"))
    return f"local-gpu-{card}"[:200] if card else "local-cpu-1"
