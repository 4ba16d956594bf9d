"""However soak ends, nothing that it started is left, and nothing else is touched."""

import signal
import subprocess
from pathlib import Path

import pytest

from soak.run.serving.layout import layout
from soak.run.serving.server import ServerFailed
from soak.run.serving.servers import Servers
from soak.run.stopping import STOP
from soak.scenario.model import Scenario
from tests.serving.conftest import SERVER
from tests.serving.docker import engine
from tests.support.cli import soak
from tests.support.runs import actual, ended, load, notes, rows, started, summary, until

BROOD = f"{SERVER} brood bare"
PROCESSES = 5
RUN = Path("run")
QUIET = Scenario.model_validate({"sidecar": {"devices": "none"}})


@pytest.fixture
def bystander(site):
    with subprocess.Popen(["sleep", "600"]) as process:
        yield
        untouched = process.poll() is None
        process.kill()
    assert untouched


def _hang_up_then_stop(process):
    process.send_signal(signal.SIGHUP)
    if (RUN / "run.db").exists():  # the run outlives its terminal
        before = len(load(RUN))
        until(lambda: len(load(RUN)) > before + 5)
    else:
        assert "waiting for its servers" in soak("status", RUN).stdout
    assert soak("stop", RUN).returncode == 0


ENDINGS = {
    "ctrl-c": (lambda process: process.send_signal(signal.SIGINT), 130),
    "sigterm": (lambda process: process.terminate(), 130),
    "hang-up, then stop": (_hang_up_then_stop, 0),
    "kill -9": (lambda process: actual(process).kill(), -signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("phase", ["loading", "serving"])
def test_nothing_is_left(site, bystander, ending, phase):
    end, code = ENDINGS[ending]
    with started("run", "--serve", f"{BROOD} {phase}", "--out", RUN) as process:
        site.wait(PROCESSES)
        until(lambda: phase == "loading" or load(RUN, "outcome = 'ok'"))
        assert len(site.alive()) > PROCESSES
        end(process)
        assert ended(process)[0] == code
        if ending == "kill -9":
            until(lambda: not site.left())
        assert not site.left()


@pytest.mark.parametrize("ending", ["kill -9", "stop"])
def test_nothing_is_left_of_a_search(site, bystander, ending):
    with started("tune", "--serve", f"{BROOD} {{word}}", "--vary", "word=a,b", "--out", RUN) as process:
        site.wait(PROCESSES)
        until(lambda: load(RUN / "trials/01", "outcome = 'ok'"))
        soak("stop", RUN) if ending == "stop" else actual(process).kill()
        assert ended(process)[0] == (0 if ending == "stop" else -signal.SIGKILL)
        if ending == "kill -9":
            until(lambda: not site.left())
        assert not site.left()
    assert ("stopped" if ending == "stop" else "crashed") in soak("list", ".").stdout


def test_nothing_is_left_after_an_error_which_is_in_the_servers_words(site):
    Path("die").touch()
    result = soak("run", "--serve", BROOD, "--out", RUN)
    assert result.returncode == 4
    assert "exited with 1" in result.stderr and "CUDA out of memory" in result.stderr
    assert len(site.started()) == PROCESSES and not site.left()


def test_resume_ends_what_a_killed_guardian_left_and_starts_afresh(site):
    with started("run", "--serve", f"{SERVER} brood", "--out", RUN) as process:
        site.wait(4)
        until(lambda: rows(RUN, "SELECT * FROM processes WHERE time > (SELECT min(start) FROM spans)"))
        actual(process).suspend()  # or it would do the guardian's work
        site.guardians()[0].kill()
        actual(process).kill()
        ended(process)
    assert site.alive()
    before = len(load(RUN))
    with started("resume", RUN) as process:
        until(lambda: len(load(RUN)) > before + 20)
        (RUN / STOP).touch()
        code, output = ended(process)
    assert code == 0, output
    first, second = site.started("server")
    assert first["port"] == second["port"] and f"serve: {SERVER} brood" in output
    assert not site.left()
    assert not summary(RUN)["requests"]["failed"] and not summary(RUN)["findings"]
    assert notes(RUN, "servers_started")


def test_a_child_that_ignores_sigterm_is_killed(site):
    with Servers(RUN, QUIET) as servers:
        servers.start(layout(f"{SERVER} deaf"))
        site.wait(2)
    assert not site.left()


def test_a_server_that_its_command_leaves_in_the_background(site):
    with Servers(RUN, QUIET) as servers:
        assert servers.start(layout(f"setsid nohup {SERVER} &")) and not servers.failure()
    assert site.started() and not site.left()


@pytest.mark.parametrize(
    "call", ["sudo A=1 docker run --rm image", "{bin}/docker run -d image", "docker exec {theirs}"]
)
def test_containers_end_and_others_stay(site, call):
    sudo = site.folder / "bin" / "sudo"  # like the real one, it has a PATH of its own
    sudo.write_text(f'#!/bin/sh\nexec env PATH={sudo.parent}:/bin:/usr/bin "$@"\n')
    sudo.chmod(0o700)
    with engine(site.folder) as docker:
        theirs = docker.add([], ["sleep", "600"])
        with Servers(RUN, QUIET) as servers:
            servers.start(layout(f"{call.format(bin=site.folder / 'bin', theirs=theirs)} {SERVER}"))
            site.wait(1)
            until(lambda: "-d" not in call or "from the container" in (RUN / "servers/0.log").read_text())
        assert not site.left()
        assert list(docker.containers) == [theirs] and docker.containers[theirs][1].poll() is None


def test_a_scripts_container_ends_after_kill_9(site):
    Path("start.sh").write_text(f"docker run image {SERVER.replace('{port}', '$1')} loading\n")
    with engine(site.folder) as docker, started("doctor", "--serve", "sh start.sh {port}") as process:
        site.wait(1)
        assert docker.containers
        actual(process).kill()
        until(lambda: not docker.containers and not site.left())


def test_what_could_not_be_ended_is_not_started(site):
    with Servers(RUN, QUIET) as servers, pytest.raises(ServerFailed, match="could not end what `docker compose`"):
        servers.start(layout("PORT={port} docker compose up"))
