"""py-spy on real processes: planted faults, other namespaces, and servers that cannot be read."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import msgspec
import pandas as pd
import psutil
import pytest

from benchmarks.stand_in import planted
from soak import commands
from soak.analysis.profiles import Profiles
from soak.analysis.where import Contrast, odd_function
from soak.clock import Clock
from soak.history import History
from soak.model.records import Call, Profile
from soak.run.doctor.seen import _stacks
from soak.sidecar import stacks
from soak.sidecar.context import SidecarContext
from soak.sidecar.discovery.instances import Instance
from soak.sidecar.messages import Watched
from soak.sidecar.stacks import pyspy
from tests.support.forkserver import PYTHON
from tests.support.runs import until

# An event loop, a thread and a child process, which a request passes ten times a second.
SERVICE = """
import asyncio, pathlib, sys, planted
def handle(control):
    planted.passing(control, "thread")
    planted.passing(control, "child")
async def serve(control):
    while True:
        planted.passing(control, "loop")
        await asyncio.to_thread(handle, control)
        control.with_suffix(".up").touch()
        await asyncio.sleep(0.1)
asyncio.run(serve(pathlib.Path(sys.argv[1])))
"""
SLEEPER = "import time\ndef slumber():\n    print(flush=True); time.sleep(600)\nslumber()"


class Sampler:
    def __init__(self, *pids):
        self.records, self.pids = [], pids
        self.instances = [Instance(Watched(target=str(pid), values={}), None) for pid in pids]
        self.stacks = stacks.Stacks(SidecarContext("h", Clock(), self.records.extend), self.instances)

    def sample(self):
        for instance, pid in zip(self.instances, self.pids, strict=True):
            instance.pids = dict.fromkeys([pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))])
        self.stacks.survey()
        return self.of(Profile)[-len(self.pids) :]

    def of(self, kind):
        return [each for each in self.records if isinstance(each, kind)]

    def profiles(self):
        calls, profiles = (pd.DataFrame(map(msgspec.structs.asdict, self.of(kind))) for kind in (Call, Profile))
        return Profiles(History.of(calls=calls, profiles=profiles))


@contextlib.contextmanager
def running(*argv):
    """From when it has printed a line."""
    process = commands.start([str(word) for word in argv], subprocess.PIPE)
    try:
        with process.stdout:
            assert process.stdout.readline() == b"\n"
            yield process.pid
    finally:
        commands.kill(process)


@pytest.fixture(scope="module")
def may_trace():
    with running(PYTHON, "-S", "-c", SLEEPER) as pid:
        if Sampler(pid).sample()[0].unread == "denied":
            pytest.skip("this user may not read other processes")


@pytest.mark.parametrize(
    ("fault", "place"), [("deadlock", "thread"), ("blocked", "loop"), ("busy", "child"), ("growing", "thread")]
)
def test_a_planted_fault_is_found_under_any_name(may_trace, tmp_path, fault, place):
    shutil.copy(planted.__file__, tmp_path)
    control, name = tmp_path / "plan.json", f"zq{os.getpid()}"
    with running("env", "-C", tmp_path, PYTHON, "-S", "-c", f"print(flush=True)\n{SERVICE}", control) as pid:
        until(control.with_suffix(".up").exists)
        sampler = Sampler(pid)

        def profiles(count):
            for _ in range(count):
                until(lambda: sampler.sample()[0].samples)

        profiles(5)
        now, usual = time.time(), len(sampler.of(Profile))
        plan = {"fault": fault, "place": place, "name": name, "begins": now - 6000, "ends": now + 600}
        (tmp_path / "plan").write_text(json.dumps(plan))
        (tmp_path / "plan").rename(control)
        until(lambda: sampler.sample() and any(each.function == name for each in sampler.of(Call)))
        late = len(sampler.of(Profile))
        profiles(6)
    read = sampler.profiles()
    found = odd_function(read, Contrast(read.rows.loc[late:], read.rows.loc[: usual - 1], "past", fault != "growing"))
    assert (found.function.removesuffix("_back"), found.file) == (name, f"{name}_module.py")


def test_a_server_in_other_namespaces_is_read_though_this_host_lacks_its_files(may_trace, tmp_path):
    """SOAK_TEST_OTHER_PYTHON may name another version of Python."""
    unshare = ["unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces take root")
    python = os.environ.get("SOAK_TEST_OTHER_PYTHON", PYTHON)
    script = (
        'mount -t tmpfs none "$1"; cd "$1"; mkdir app; touch app/__init__.py; echo "$3" >app/main.py; "$2" -m app.main'
    )
    with running(*unshare, "sh", "-c", script, "sh", tmp_path, python, SLEEPER) as pid:
        sampler = Sampler(pid)
        until(lambda: sampler.sample()[0].samples)
    assert not list(tmp_path.iterdir())
    assert ("slumber", "app/main.py", 3) in [(each.function, each.file, each.line) for each in sampler.of(Call)]


def test_a_process_that_has_not_run_is_not_read_again(may_trace, monkeypatch):
    with running(PYTHON, "-S", "-c", SLEEPER) as pid:
        sampler = Sampler(pid)
        until(lambda: psutil.Process(pid).children() and sampler.sample()[0].samples)
        (first,) = sampler.sample()
        monkeypatch.setattr(pyspy, "record", None)
        assert sampler.sample()[0].stacks == first.stacks != ""


def test_a_server_that_is_not_python_is_left_alone(monkeypatch):
    monkeypatch.setattr(pyspy, "_run", None)
    with running("sh", "-c", "echo; exec sleep 600") as pid:
        (check,) = _stacks(Sampler(pid).sample())
    assert (check.level, check.text) == ("ok", f"{pid}: The server is not a Python program.")


@pytest.mark.skipif(os.getuid(), reason="changing user takes root")
def test_doctor_gives_the_fix_where_py_spy_may_not_attach(monkeypatch):
    real = pyspy._run
    monkeypatch.setattr(pyspy, "_run", lambda argv: real(["setpriv", "--bounding-set=-sys_ptrace", *argv]))
    with running(PYTHON, "-S", "-c", SLEEPER) as pid:
        (check,) = _stacks(Sampler(pid).sample())
    assert check.level == "warn" and "--cap-add SYS_PTRACE" in check.text


def test_py_spy_never_pauses_a_server_or_reads_its_variables_and_has_a_deadline(monkeypatch, tool, tmp_path):
    tool("py-spy", f'echo $$ "$@" > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/asked; exec sleep 600')
    monkeypatch.setattr(pyspy, "_program", lambda: shutil.which("py-spy"))
    monkeypatch.setattr(pyspy, "DEADLINE_S", 1.0)
    until(lambda: "deadline" in pyspy.record(os.getpid()).error and (tmp_path / "asked").exists())
    pid, *words = (tmp_path / "asked").read_text().split()
    assert "--nonblocking" in words and not {"--locals", "-l", "--native", "-n"} & set(words)
    until(lambda: not stacks.procfs.process(int(pid)))


def test_a_torn_read_gives_no_text_and_the_rest_stands_for_all_the_samples():
    output = (
        "py-spy> Sampling process 21 times a second for 1 seconds. Press Control-C to exit.\n\n"
        "main (a/b.py:3);Café.<locals>.f (<string>:7) 6\n"
        "main (a/b.py:3);The patient has (a/b.py:4) 1\n"
        "main (a/b.py:3);f (Account 4417, owed by Li Wei:4) 1\n"
        "py-spy> Wrote raw flamegraph data to '/dev/stdout'. Samples: 8 Errors: 10\n"
    )
    assert pyspy.parse(output).stacks == {(("main", "a/b.py", 3), ("Café.<locals>.f", "<string>", 7)): 12}


def test_what_is_spent_must_be_earned_back():
    budget = stacks.Budget(1.0)
    assert budget.wait_s(1e-6, 0.9) == 0
    assert budget.wait_s(1e-6, 0.3) == pytest.approx(0.2 / 1e-6, rel=0.01)


def test_a_server_that_costs_nothing_to_try_does_not_fill_the_store(monkeypatch):
    waits = []
    with running("sh", "-c", "echo; exec sleep 600") as pid:
        sampler = Sampler(pid)
        sampler.sample()
        monkeypatch.setattr(stacks, "EARLY_S", 0)
        monkeypatch.setattr(stacks.Budget, "wait_s", lambda _, share, spent_s: waits.append(spent_s / share) or 0)
        sampler.stacks._in_turn(sampler.instances[0])
    assert 48 * 3600 / waits[0] < 40_000


def test_a_long_warm_up_leaves_the_load_its_early_share(monkeypatch):
    shares, sampler = [], Sampler(os.getpid())
    monkeypatch.setattr(stacks.Budget, "wait_s", lambda _, share, spent_s: shares.append(share) or 0)
    sampler.stacks._started -= stacks.EARLY_S
    sampler.stacks._in_turn(sampler.instances[0])
    sampler.stacks.begin()
    sampler.stacks._in_turn(sampler.instances[0])
    assert shares == [stacks.ROUTINE_SHARE, stacks.EARLY_SHARE]


def test_a_capture_has_the_stacks_of_an_instance_and_its_peer_before_it_is_done(may_trace, watch, serve):
    urls = [serve().url, serve().url]
    run = watch(urls)
    run.until(lambda: all(run.of(Profile, target=url) for url in urls))
    asked = run.clock.now()
    run.sidecars.capture(urls[0])
    run.until(lambda: not run.sidecars.capturing(urls[0]))
    assert {each.target for each in run.of(Profile) if each.time + 1.1 >= asked} == set(urls)


def test_it_can_be_turned_off(watch, serve):
    run = watch([serve().url], sidecar={"stacks": False})
    run.sidecars.capture(run.targets[0].target)
    run.until(lambda: not run.sidecars.capturing(run.targets[0].target))
    assert not run.of(Profile)
