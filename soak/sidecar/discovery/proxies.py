"""The servers behind a local proxy or wrapper: nginx's from its configuration, any other's from its connections."""

import functools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from soak.sidecar import procfs
from soak.sidecar.discovery import Discovery, nginx, servers
from soak.sidecar.discovery.instances import Instance
from soak.sidecar.procfs import Address, Process, Table

# A peer that runs none of these, such as a database, is sent nothing.
_WEB_SERVERS = re.compile(r"python[\d.]*|java|node")
_MAX_PEERS = 512
LOOK_EVERY = 0.2  # at a server's connections, just after it was seen with a new peer
# A look reads the kernel's whole table of sockets. MinerU needs no more than this even at first: it can only have a
# model server, and keeps its connections to that open.
_LOOK_AT_LEAST_EVERY = 30.0
_BACKOFF = 60  # looks in as long again as a server has had no new peer
SETTLED_AFTER = _BACKOFF * _LOOK_AT_LEAST_EVERY


@dataclass(frozen=True)
class Backend:
    name: str  # in results
    url: str | None  # at which we may ask for its health
    host: str
    port: int
    alias: str | None = None  # what nginx's error log calls it
    network_of: int | None = None  # the process in whose network namespace it listens, if not in ours
    socket: str | None = None  # as we reach it
    model: bool = False


@dataclass
class _Connections:
    """What one server has been seen to connect to."""

    peers: dict[tuple[Address, int], None] = field(default_factory=dict)
    news: float = field(default_factory=time.monotonic)
    due: float = 0.0
    owners: dict[tuple[Address, int], tuple[Process | None, servers.Role | None, bool]] = field(default_factory=dict)


