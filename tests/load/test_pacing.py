"""Open load, shapes, and the other APIs, end to end."""

import contextlib
import itertools
import sqlite3
import subprocess
import sys

import pytest

from soak.errors import Exit
from soak.load.backoff import Backoff
from soak.model.records import Request
from soak.run.lifecycle import judge_and_report
from soak.scenario.model import Scenario
from tests.support.cli import soak
from tests.support.runs import ended, load, rows, started, summary, until
from tests.support.sim import fleet, ledger, run_flags


def test_open_load_keeps_to_its_plan_and_counts_what_it_could_not_send(tmp_path):
    out = tmp_path / "run"
    with fleet(tmp_path, work="500ms", spread=0) as sim:
        soak("run", *run_flags(sim), "--rate", 20, "--workers", 2, "--duration", "3s", "--out", out)
    sent, [span] = load(out), rows(out, "SELECT * FROM spans")
    dropped = sum(row["dropped"] for row in rows(out, "SELECT * FROM loads"))
    assert dropped > 40
    told = summary(out)
    assert sum(told["dropped_arrivals"].values()) == dropped
    assert told["success_pct"]["by_requests"] < 50 or told["soak_limited"]
    assert len(sent) + dropped in (60, 61)
    for row in sent:
        arrival = (row["planned"] - span["start"]) * 20
        assert arrival == pytest.approx(round(arrival), abs=0.01)
        assert row["start"] >= row["planned"]


def test_a_run_whose_requests_soak_itself_lost_says_why_and_is_not_done(tmp_path):
    out = tmp_path / "run"
    with fleet(tmp_path) as sim, started("run", *run_flags(sim), "--workers", 1, "--out", out) as process:
        until(lambda: len(load(out)) > 10)
        soak("stop", out)
        assert ended(process)[0] == 0
    with contextlib.closing(sqlite3.connect(out / "run.db")) as db, db:
        db.execute("UPDATE requests SET outcome = 'unfinished', error = 'Too many open files' WHERE turn % 2")
    assert judge_and_report(Scenario(), out, succeeded=True) == Exit.INCONCLUSIVE
    assert "soak itself was the limit" in summary(out)["headline"]


def test_a_shape_sets_how_many_requests_are_open(tmp_path):
    out = tmp_path / "run"
    (tmp_path / "soak.toml").write_text("[shape]\nkind = 'steps'\nlevels = [25, 100]")
    with fleet(tmp_path, work="400ms", slots=20) as sim:
        soak("run", *run_flags(sim), "--workers", 8, "--duration", "6s", "--out", out, cwd=tmp_path)
    [span] = rows(out, "SELECT * FROM spans")

    def most_open(requests):
        changes = [(row["start"], 1) for row in requests]
        changes += [(row["start"] + row["duration_s"] - 0.02, -1) for row in requests]
        return max(itertools.accumulate(change for _, change in sorted(changes)))

    assert most_open(load(out, f"start < {span['start'] + 3}")) == 2
    assert most_open(load(out)) == 8


@pytest.mark.parametrize(("mineru", "api"), [("3.4", "tasks"), ("4.0", "tasks"), ("openai", "auto")])
def test_other_apis(tmp_path, mineru, api):
    out = tmp_path / "run"
    with fleet(tmp_path, mineru=mineru) as sim:
        result = soak("run", *run_flags(sim), "--api", api, "--workers", 2, "--duration", "1s", "--out", out)
    assert result.returncode == 0, result.stderr
    assert set(summary(out)["outcomes"]) == {"ok"}
    measured = "completion_tokens" if mineru == "openai" else "work_s"
    assert all(row[measured] is not None for row in load(out))


def test_unique_uploads_differ(tmp_path):
    with fleet(tmp_path) as sim:
        soak("run", *run_flags(sim), "--unique-uploads", "--duration", "1s", "--out", tmp_path / "run")
        hashes = [entry["sha256"] for entry in ledger(sim)]
    assert len(set(hashes)) == len(hashes) > 8


LOCUSTFILE = """
import gevent
from soak.load.user import MinerUUser

class Parser(MinerUUser):
    backend = "pipeline"

    def on_start(self):
        super().on_start()
        quit = self.environment.runner.quit
        self.environment.events.request.add_listener(lambda exception, **_: exception and gevent.spawn(quit))
"""


def test_a_plain_locustfile_can_import_the_user(tmp_path):
    (tmp_path / "locustfile.py").write_text(LOCUSTFILE)
    with fleet(tmp_path, {"effect": ["ok", "empty"]}) as sim:
        flags = ["--headless", "-u", "1", "-t", "120s", "-H", sim.targets[0], "--only-summary"]
        result = subprocess.run([sys.executable, "-m", "locust", *flags], cwd=tmp_path, capture_output=True, text=True)
        assert ledger(sim)
    assert "ParseFailed('bad_output')" in result.stdout + result.stderr
    assert result.returncode == 1


@pytest.mark.parametrize(
    ("passes", "failure", "pause_s"),
    [
        ([("a", "1.pdf", 0)], ("a", "new.pdf", "server_error"), 0),
        ([("a", "1.pdf", 0)], ("a", "new.docx", "rejected"), 0),
        ([("a", "1.pdf", 0)], ("a", "1.pdf", "server_error"), 1),
        ([("a", "1.pdf", 0)], ("a", "new.pdf", "overloaded"), 1),
        ([("a", "1.pdf", 5)], ("a", "new.pdf", "server_error"), 1),
        ([("b", "1.pdf", 0)], ("a", "new.pdf", "server_error"), 1),
        ([("a", "1.docx", 0)], ("a", "new.pdf", "server_error"), 1),
        ([], ("a", "new.pdf", "server_error"), 1),
    ],
)
def test_only_a_file_that_a_working_server_cannot_read_costs_no_pause(passes, failure, pause_s):
    backoff = Backoff()
    for target, document, ago_s in passes:
        passed = Request(id="", start=90 - ago_s, duration_s=10, target=target, document=document, outcome="ok")
        assert backoff.after(passed) == 0
    target, document, outcome = failure
    failed = Request(id="", start=100, duration_s=0.1, target=target, document=document, outcome=outcome)
    assert backoff.after(failed) == pause_s
