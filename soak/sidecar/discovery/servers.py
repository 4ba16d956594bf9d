"""The MinerU servers, routers and model servers of this host, known by their command lines. No port is tried."""

import contextlib
import ipaddress
import itertools
import json
import re
import socket
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from soak.model.apis import PRESETS
from soak.sidecar import procfs
from soak.sidecar.discovery import docker, nginx
from soak.sidecar.discovery.docker import Container
from soak.sidecar.procfs import Listener, Process, Table
from soak.text import host_and_port

Role = Literal["api", "router", "model"]

# How a command begins, after any interpreter; what it then is; and its port unless it names one.
_COMMANDS: list[tuple[str, Role, int]] = [
    (r"mineru-api|mineru\.cli\.fast_api|mineru\.parser\.api_server|mineru(-kit|\.kit\.main) api-server", "api", 8000),
    (r"(uvicorn|gunicorn) (.* )?mineru\.cli\.fast_api:app", "api", 8000),
    (r"mineru-router|mineru\.cli\.router|mineru(-kit|\.kit\.main) router", "router", 8002),
    (r"uvicorn (.* )?mineru\.(cli\.router:app|kit\.router\.app:\w+)", "router", 8000),
    (r"mineru-(openai|vllm|sglang|lmdeploy)-server|mineru(-kit|\.kit\.main) vlm-server", "model", 30000),
    (r"sglang\.launch_server", "model", 30000),
    (r"(vllm|vllm\.entrypoints\.cli\.main|transformers) serve|vllm\.entrypoints\.openai\.api_server", "model", 8000),
    (r"lmdeploy serve api_server", "model", 23333),
    (r"llama-server", "model", 8080),
]
_APP_SERVER = re.compile(r"(uvicorn|gunicorn|hypercorn|granian|fastapi) ")
_PYTHON = re.compile(r"python[\d.]*")
# By the name of the process, or in a `Server` header.
PROXIES = nginx.NAMES | {"haproxy", "envoy", "caddy", "traefik", "httpd", "apache2", "apache", "socat", "varnishd"}
PROXIES |= {"apisix", "kong", "istio-envoy", "cloudflare"}


@dataclass(eq=False)
class Server:
    role: Role
    process: Process
    container: Container | None
    listener: Listener | None  # None while it starts
    url: str | None  # as this host reaches it, if it can
    upstreams: list[str]  # a router's workers or an API's model server, as its command line names them
    behind: list["Server"] = field(default_factory=list)  # those of them that are here, and a router's own workers
    started_by: str | None = None  # a client of MinerU's, such as mineru-gradio, that keeps it for its own use


@dataclass(frozen=True)
class Service:
    """A preset's server or a FastAPI application. Only asking it shows whether it takes documents."""

    url: str
    preset: str | None


def command(pid: int) -> list[str]:
    """A command line from the program, script or module on, whichever interpreter runs it."""
    words = procfs.read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
    if _PYTHON.fullmatch(PurePosixPath(words[0]).name):
        words = words[1:]
        while words and words[0].startswith("-") and words[0] != "-c":
            words = words[2 if words[0] in ("-X", "-W") else 1 :]
    if not words:
        return [""]
    module = re.search(r"(?:^|/)(mineru/[\w/]+)\.py$", re.sub(r".*/(?=mineru/)", "", words[0]))
    return [module[1].replace("/", ".") if module else PurePosixPath(words[0]).name, *words[1:]]


def options(pid: int, *names: str) -> list[str]:
    words = (part for word in command(pid) for part in (word.split("=", 1) if word.startswith("--") else [word]))
    return [value for name, value in itertools.pairwise(words) if name in names]


def role(pid: int) -> Role | None:
    return _known(pid)[0]


def listener(pid: int) -> Listener | None:
    """A server's HTTP socket. Its descriptors are hidden from other users, but its command line and ports are not."""
    held = procfs.descriptors(pid)
    own = [each for each in procfs.listeners(pid) if not held or f"socket:[{each.inode}]" in held]
    port, *_ = *reversed(options(pid, "--port", "--server-port")), str(_known(pid)[1])
    if named := [each for each in own if str(each.port) == port]:
        return named[0]
    return own[0] if held and len({each.port for each in own}) == 1 else None


def running(table: Table) -> list[Process]:
    """Oldest first, and without forks, which bear their parent's command line."""
    found = {pid: each for pid, each in table.processes.items() if role(pid)}
    own = (each for each in found.values() if each.parent not in found or command(each.parent) != command(each.pid))
    return sorted(own, key=lambda each: (each.born, each.pid))


