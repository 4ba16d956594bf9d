"""Analysis of a live run, done now and then by a process of low priority so that the load is not disturbed.

An analysis costs more as the run grows. The wait before the next grows in proportion, so their share of a core stays
the same, and their total cost is linear in the run's length.
"""

import contextlib
import subprocess
from collections.abc import Callable, Sequence

from soak import commands
from soak.commands import children_cpu_s, own_module
from soak.errors import Exit
from soak.i18n import _
from soak.model.records import Record
from soak.run.supervisor import Supervisor
from soak.store.database import DATABASE

_MAX_S = 1800.0
_CPU_S_A_PERIOD = 1.5  # a job waits one period for each so many seconds that it took: at ten minutes, 0.25% of a core
_CPU_S_A_BYTE = 1e-7  # of the store: a guess at the first analysis of a resumed run
# Where the kernel groups processes by session, `nice` alone ranks one only among its own session's.
_LOW_PRIORITY = 'echo 10 >/proc/self/autogroup; exec nice -n 10 "$@"'


class PeriodicJob:
    def __init__(
        self, run: Supervisor, arguments: list[str], every_s: float, done: Callable[[int], None] = lambda _unused: None
    ) -> None:
        self._run = run
        self._argv = [*commands.shell(_LOW_PRIORITY), "soak", *own_module("soak"), *arguments]
        self._every_s = every_s
        self._done = done
        self._process: subprocess.Popen[bytes] | None = None
        self._due = 0.0
        self._wait(_CPU_S_A_BYTE * (run.store.folder / DATABASE).stat().st_size)

    def observe(self, records: Sequence[Record]) -> None:
        now = self._run.clock.now()
        if self._process is None:
            if now >= self._due and self._run.driving:
                self._wait(0)
                with contextlib.suppress(OSError):  # the host may be out of memory, which is what a soak looks for
                    self._process, self._due = commands.start(self._argv, subprocess.DEVNULL), now + _MAX_S
            return
        before = children_cpu_s()
        if (status := self._process.poll()) is not None:
            self.close()
            self._wait(children_cpu_s() - before)
            self._done(status)
        elif now >= self._due:
            self.close()
            self._wait(0)

    def _wait(self, cpu_s: float) -> None:
        self._due = self._run.clock.now() + self._every_s * max(cpu_s / _CPU_S_A_PERIOD, 1)

    def close(self) -> None:
        if self._process:
            commands.kill(self._process)
            self._process = None


def periodic_jobs(run: Supervisor, report: list[str]) -> list[PeriodicJob]:
    """Refresh the report with these arguments, and end the run once its gate is sure to fail."""
    scenario = run.scenario
    jobs = [
        PeriodicJob(run, report, scenario.watch.report_every, lambda _unused: run.stats.read_findings(run.store.folder))
    ]

    def judged(status: int) -> None:
        if status == Exit.FAILED:
            run.stopping.ask("stopped", _("the gate was sure to fail"))
            run.note("ended_early", _("the gate is sure to fail, so the run ends early"))

    if scenario.gate and scenario.gate.fail_fast:
        every_s = min(max(scenario.duration / 50, 2), 600)
        jobs.append(PeriodicJob(run, ["gate", str(run.store.folder), "--if-certain"], every_s, judged))
    return jobs