class Proxies:
    def __init__(self, discovery: Discovery, instances: list[Instance]) -> None:
        self._discovery, self._instances = discovery, instances
        self._connections: dict[str, _Connections] = {}
        self._due = 0.0

    def look(self) -> bool:
        """Whether any server has a new peer. Connections are brief, so it looks often at first, and then backs off."""
        if (now := time.monotonic()) < self._due:
            return False
        news, table = False, functools.cache(Table)
        outgoing: dict[str, dict[int, tuple[Address, int]]] = {"": {}}  # by network namespace; "" is another user's
        for front in list(self._instances):
            if not (process := front.process) or (front.route and front.route.servers) or front.said.kind == "model":
                continue
            seen = self._connections.setdefault(front.target, _Connections())
            if now < seen.due:
                continue
            role = servers.role(process.pid)
            # On one beat for all servers, whenever each was found, so that they share a reading of the table.
            beat = _LOOK_AT_LEAST_EVERY * (now // _LOOK_AT_LEAST_EVERY + 1)
            seen.due = beat if role else min(now + (now - seen.news) / _BACKOFF, beat)
            if role in ("router", "model"):
                continue
            if (namespace := procfs.link(f"/proc/{process.pid}/ns/net")) not in outgoing:
                outgoing[namespace] = procfs.outgoing(process.pid)
            open_ = outgoing[namespace]
            # A proxy may fork for each connection.
            pids = [each.pid for each in table().tree(process.pid)] if open_ and is_proxy(process) else [*front.pids]
            held = {link for pid in pids if open_ for link in procfs.descriptors(pid)}
            peers = {peer: None for inode, peer in open_.items() if f"socket:[{inode}]" in held}
            if peers.keys() - seen.peers.keys() and len(seen.peers) < _MAX_PEERS:
                seen.peers, seen.news, news = seen.peers | peers, now, True
        # A server that discovery has just found is looked at within a second.
        self._due = min([now + 1, *(each.due for each in self._connections.values() if each.due >= now)])
        return news

    def behind(self, front: Instance) -> tuple[list[Backend], bool]:
        """Its backends, and whether it passes requests on at all."""
        if not (process := front.process):
            return [], False
        if front.route and front.route.servers:
            return list(self._configured(front, process, front.route)), True
        seen, proxy = self._connections.get(front.target) or _Connections(), is_proxy(process)
        table, inner = functools.cache(Table), False
        known, others = [], []
        for address, port in seen.peers:
            if (address, port) not in seen.owners:
                server = self._discovery.server_at(address, port, process.pid, table())
                program = server and (is_proxy(server) or _WEB_SERVERS.fullmatch(_program(server)))
                seen.owners[address, port] = server, servers.role(server.pid) if server else None, bool(program)
            server, role, web = seen.owners[address, port]
            backend = functools.partial(self._backend, front, process, "http", str(address), port, "")
            if role and server and server.pid != process.pid:
                known += [backend(model=role == "model")]
            elif server and server.pid in front.pids:
                continue
            elif web or (proxy and not server):
                others += [backend(ask=web)]
            inner |= address.is_private
        if servers.role(process.pid):
            return [each for each in known if each.model], False
        # A proxy that is seen to serve MinerU may well serve other sites too.
        return known or others, proxy or inner

    def _configured(self, front: Instance, master: Process, route: nginx.Route) -> Iterator[Backend]:
        path = route.path.removesuffix(front.said.route) if route.path.endswith(front.said.route) else ""
        for server in route.servers:
            if server.startswith("unix:"):
                reached = nginx.config_of(master, Table()).reach(PurePosixPath(server.removeprefix("unix:")))
                name = f"http://{server}" + (f"@{front.container_name}" if front.container_name else "")
                yield Backend(name, f"http://unix:{reached}:{path}", "localhost", 0, server, socket=reached)
                continue
            parts = urlsplit(f"//{server}")
            host, port = parts.hostname or "", parts.port or 80
            addresses = self._addresses(front, master, host) or [host]
            shown = None if addresses[1:] or front.container else host
            for address in addresses:
                yield self._backend(front, master, route.scheme, address, port, path, shown)

    def _addresses(self, front: Instance, master: Process, host: str) -> list[str]:
        """A name as the proxy resolves it: in a container, by its own hosts file and by Docker's names."""
        if own := front.container:
            for line in procfs.read(f"/proc/{master.pid}/root/etc/hosts").splitlines():
                if host in (words := line.partition("#")[0].split())[1:]:
                    return words[:1]
            named = (each for each in self._discovery.containers if host in (each.name, *each.aliases))
            if found := [
                each.networks[net] for each in named for net in sorted(each.networks.keys() & own.networks)[:1]
            ]:
                return found
        addresses = self._discovery.resolve(host)
        return sorted(str(each) for each in addresses if each.version == min(one.version for one in addresses))

    def _backend(
        self,
        front: Instance,
        proxy: Process,
        scheme: str,
        address: str,
        port: int,
        path: str,
        shown: str | None = None,
        *,
        ask: bool = True,
        model: bool = False,
    ) -> Backend:
        """A container's loopback is not ours: its server is asked at the container's address, or not at all."""
        alias, network_of = servers.netloc(address, port), None
        home = next((each.name for each in self._discovery.containers if address in each.addresses), None)
        if procfs.among(self._discovery.resolve(address), set()) and procfs.other_network(proxy.pid):
            outside = front.container.addresses[:1] if front.container else []
            home, network_of = front.container_name or f"inside-{front.said.values['port']}", proxy.pid
            address, ask = (*outside, address)[0], ask and bool(outside)
        name = f"{scheme}://{servers.netloc(home or shown or address, port)}{path}"
        url = f"{scheme}://{servers.netloc(address if home or not shown else shown, port)}{path}"
        return Backend(name, url if ask else None, address, port, alias, network_of, model=model)


def is_proxy(process: Process) -> bool:
    return process.name in servers.PROXIES


def _program(process: Process) -> str:
    path = procfs.link(f"/proc/{process.pid}/exe") or procfs.read(f"/proc/{process.pid}/cmdline").partition("\0")[0]
    return PurePosixPath(path.removesuffix(" (deleted)")).name
