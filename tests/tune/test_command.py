"""`soak tune` as a user runs it, and the commands that lead to it."""

import json
import re
import shlex
import signal
import socket
from pathlib import Path

import pandas as pd
import psutil
import pytest
from PIL import Image

from soak.errors import UsageError
from soak.history import History
from soak.model import known_causes, tuning
from soak.model.servers import Server
from soak.model.settings import Settings
from soak.report.language import Words
from soak.report.tune import offer
from soak.run.tune.budget import Budget
from tests.support.cli import soak
from tests.support.forkserver import PYTHON
from tests.support.runs import ended, rows, started, until

STAND_IN = Path(__file__).parents[2] / "benchmarks/stand_in/tunable.py"
SERVER = f"{shlex.join([PYTHON, '-IS', str(STAND_IN)])} --port {{port}} --work 0.1"


@pytest.mark.e2e
@pytest.mark.timeout(900)
def test_a_search_is_interrupted_resumed_listed_and_reported(tmp_path):
    out, corpus = tmp_path / "results/search", tmp_path / "corpus"
    corpus.mkdir()
    for number in range(4):
        Image.new("L", (8, 8), number).save(corpus / f"{number}.png")
    flags = ["--serve", f"{SERVER} --unused {tmp_path} {{how}}", "--vary", "how=--slots=1,--mode=broken,--slots=3"]
    with started("tune", *flags, "--corpus", corpus, "--device", "none", "--duration", "60s", "--out", out) as process:
        until(lambda: rows(out / "trials/03", "SELECT 1 FROM targets") or process.poll() is not None, timeout=200)
        process.send_signal(signal.SIGINT)
        code, said = ended(process)
    # On a crowded host the minute is too short, and the search says so before it can be interrupted.
    assert (code == 130 and "soak resume" in said) or "do not fit" in said or "The time ran out" in said, said
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(tmp_path) in (each.info["cmdline"] or ())]
    for port in re.findall(r"--port (2\d{4})", said):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(port)))

    for more in ("10s", "2m", "4m"):
        if (done := soak("resume", out, "--extend", more, timeout=600)).returncode == 0:
            break
    result = json.loads((out / "summary.json").read_bytes())["tune"]
    assert (done.returncode, result["verdict"]) == (0, "better"), done.stdout + done.stderr
    assert result["best"]["settings"] == {"how": "--slots=3"}
    assert [len(each["runs"]) for each in result["settings"] if each["rejected"]] == [1]
    assert done.stdout.rstrip().endswith(f"--port 8000 --work 0.1 --unused {tmp_path} --slots=3")
    assert "It did not start. “RuntimeError: NPU out of memory." in done.stdout

    (listed,) = json.loads(soak("list", out.parent, "--json").stdout)
    assert (listed["run"], listed["tune"]["verdict"]) == ("search", "better")
    assert "有更优配置" in soak("report", out, "--lang", "zh").stdout
    assert "未能启动" in (out / "report.html").read_text()
    assert "is a search" in soak("gate", out).stderr


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--vary", "n=1,2"], "name the server's command"),
        (["--serve", "s {port}", "--vary", "n=1,2"], "lacks {n}"),
        (["--serve", "s {port} {m}", "--vary", "n=1,2"], "holds {m}"),
        (["--serve", "s {port} {n}", "--vary", "n"], "is not NAME=A,B"),
        (["--serve", "s {port} {n}", "--vary", "n=1,1"], "only one setting"),
        (["--serve", "s {port}", "--vary", "port=1,2"], "fills {port} itself"),
        (["--serve", "s {port}", "--instances", "1,0"], "instances"),
        (["--serve", "s {port}", "--max-memory", "lots"], "max_memory"),
        (["--serve", "s {port}", "--rate", "2"], "Leave out --rate"),
        (["--serve", "s {port} {n}", "--vary", "n=1,2,3,4", "--startup", "30m", "--duration", "3h"], "3 settings at"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, flags, error):
    done = soak("tune", *flags, cwd=tmp_path)
    assert (done.returncode, error in done.stderr, list(tmp_path.iterdir())) == (2, True, []), done.stderr