def find(table: Table, containers: list[Container]) -> list[Server]:
    ours = {each.inode for each in procfs.listeners()}
    found: dict[int, Server] = {}
    for process in running(table):
        if kind := role(process.pid):
            container, port = docker.home(process, containers, table), listener(process.pid)
            taken = any(port == each.listener for each in found.values())  # a copy that failed to bind, or will
            port = None if taken else port
            url = _url(port, container, ours) if port else None
            found[process.pid] = Server(kind, process, container, port, url, upstreams(process.pid))
    for pid, server in list(found.items()):  # MinerU starts lmdeploy as a program of its own, and only waits for it
        if server.role == "model" and not server.listener and any(each.pid in found for each in table.tree(pid)[1:]):
            del found[pid]
    for server in found.values():
        parent = found.get(server.process.parent)
        if parent and parent.role == "router":
            parent.behind.append(server)
        elif server.role == "api" and (program := command(server.process.parent)[0]).startswith("mineru"):
            server.started_by = program
        for url in server.upstreams:
            server.behind += [each for each in found.values() if each is not server and _leads(url, server, each)]
    return sorted(found.values(), key=lambda each: each.listener.port if each.listener else 0)


def applications(table: Table) -> list[Process]:
    """Processes that may be a `Service`. Every FastAPI application loads pydantic, however it was started."""
    taken = {each.pid for server in running(table) for each in table.tree(server.pid)}

    def may_be(process: Process) -> bool:
        line = " ".join(command(process.pid))
        if process.pid in taken or re.match(r"soak\b", line):
            return False
        python = _PYTHON.fullmatch(PurePosixPath(procfs.link(f"/proc/{process.pid}/exe")).name)
        loaded = python and "_pydantic_core" in procfs.read(f"/proc/{process.pid}/maps")
        return bool(loaded or _preset(process.pid) or _APP_SERVER.match(line))

    return [each for each in table.processes.values() if may_be(each) and listener(each.pid)]


def services(table: Table, processes: list[Process], containers: list[Container]) -> list[Service]:
    ours = {each.inode for each in procfs.listeners()}
    found: dict[str, Service] = {}
    for process in processes:
        if (port := listener(process.pid)) and (url := _url(port, docker.home(process, containers, table), ours)):
            found.setdefault(url, Service(url, _preset(process.pid)))
    return sorted(found.values(), key=lambda each: each.url)


def _preset(pid: int) -> str | None:
    line = " ".join(command(pid))
    return next((name for name, each in PRESETS.items() if each.command and re.search(each.command, line)), None)


def _known(pid: int) -> tuple[Role | None, int]:
    line = " ".join(command(pid))
    return next(((kind, port) for start, kind, port in _COMMANDS if re.match(f"(?:{start})(?: |$)", line)), (None, 0))


def upstreams(pid: int) -> list[str]:
    urls = options(pid, "--upstream-url", "--vlm-server-url")
    if not urls and command(pid)[0] == "uvicorn":
        with contextlib.suppress(ValueError, TypeError):
            urls = list(map(str, json.loads(procfs.environment(pid).get("MINERU_ROUTER_UPSTREAM_URLS_JSON", "[]"))))
    if not urls and role(pid) == "api":
        urls = [procfs.environment(pid).get("MINERU_MODEL_VLM_SERVER_URL", "").strip()]
    return [url for url in urls if url]


def _url(port: Listener, container: Container | None, ours: set[int]) -> str | None:
    if port.inode in ours:
        return _http(str(port.address), port.port)
    if container is None or port.address.is_loopback:
        return None
    published = (_http(each.address or "0.0.0.0", each.outer) for each in container.ports if each.inner == port.port)
    return next(itertools.chain(published, (_http(each, port.port) for each in container.addresses)), None)


def _http(address: str, port: int) -> str:
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://{netloc(address, port)}"


def netloc(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _leads(url: str, client: Server, server: Server) -> bool:
    """Whether a URL, used from where `client` runs, ends at `server`."""
    try:
        name, port = host_and_port(url)
    except ValueError:
        return False
    bound, container = server.listener, server.container
    if not bound or port not in (bound.port, *(each.outer for each in (container.ports if container else []))):
        return False
    if container and name in (container.name, *container.aliases, *container.addresses):
        return port == bound.port
    if name != "host.docker.internal":
        addresses = procfs.among(resolve(name), procfs.own_addresses())
        if not any(each == bound.address or each.is_unspecified or bound.address.is_unspecified for each in addresses):
            return False
        if procfs.among(addresses, set()) and client.listener and client.listener not in procfs.listeners():
            return port == bound.port and bound in procfs.listeners(client.process.pid)  # a container's own loopback
    return bool(server.url and server.url.endswith(f":{port}"))


def resolve(name: str) -> set[procfs.Address]:
    try:
        return {ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()
