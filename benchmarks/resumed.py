"""What a run costs at a given age: a stored history is made the past of a real run, which is then resumed."""

import contextlib
import os
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil

from benchmarks.cost import make_corpus, sink
from soak.commands import own_module
from soak.live import LiveStats
from soak.sidecar import stacks
from soak.sidecar.discovery import proxies
from soak.sim.launch import launch
from soak.store import checkpoint
from soak.store.database import DATABASE, Writer

INSTANCES, DOCUMENT_S = 24, 28
_SETTLE_S = max(stacks.EARLY_S, proxies.SETTLED_AFTER)  # until a sidecar works as it does for days
_PAST = ("requests", "events", "devices", "processes", "health", "hosts", "disks", "loads", "spans")
_LOG_LINE = 'INFO:     127.0.0.1:50000 - "POST /file_parse HTTP/1.1" 200 OK'


def measure(history: Path, scratch: Path, seconds: float, command: Callable[..., str]) -> str:
    run, quiet = scratch / "run", {"stdout": subprocess.DEVNULL, "cwd": scratch}
    with _fleet(scratch) as flags:
        subprocess.run([*own_module("soak"), "run", *flags, "--duration=1s", f"--out={run}"], check=False, **quiet)
        _graft(history, run)
        with ProcessPoolExecutor(1) as pool:  # elsewhere, since a child's peak memory starts from its parent's
            pool.submit(_checkpoint, run).result()
        finished = command("status", str(run))
        with subprocess.Popen([*own_module("soak"), "resume", run, "--extend=3h"], **quiet) as supervisor:
            try:
                root = psutil.Process(supervisor.pid)
                while not root.children():
                    time.sleep(0.1)
                started = f"`resume` starts in {_cpu_s(root)['supervisor']:.1f} s of CPU"
                time.sleep(_SETTLE_S)
                before = _cpu_s(root)
                time.sleep(seconds)
                shares = {name: 100 * (cpu_s - before[name]) / seconds for name, cpu_s in _cpu_s(root).items()}
                status = command("status", str(run))
            finally:
                supervisor.kill()
        status = f"live {status}; finished {finished}; crashed {command('status', str(run))}"
    parts = ", ".join(f"{name} {share:.2f}%" for name, share in shares.items())
    return f"{sum(shares.values()):.2f}% of a core between refreshes ({parts})\n    {started}; `status`: {status}"


def _checkpoint(run: Path) -> None:
    """The one that its supervisor would have left."""
    with Writer(run) as store:
        store.db.execute("DELETE FROM checkpoint")
        stats = LiveStats.of(store, store.load_s())
        stats.unsaved = 0
        checkpoint.save(store, stats)


def _cpu_s(supervisor: psutil.Process) -> dict[str, float]:
    """`tools` are what the sidecar ran: py-spy, the simulator's npu-smi, and the shells around them."""
    children = {child.cmdline()[-1]: child.cpu_times() for child in supervisor.children()}
    load, sidecar = (children.get(f"soak.{name}", (0.0,) * 4) for name in ("load", "sidecar"))
    own = sum(supervisor.cpu_times()[:2])
    return {"supervisor": own, "load": sum(load[:4]), "sidecar": sum(sidecar[:2]), "tools": sum(sidecar[2:4])}


@contextlib.contextmanager
def _fleet(scratch: Path) -> Iterator[list[str]]:
    """Flags for a process and a growing log for each instance, 2.1 MB uploads, 100 KB answers, cards and a webhook."""
    make_corpus(scratch, 10, 2_100_000)
    (scratch / "soak.toml").write_text("known_answers = false")  # a sink reads nothing
    with contextlib.ExitStack() as stack:
        cards = stack.enter_context(launch(scratch / "sim", instances=INSTANCES)).npu_smi
        logs = [stack.enter_context((scratch / f"{n}.log").open("a")) for n in range(INSTANCES)]
        urls = [stack.enter_context(sink(1, 100_000, DOCUMENT_S, log))[0][0] for log in logs]
        hook, over = stack.enter_context(HTTPServer(("127.0.0.1", 0), _Webhook)), threading.Event()

        def chatter() -> None:
            while not over.wait(5):
                for log in logs:
                    print(_LOG_LINE, file=log, flush=True)

        for work in (hook.serve_forever, chatter):
            threading.Thread(target=work, daemon=True).start()
        stack.callback(hook.shutdown)
        stack.callback(over.set)
        os.environ["HOOK"] = f"http://127.0.0.1:{hook.server_port}/"
        sources = ["--log={index}.log", f"--device={cards}"]
        yield [*(f"--target={url}" for url in urls), *sources, "--no-warmup", "--webhook-env=HOOK"]


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


def _graft(history: Path, run: Path) -> None:
    """Copy the history's rows to the run's own targets, and to the time just before it."""
    with contextlib.closing(sqlite3.connect(run / DATABASE)) as db, db:
        db.execute("ATTACH ? AS past", [str(history / DATABASE)])
        (shift,) = db.execute("SELECT min(start) - 3600 - (SELECT max(end) FROM past.spans) FROM spans").fetchone()
        moved = {name: f"{name} + {shift}" for name in ("time", "start", "end")}
        moved["target"] = "(SELECT target FROM main.targets WHERE position = substr(old.target, -2) + 0)"
        for table in _PAST:
            names = [row[1] for row in db.execute(f"PRAGMA past.table_info({table})")]
            values = ", ".join(moved.get(name, name) for name in names)
            db.execute(f"DELETE FROM main.{table}")
            db.execute(f"INSERT INTO main.{table} ({', '.join(names)}) SELECT {values} FROM past.{table} AS old")
