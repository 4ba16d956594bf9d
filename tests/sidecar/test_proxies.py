"""The servers behind a proxy or a wrapper."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from soak.model.records import Event, HealthSample, Part, Placement, ProcessSample, Version
from soak.sidecar import procfs
from soak.sidecar.discovery import proxies
from soak.sidecar.discovery.nginx import Config
from tests.sidecar.rig import SERVER, kill
from tests.support.nginx import needs_nginx, nginx
from tests.support.runs import until
from tests.support.scripted import Scripted, reply

POOL = "upstream pool { least_conn; server a:1 weight=2; server b; server c:3 down; server unix:/run/d.sock backup; }"
IN_POOL = ("a:1", "b:80", "unix:/run/d.sock")


@pytest.fixture
def configured(tmp_path):
    """The configuration of a process that has nginx's command line."""
    argv = [sys.executable, "-S", "-c", "print(flush=True); input()", "-p", str(tmp_path), "-c", "conf/nginx.conf"]
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "nginx.conf").write_text("error_log main.log; http { include sites/*; include nginx.conf; }")
    (tmp_path / "conf" / "sites").mkdir()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()

        def read(site):
            (tmp_path / "conf" / "sites" / "site").write_text(f"# 解析\r\n{POOL}\r\n{site}")
            return Config(process.pid)

        yield read
        process.kill()


@pytest.mark.parametrize(
    ("locations", "servers", "path"),
    [
        ("location / { proxy_pass http://web; } location /m/ { proxy_pass http://pool/; }", IN_POOL, "/file_parse"),
        ("location /m { proxy_pass http://x:1; }", ("x:1",), "/m/file_parse"),
        ("location /m { proxy_pass https://x/api/; }", ("x:443",), "/api/file_parse"),
        ("location /m/ { proxy_pass http://x:1; } location ~* PARSE$ { proxy_pass http://y:2; }", ("y:2",), None),
        ("location ^~ /m/ { proxy_pass http://x:1; } location ~ parse { proxy_pass http://y:2; }", ("x:1",), None),
        ("location ~ . { proxy_pass http://y:2; } location = /m/file_parse { proxy_pass http://x:1; }", ("x:1",), None),
        ("location /m/ { proxy_pass http://x:1; location /m/file { proxy_pass http://y:2; } }", ("y:2",), None),
        ("location /m/ { rewrite ^/m/(.*)$ /$1 break; proxy_pass http://pool; }", IN_POOL, "/file_parse"),
        ("rewrite ^/m/(.*) /n/$1 last; location /n/ { proxy_pass http://x:1/; }", ("x:1",), "/file_parse"),
        ("location ~ ^/m/(.*)$ { proxy_pass http://pool/$1$is_args$args; }", IN_POOL, "/file_parse"),
        ("location / { try_files $uri @app; } location @app { proxy_pass http://[::1]:7; }", ("[::1]:7",), None),
        ("location /m/ { proxy_pass http://unix:/run/e.sock:/; }", ("unix:/run/e.sock",), "/file_parse"),
        ("set $to x:1; location /m/ { proxy_pass http://$to$request_uri; }", ("x:1",), None),
        ("location /m/ { proxy_pass http://$chosen_by_a_map; }", (), ""),
        ("location /other/ { proxy_pass http://pool; }", (), ""),
    ],
)
def test_the_location_that_nginx_would_choose(configured, locations, servers, path):
    route = configured(f"server {{ listen 8080; {locations} }}").route("h", 8080, "/m/file_parse")
    assert (route.servers, route.path) == (servers, "/m/file_parse" if path is None else path)


def test_the_server_that_nginx_would_choose_and_its_error_log(configured, tmp_path):
    heads = ["listen 81;", "listen 80;", "listen [::]:80 default_server;", "server_name *.cn;", "server_name a.cn;"]
    heads[-1] += "error_log a.log warn;"
    config = configured(
        "".join(f"server {{ {head} location / {{ proxy_pass http://x:{n}; }} }}" for n, head in enumerate(heads))
    )
    for name in ("main.log", "a.log"):
        (tmp_path / name).touch()
    routes = [config.route(host, 80, "/") for host in ("10.0.0.1", "b.cn", "a.cn")]
    assert [each.servers for each in routes] == [("x:2",), ("x:3",), ("x:4",)]
    assert [each.error_log for each in routes[1:]] == [f"{tmp_path}/main.log", f"{tmp_path}/a.log"]