def test_a_refusal_names_a_duration_that_fits():
    budget = Budget(12, start_s=1800, pace_s=20)
    with pytest.raises(UsageError, match=r"--duration \d+m") as refusal:
        budget.check(3500, 12, 3600)
    needed_s = 60 * int(str(refusal.value).partition("--duration ")[2].partition("m")[0])
    assert budget.least_s(12) < 0.97 * needed_s < 1.3 * budget.least_s(12)


@pytest.mark.parametrize(
    ("cause", "command", "varied"),
    [
        (
            "job_retention",
            "mineru-api --port {port} | tee x",
            "mineru-api --retention-seconds {v} --port {port} | tee x",
        ),
        ("job_retention", "mineru-api --retention-seconds=60 -x", "mineru-api --retention-seconds={v} -x"),
        ("job_retention", "./start.sh {port}", "MINERU_API_RETENTION_SECONDS={v} ./start.sh {port}"),
        ("malloc_arenas", "MALLOC_ARENA_MAX='8' server", "MALLOC_ARENA_MAX={v} server"),
        ("malloc_arenas", "cd /srv && server", "export MALLOC_ARENA_MAX={v}; cd /srv && server"),
        ("malloc_arenas", "docker run --rm image server", "docker run -e MALLOC_ARENA_MAX={v} --rm image server"),
        ("concurrency_limit", "python -m server {port}", "python -m server {port} --concurrency {v}"),
    ],
)
def test_a_setting_is_put_where_it_reaches_the_server(cause, command, varied):
    row = known_causes.named(cause)
    variable = tuning.Variable(row.flag, row.variable, ())
    assert variable.put_in(command) == varied.replace("{v}", f"{{{variable.name}}}")


def test_proposals_follow_the_version_and_begin_with_todays_value():
    def proposed(version, *command):
        return {each.name: each.values for each in tuning.proposals(Server("a", version, Settings(command, {})))}

    assert proposed("4.0.12", "--concurrency", "2") == {
        "retention_seconds": ("86400", "30"),
        "concurrency": ("2", "1", "4"),
    }
    assert proposed("3.4.0") == {"max_concurrent_requests": ("3", "1", "6")}
    assert proposed(None) == {}


@pytest.mark.parametrize(
    ("command", "template"),
    [
        ("mineru-api --port=8003 --upload-dir up/8003", "mineru-api --port={port} --upload-dir up/{port}"),
        ("mineru-api", "mineru-api --port {port}"),
        ("gunicorn -b :8003 --timeout 18003 app", "gunicorn -b :{port} --timeout 18003 app"),
        ("python app.py", None),
    ],
)
def test_a_recorded_command_line_loses_its_port(command, template):
    assert tuning.template(Settings.read(command, None), 8003) == template


def test_instances_that_lock_one_upload_folder_get_one_each():
    own = tuning.with_own_uploads("mineru-api --port {port}")
    assert own == tuning.with_own_uploads(own) == "mineru-api --upload-dir soak-uploads-{port} --port {port}"


def test_a_cure_comes_with_the_search_that_would_prove_it():
    target, command = "http://127.0.0.1:8003", "/v/bin/python /v/bin/mineru-api --port 8003 --upload-dir '/a b'"
    history = History.of(
        {"scenario": {"corpus": "/my docs", "options": {"tier": ["flash"]}}},
        targets=pd.DataFrame({"target": [target], "position": 0}),
        launches=pd.DataFrame({"target": [target], "command": command, "environment": "OMP_NUM_THREADS=2"}),
    )
    cure = known_causes.named("job_retention").offer([Server(target, "4.0.12", history.settings[target])])
    assert shlex.split(offer.proof(history, cure, Words()).split("`")[1]) == [
        *("soak", "tune", "--serve"),
        "OMP_NUM_THREADS=2 /v/bin/python /v/bin/mineru-api --retention-seconds {retention_seconds} --port {port} "
        "--upload-dir '/a b'-{port}",
        *("--vary", "retention_seconds=86400,30", "--corpus", "/my docs", "--option", "tier=flash"),
        *("--duration", "30m"),
    ]
