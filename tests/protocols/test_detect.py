import socket
import ssl

import pytest
import trustme

from soak.errors import SoakError, UsageError
from soak.model.apis import APIS, Protocol, Settings
from soak.model.records import Target
from soak.protocols import Exchange
from soak.protocols.client import make_client
from soak.protocols.detect import check_options, detect, requests_served
from soak.protocols.survey import NoAnswer
from tests.support.scripted import Scripted, hang, parsed, reply

VLLM = {"/health": reply(200), "/v1/models": reply(200, {"data": [{"id": "lora"}, {"id": "MinerU2.5"}]})}
PAGE = reply(200, b"<html></html>", {"Content-Type": "text/html"})


def found(url, api="auto", ca_file=None, **options):
    with make_client(None, ca_file) as client:
        return detect(client, url, 7, api, **options)


def serving(server, routes):
    for route, answer in routes.items():
        server.on(f"GET {route}", answer)
    return server.url


@pytest.mark.parametrize(
    ("routes", "generation"),
    [
        ({}, None),
        ({"/file_parse": reply(405)}, 2),
        ({"/openapi.json": reply(200, {"paths": {"/file_parse": {}}})}, 2),
        ({"/health": reply(200, {"version": "3.4.0"})}, 3),
        ({"/health": reply(200, b"ok")}, None),
        ({"/health": reply(200, {"version": "2.1.0"})}, None),
        (
            {"/health": reply(200, {"version": "2.1.0"}), "/openapi.json": reply(200, {"paths": {"/file_parse": {}}})},
            None,
        ),
        ({"/health": reply(503, {"status": "unhealthy", "version": "3.4.0"})}, 3),
        ({"/v1/health": reply(200, {"version": "4.0.12"})}, 4),
        ({"/v1/health": reply(503, {"error": {}}), "/v1/models": reply(401)}, 4),
    ],
)
def test_mineru_is_recognised_from_little(server, routes, generation):
    target = found(serving(server, routes))
    assert (target.api, target.generation, target.position, target.simulated) == ("file-parse", generation, 7, False)
    assert {seen.method for seen in server.seen} == {"GET"}


def test_a_simulator_is_marked(server):
    server.on("GET /health", reply(200, {"version": "3.4.0"}, {"X-Soak-Simulated": "1"}))
    target = found(server.url, "tasks")
    assert (target.api, target.version, target.simulated) == ("tasks", "3.4.0", True)


@pytest.mark.parametrize("api", ["auto", "openai"])
def test_a_model_server_is_recognised(server, api):
    target = found(serving(server, VLLM), api)
    assert (target.api, target.model, target.generation) == ("openai", "MinerU2.5", None)


@pytest.mark.parametrize(
    ("routes", "api", "words"),
    [
        ({}, "tasks", "--api file-parse"),
        (VLLM, "file-parse", "--api openai"),
        ({"/v1/models": reply(200, {"data": [{"id": "m", "owned_by": "mineru"}]})}, "openai", "no model"),
        ({"/health": reply(200), "/v1/models": reply(401, {"error": "Unauthorized"})}, "auto", "API key"),
        ({"/": PAGE}, "auto", "does not answer as MinerU"),
        ({"/openapi.json": reply(200, {"paths": {"/convert": {}}})}, "auto", "does not answer as MinerU"),
        ({"/health": reply(502)}, "auto", "stands behind"),
    ],
)
def test_the_wrong_server_is_named(server, routes, api, words):
    with pytest.raises(SoakError, match=words):
        found(serving(server, routes), api)


def test_nothing_listening():
    with socket.socket() as bound, pytest.raises(SoakError, match="nothing is listening"):
        bound.bind(("127.0.0.1", 0))
        found(f"http://127.0.0.1:{bound.getsockname()[1]}")


def drip_headers(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b"x")


@pytest.mark.parametrize("slow", [hang, drip_headers])
def test_a_silent_server_is_told_apart(server, slow):
    with pytest.raises(NoAnswer):
        found(serving(server, {"/health": slow}), timeout_s=0.3)


def test_https_with_a_private_ca(tmp_path, paper):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    ca_file = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca_file)
    with Scripted(tls) as server:
        server.on("POST /file_parse", reply(200, parsed()))
        assert found(server.url, ca_file=ca_file).api == "file-parse"
        assert server.send(paper, ca_file=ca_file).outcome == "ok"
        assert server.send(paper).outcome == "connection_error"
        with pytest.raises(SoakError, match="set ca_file"):
            found(server.url)


def test_a_proxy_in_the_environment_is_ignored(server, monkeypatch):
    with Scripted() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        found(server.url)
    assert server.seen and not proxy.seen


def test_a_bad_ca_file_or_key_is_a_usage_error(paper):
    for ca_file in (paper, paper.with_name("missing.pem"), paper.parent):
        with pytest.raises(UsageError, match="PEM"):
            make_client(None, str(ca_file))
    for key in ("one\ntwo", "密钥"):
        with pytest.raises(UsageError, match="API key") as raised:
            make_client(key, None)
        assert key not in str(raised.value)


@pytest.mark.parametrize(
    ("api", "generation", "backend", "options", "words"),
    [
        ("file-parse", 4, "pipeline", {}, "tier"),
        ("file-parse", 4, None, {"backend": ["pipeline"]}, "tier"),
        ("tasks", 4, None, {"parse_method": ["txt"]}, "ocr_mode"),
        ("tasks", 4, None, {"ocr-mode": ["txt"]}, "ocr_mode"),
        ("file-parse", 3, None, {"tier": ["flash"]}, "--backend"),
        ("openai", None, "pipeline", {}, "no backend"),
        ("openai", None, None, {"end_page_id": ["last"]}, "whole numbers"),
    ],
)
def test_options_of_another_server_are_refused(api, generation, backend, options, words):
    target = Target(target="http://127.0.0.1:1", position=0, api=api, generation=generation)
    check_options(target, None, {})
    with pytest.raises(UsageError, match=words):
        check_options(target, backend, options)


class EchoExchange(Exchange):
    """All that a new protocol's module must hold."""

    @classmethod
    def recognise(cls, survey, target, *, guess):
        return survey.get("/echo").status == 200

    @staticmethod
    def check_options(target, options):
        pass

    def cancel(self):
        pass

    def _converse(self):
        self._judge(self._call("POST", "/echo", self.path.read_bytes()), lambda answer: answer.status)


def test_a_new_protocol_takes_a_class_and_a_row(server, paper, monkeypatch):
    monkeypatch.setitem(APIS, "echo", Protocol(f"{__name__}:EchoExchange"))
    server.on("GET /echo", reply(200))
    server.on("POST /echo", reply(200))
    assert found(server.url).api == "echo"
    assert server.send(paper, api="echo").outcome == "ok"
    assert server.seen[-1].body == paper.read_bytes()


@pytest.mark.parametrize(
    ("generation", "answer", "count"),
    [
        (4, reply(200, {"current": {"jobs_created": 731}}), 731),
        (4, reply(200, {"current": {"jobs_created": "many"}}), None),
        (4, reply(200, {"current": 7}), None),
        (4, reply(404), None),
        (3, reply(200, {"current": {"jobs_created": 731}}), None),
    ],
)
def test_a_server_may_say_how_many_requests_it_has_served(generation, answer, count):
    with Scripted() as server, make_client(None, None) as client:
        target = Target(target=serving(server, {"/v1/usage": answer}), position=0, generation=generation)
        assert requests_served(client, target, Settings()) == count
