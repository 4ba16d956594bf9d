"""Finding a host's servers. The stand-ins are real processes that bear MinerU's command lines."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest

from soak.errors import SoakError, UsageError
from soak.run import init, inventory, preflight
from soak.scenario.model import Scenario
from soak.scenario.reading import resolve
from soak.sidecar import procfs
from soak.sidecar.discovery import docker, servers
from tests.support.forkserver import PYTHON
from tests.support.host import own_host
from tests.support.runs import free_port, until

STAND_IN = """
import http.server, json, os, socketserver, subprocess, sys
said = dict(zip(sys.argv, sys.argv[1:]))
version, program = os.environ.get("VERSION", "3.4.0"), os.path.basename(sys.argv[0])
routes = {"/health": {"status": "healthy", "version": version, "protocol_version": 2, "queued_tasks": 0}}
if version >= "4":
    routes = {"/v1/health": {"status": "ok", "version": version}, "/v1/tiers": {"data": [{"id": "flash"}]}}
if program == "vllm":
    routes = {"/v1/models": {"object": "list", "data": [{"id": sys.argv[2], "object": "model"}]}}
if "--title" in said:
    form = {"multipart/form-data": {"schema": {"properties": {"doc": {"format": "binary"}}}}}
    paths = {"/parse": {"post": {"requestBody": {"content": form}}}} if said["--title"] != "Shop" else {"/cart": {}}
    routes = {"/openapi.json": {"info": {"title": said["--title"], "version": "2.1.0"}, "paths": paths}}
if "--own-worker" in said:
    subprocess.Popen([sys.executable, "-S", "mineru-api", "--port", said["--own-worker"]])

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path in routes else 404)
        self.end_headers()
        self.wfile.write(json.dumps(routes.get(self.path, {})).encode())