def test_a_containers_links_and_includes_stay_within_its_root(tmp_path, monkeypatch):
    root = tmp_path / "root"
    for folder in ("etc/nginx/enabled", "srv"):
        (root / folder).mkdir(parents=True)
    (root / "etc/nginx/nginx.conf").write_text("http { include /etc/nginx/enabled/*; }")
    (root / "srv/site").write_text("server { location / { proxy_pass http://mineru:8000; } }")
    (root / "etc/nginx/enabled/site").symlink_to("/srv/site")
    monkeypatch.setattr(procfs, "root", lambda pid: str(root))
    monkeypatch.setattr(
        procfs, "read", lambda path: "nginx: master process nginx -g daemon off; -c /etc/nginx/nginx.conf"
    )
    assert Config(os.getpid()).route("h", 80, "/").servers == ("mineru:8000",)


@needs_nginx
def test_nginxs_backends_are_watched_on_ports_and_sockets(tmp_path, serve, watch):
    path = f"/tmp/soak-test-{os.getpid()}.sock"
    script = SERVER.replace("server = http", "http.server.ThreadingHTTPServer.address_family = 1\nserver = http")
    script = script.replace("(sys.argv[1], int(sys.argv[2]))", "sys.argv[1]").replace("os.write", "#")
    script = "import http.server as h, socketserver as s; h.HTTPServer.server_bind = s.TCPServer.server_bind" + script
    on_port, on_socket = serve(), subprocess.Popen([sys.executable, "-S", "-c", script, path])
    try:
        until(lambda: procfs.unix_listener(path))
        with nginx(tmp_path / "nginx", [on_port.url, f"unix:{path}"]) as url:
            run = watch([url])
            pids = {on_port.url: on_port.pid, f"http://unix:{path}": on_socket.pid}
            for part, pid in pids.items():
                run.until(lambda part=part, pid=pid: run.of(ProcessSample, target=part, pid=pid))
                run.until(lambda part=part: run.of(HealthSample, target=part, healthy=True, queued=5))
            httpx.get(url.replace("mineru", "another-site"), trust_env=False)
            kill(on_socket)
            run.until(lambda: run.of(ProcessSample, target=f"http://unix:{path}", pid=None))
            run.until(lambda: any(f"unix:{path}" in each.text for each in run.of(Event, family="nginx", target=url)))
            run.finish()
    finally:
        kill(on_socket)
        os.unlink(path)  # noqa: PTH108
    assert {(each.part, each.target) for each in run.of(Part)} == {(part, url) for part in pids}
    assert "another-site" in (tmp_path / "nginx" / "error.log").read_text()
    assert not any("another-site" in str(each) for each in run.records)
    assert "error.log" in run.of(Placement, target=url)[-1].logs


def test_a_wrappers_backend_is_found_from_its_connections_and_its_database_is_sent_nothing(tmp_path, serve, watch):
    backend = serve()
    with socket.create_server(("127.0.0.1", 0)) as database:
        holder = subprocess.Popen(["sleep", "600"], pass_fds=[database.fileno()])
        ports = [database.getsockname()[1], backend.port]
    wrapper = tmp_path / "wrapper.py"
    connects = f"held = [socket.create_connection(('127.0.0.1', port)) for port in {ports}]"
    wrapper.write_text(f"import socket, sys\n{connects}\nsys.argv = sys.argv[4:]\n{SERVER}")
    try:
        front = serve(before=[sys.executable, "-S", wrapper])
        run = watch([front.url])
        run.until(lambda: run.of(HealthSample, target=backend.url, healthy=True))
        run.until(lambda: run.of(ProcessSample, target=backend.url, pid=backend.pid))
        run.finish()
    finally:
        kill(holder)
    assert {(each.part, each.target) for each in run.of(Part)} == {(backend.url, front.url)}


def test_a_proxy_that_cannot_be_seen_behind_is_known_by_its_answers(watch):
    with Scripted() as proxy:
        proxy.on("GET /health", reply(200, b"{}", headers={"Via": "1.1 gateway"}))
        run = watch([proxy.url])
        run.until(lambda: run.of(Version, owner=proxy.url, name="proxy"))
        run.finish()


def test_servers_that_were_found_at_different_times_share_a_reading_of_the_sockets(monkeypatch):
    clock, readings, fronts = SimpleNamespace(now=1000.0), [], []
    monkeypatch.setattr(proxies, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(proxies.servers, "role", lambda _pid: "api")
    monkeypatch.setattr(procfs, "outgoing", lambda _pid: readings.append(clock.now) or {})
    watcher, process = proxies.Proxies(None, fronts), procfs.process(os.getpid())
    for second in range(330):
        if second < 24:
            said = SimpleNamespace(kind=None)
            fronts.append(SimpleNamespace(target=str(second), process=process, route=None, said=said, pids=()))
        clock.now += 1
        watcher.look()
    assert len([time for time in readings if time > 1030]) == 10
