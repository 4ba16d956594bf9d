"""What keeps a long run cheap."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from soak.run import periodic
from tests.support.forkserver import PYTHON
from tests.support.runs import load_seconds, summary
from tests.support.sim import fleet

_WITHOUT_PANDAS = """
import sys
sys.modules.update(pandas=None, matplotlib=None)  # so that importing either raises
from soak.cli.main import main
main()
"""


@pytest.mark.parametrize("command", ["compare", "capacity"])
def test_the_supervisor_never_imports_pandas(tmp_path, command):
    script = (
        f"import sys; sys.executable = {sys.executable!r}\n{_WITHOUT_PANDAS}"  # its children come from the fork server
    )
    with fleet(tmp_path, {"effect": "slow", "factor": 10, "instances": [1]}, instances=2) as sim:
        one, other = sim.targets
        flags = {
            "compare": [f"--baseline={one}", f"--candidate={other}", "--duration=200s"],
            "capacity": [f"--target={one}", "--steps=1", "--step=1s", "--rounds=1"],
        }
        argv = [PYTHON, "-c", script, command, *flags[command], "--device=none", f"--out={tmp_path / 'run'}"]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=240, check=False)
    assert (summary(tmp_path / "run")["state"], "Traceback" in result.stderr) == ("done", False), result.stderr
    assert load_seconds(tmp_path / "run") < 199  # a comparison was judged while it went on


@pytest.mark.parametrize("stored_mb", [0, 300])
def test_refreshes_take_a_fixed_share_however_dear_they_get(tmp_path, monkeypatch, stored_mb):
    with (tmp_path / "run.db").open("wb") as store:
        store.truncate(stored_mb * 10**6)
    world = SimpleNamespace(now=0.0, cpu_s=0.0, refreshed=[])

    def poll():
        world.cpu_s += 3 + stored_mb / 10 + world.now / 3600
        return 0

    monkeypatch.setattr(periodic, "children_cpu_s", lambda: world.cpu_s)
    monkeypatch.setattr(periodic.commands, "start", lambda *_: SimpleNamespace(poll=poll))
    monkeypatch.setattr(periodic.commands, "kill", lambda _: None)
    clock = SimpleNamespace(now=lambda: world.now)
    run = SimpleNamespace(clock=clock, store=SimpleNamespace(folder=tmp_path), driving=True)
    job = periodic.PeriodicJob(run, [], 600, lambda _: world.refreshed.append(world.now))
    for world.now in range(0, 48 * 3600, 10):
        job.observe([])
        assert world.cpu_s <= 0.006 * world.now
    assert 0.002 < world.cpu_s / world.now < 0.003
    assert world.refreshed[0] == pytest.approx(12000 if stored_mb else 600, abs=20)