socketserver.ThreadingTCPServer((said.get("--host", "127.0.0.1"), int(said["--port"])), Handler).serve_forever()
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts stand-ins. soak is shown no process but theirs, and a Docker with no container."""
    started = []

    def family():
        return [each for root in started for each in (root, *root.children(recursive=True))]

    def start(program, *args, version="3.4.0", before=()):
        port = free_port()
        (tmp_path / program).write_text(STAND_IN)
        argv = [*before, PYTHON, "-S", "-X", "utf8", program, *map(str, args), "--port", str(port)]
        with (tmp_path / f"{port}.log").open("w") as log:
            started.append(psutil.Popen(argv, stdout=log, stderr=log, env=os.environ | {"VERSION": version}))
        until(lambda: port in [each.port for each in procfs.listeners(started[-1].pid)])
        return f"http://127.0.0.1:{port}"

    start.started = started
    (tmp_path / "docker").write_text("#!/bin/sh\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(procfs, "pids", lambda: [(each.pid, 0) for each in family()])
    yield start
    for each in family():
        each.kill()
    for each in started:
        each.wait()


def auto(name=None, **flags):
    return resolve(name, {"targets": ["AUTO"]} | flags, inventory.auto)


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("/opt/v/bin/python3.11 /opt/v/bin/mineru-api --port 1", "api"),
        ("python -u -W ignore -m mineru.cli.fast_api", "api"),
        ("python /src/mineru/lib/mineru/cli/fast_api.py", "api"),
        ("python -m mineru.kit.main api-server", "api"),
        ("python /bin/uvicorn --workers 2 mineru.cli.fast_api:app", "api"),
        ("python /bin/mineru-kit router", "router"),
        ("python /bin/vllm serve /models/x", "model"),
        ("python -m vllm.entrypoints.openai.api_server", "model"),
        ("/opt/llama-server -m x.gguf", "model"),
        ("python /bin/vllm bench serve", None),
        ("python /bin/mineru-kit parse router", None),
        ("python -m uvicorn shop:app", None),
        ("python -c mineru-api", None),
        ("docker run image mineru-api", None),
        ("tail -f mineru-api", None),
        ("mineru-api-proxy", None),
        ("python", None),
        ("", None),
    ],
)
def test_a_server_is_known_by_its_command_line(monkeypatch, line, role):
    monkeypatch.setattr(procfs, "read", lambda path: line.replace(" ", "\0"))
    assert servers.role(1) == role


def test_each_server_is_loaded_once_and_a_stranger_is_not_asked(serve, tmp_path):
    one, two, alone = (serve("mineru-api") for _ in range(3))
    worker, stranger = free_port(), serve("shop")
    upstreams = ["--upstream-url", one.replace("127.0.0.1", "localhost") + "/", f"--upstream-url={two}"]
    router = serve("mineru-router", *upstreams, "--own-worker", worker)
    second = serve("mineru-router", "--upstream-url", two)
    model = serve("vllm", "serve", "Qwen\nbackend='x'")
    until(lambda: all(each.listener for each in inventory.Inventory.take().servers))

    written = init.write(Path("soak.toml"), Scenario())
    assert set(written.targets) == {router, alone}
    assert tomllib.loads(Path("soak.toml").read_text()) == {"targets": written.targets, "workers": written.workers}
    assert 4 <= written.workers <= 12  # the slots of four servers
    assert resolve(None, {}).targets == auto().targets == written.targets
    found = {each.url: each for each in written.servers}
    assert {url for url, each in found.items() if each.through == [router]} == {one, two, f"http://127.0.0.1:{worker}"}
    assert ("twice" in found[second].use, "no MinerU" in found[model].use) == (True, True)
    assert (found[one].version, found[one].logs) == ("3.4.0", [f"{tmp_path}/{one.rpartition(':')[2]}.log"])
    assert stranger not in found
    assert not Path(f"{stranger.rpartition(':')[2]}.log").read_text()
    with pytest.raises(UsageError, match="there already"):
        init.write(Path("soak.toml"), Scenario())


def test_no_secret_of_a_servers_command_line_is_written(serve):
    one = serve("mineru-api", "--api-key", "Zq9markKey", before=["env", "HF_TOKEN=Zq9markToken"])
    upstreams = [one.replace("//", "//me:Zq9markUser@"), f"http://127.0.0.1:{free_port()}/?key=Zq9markQuery"]
    serve("mineru-router", *(f"--upstream-url={url}" for url in upstreams))
    written = init.write(Path("soak.toml"), Scenario())
    assert len(written.servers) == 2
    assert "Zq9mark" not in f"{written} {written.lines()} {Path('soak.toml').read_text()}"


def test_a_model_server_is_loaded_alone_or_through_mineru(serve):
    with pytest.raises(SoakError, match="no MinerU server"):
        init.write(Path("soak.toml"), Scenario())
    assert not Path("soak.toml").exists()
    model = serve("vllm", "serve", "MinerU2.5-2509-1.2B")
    assert (auto().targets, auto().backend) == ([model], None)
    api = serve("mineru-api")
    found = auto("smoke", options={"lang_list": ["en"]})
    assert (found.targets, found.backend, found.workers) == ([api], "vlm-http-client", 2)
    assert found.options == {"server_url": [model], "lang_list": ["en"]}
    assert (auto("ascend").backend, auto("ascend").options) == ("pipeline", {})
    assert auto("vastai").options == {"server_url": ["http://127.0.0.1:8090"]}
    assert auto(targets=["auto", "n2:8000"]).targets == [api, "http://n2:8000"]
    serve("mineru-api", "--host", "0.0.0.0")  # which would refuse the model server's URL
    assert auto().backend is None


def test_other_services_are_asked_only_where_no_mineru_runs(serve):
    def init_anew(**given):
        Path("soak.toml").unlink(missing_ok=True)
        return init.write(Path("soak.toml"), Scenario(**given)), resolve(None, {})

    shop, wrapper = serve("uvicorn", "--title", "Shop"), serve("uvicorn", "--title", "Wrapper")
    written, read = init_anew()
    assert (read.targets, read.api, read.http.path, read.http.file_field) == ([wrapper], "http", "/parse", "doc")
    assert (written.servers[0].title, written.servers[0].version) == ("an unknown server", None)
    assert [line.split('"')[1] for line in Path(f"{shop.rpartition(':')[2]}.log").read_text().splitlines()] == [
        "GET /openapi.json HTTP/1.1"
    ]
    with pytest.raises(SoakError, match="soak init --target URL"):
        auto()

    docling = serve("docling-serve", "--title", "Docling Serve")
    written, read = init_anew()
    assert (read.targets, read.api, written.servers[0].title) == ([docling], "docling-serve", "docling-serve 2.1.0")
    assert auto().targets == [docling]

    mineru = serve("mineru-api", version="4.0.12")
    written, read = init_anew()
    assert (read.targets, f"{docling} (docling-serve)" in written.notes[-1]) == ([mineru], True)
    with pytest.raises(UsageError, match="different ways"):
        init_anew(targets=[mineru, wrapper])
    with pytest.raises(UsageError, match="writes no key"):
        init_anew(targets=[wrapper], http={"headers": {"X-Key": "Zq9markKey"}})
    assert init_anew(targets=[mineru])[1].options == {"tier": ["flash"]}


def test_a_server_with_one_tier_is_asked_for_it(serve):
    serve("mineru-api", version="4.0.12")
    assert auto().options == {"tier": ["flash"]}
    assert auto(options={"tier": ["basic"]}).options == {"tier": ["basic"]}
    older = serve("mineru-api")
    assert {each.generation for each in preflight.check_targets(auto())} == {3, 4}
    with pytest.raises(UsageError, match="no tier"):
        preflight.check_targets(resolve(None, {"targets": older, "options": {"tier": "flash"}}))


def test_servers_in_containers_are_reached_by_their_published_ports(serve, monkeypatch, tmp_path):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("making a network namespace takes root")
    apart = {"before": ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]}
    inner = [serve("mineru-api", *flags, **apart).rpartition(":")[2] for flags in (["--host", "0.0.0.0"], [])]
    ports = [{f"{port}/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(outer)}]} for outer, port in enumerate(inner, 1)]
    (tmp_path / "vasmi").touch()
    said = [
        {
            "Id": name * 32,
            "Name": name,
            "State": {"Pid": process.pid},
            "Config": {"Env": [f"PATH=/bin:{tmp_path}"]},
            "HostConfig": {"Privileged": name == "m1"},
            "NetworkSettings": {"Ports": published},
        }
        for name, process, published in zip(["m1", "m2"], serve.started, ports, strict=True)
    ]
    monkeypatch.setattr(docker, "containers", lambda: docker.parse(json.dumps(said)))
    found = inventory.Inventory.take()
    assert found.keys(Scenario(), {}) == {
        "targets": ["http://127.0.0.1:1"],
        "sidecar": {"devices": ["docker exec m1 vasmi"]},
    }
    assert ["--host 0.0.0.0" in found.use(each) for each in found.servers if not each.url] == [True]
    for upstream, targets in [
        (f"http://m1:{inner[0]}", 1),
        ("http://127.0.0.1:1", 1),
        (f"http://127.0.0.1:{inner[0]}", 2),
    ]:
        serve("mineru-router", "--upstream-url", upstream)
        assert len(inventory.Inventory.take().targets) == targets, upstream
        serve.started[-1].kill()
        serve.started.pop().wait()


def test_another_users_server_is_found_by_its_port_argument(serve, monkeypatch):
    url, names = serve("mineru-api"), procfs.names
    monkeypatch.setattr(procfs, "names", lambda folder: [] if folder.endswith("/fd") else names(folder))
    assert inventory.Inventory.take().targets == [url]


def test_a_bare_run_keeps_its_default_and_says_what_else_it_saw(tmp_path):
    (tmp_path / "mineru-api").write_text(STAND_IN)
    with own_host(tmp_path) as host:
        host.start(PYTHON, "-S", "mineru-api", "--port", 9137, log="server.log")
        host.listening(9137)
        result = host.soak("run")
    assert (result.returncode, "nothing is listening at http://127.0.0.1:8000" in result.stderr) == (4, True)
    assert "also runs http://127.0.0.1:9137 (MinerU)" in result.stderr
    assert not (tmp_path / "server.log").read_text()
