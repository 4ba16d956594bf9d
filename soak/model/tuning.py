"""What `soak tune` stores of each trial, and what a server's command line and the known causes give it to vary."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from soak.model import known_causes
from soak.model.findings import Cure
from soak.model.servers import Server
from soak.model.settings import Settings

TODAY = 0  # its place in the grid
TRIALS = "trials"  # the folder of a search's runs
UPLOADS = "soak-uploads-{port}"  # the folder that soak gives a server that needs one, and deletes when that has ended

Failure = Literal[
    "start",  # it exited before it was ready
    "silent",  # it was not ready in time
    "warmup",
    "died",  # under load
    "stalled",  # it passed too little in the time that it had
]

# The causes that bear on speed, the weightiest first, and the values to try beside today's.
_FOR_SPEED = {"job_retention": ("30",), "concurrency_limit": ("1", "2", "4"), "request_limit": ("1", "3", "6")}
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s;&|<>'"])*"""
_PROGRAM = re.compile(r"(?<![\w.-])mineru-api(?=\s)(?!.*\smineru-api\s)")
_CONTAINER = re.compile(r"\b(?:docker|podman|nerdctl)\s+(?:run|exec)(?=\s)")


@dataclass(frozen=True)
class Entry:
    """One start of a search's servers. Their load is a run of its own, in the folder `name`."""

    name: str
    settings: list[int]  # places in the grid: one, or today's and its challenger's
    confirms: int | None = None  # the challenger, if this is part of a confirmation
    start_s: float = 0.0  # until the load could begin
    load_s: float = 0.0
    end_s: float = 0.0  # the rest
    pace_s: float = 0.0  # of a request under the lightest load
    failure: Failure | None = None
    blamed: int | None = None  # for the failure; none where two settings may only have lacked room side by side
    words: str = ""  # the server's own
    serve: str = ""  # the last setting's command, for `--serve`
    commands: list[str] = field(default_factory=list)  # and for a shell, one for each instance


def label(place: int, values: Mapping[str, str], instances: int, counts: Sequence[int]) -> str:
    """`counts` are the numbers of instances that the search tries."""
    shown = {**values, **({"instances": str(instances)} if counts[1:] else {})}
    return " ".join([f"#{place + 1}", *(f"{name}={shlex.quote(value)}" for name, value in shown.items())])


@dataclass(frozen=True)
class Variable:
    flag: str | None
    variable: str | None
    values: tuple[str, ...]  # today's first

    @property
    def name(self) -> str:
        words = self.flag or self.variable or ""
        return words.lstrip("-").lower().replace("-", "_").removeprefix("mineru_").removeprefix("api_")

    def put_in(self, command: str) -> str:
        """The command with a placeholder for it, in place of any value that it had."""
        held = f"{{{self.name}}}"
        for lead in filter(None, [self.flag and rf"{self.flag}(?:=|\s+)", self.variable and f"{self.variable}="]):
            changed, count = re.subn(rf"(?<![\w-])({lead}){_VALUE}", rf"\g<1>{held}", command)
            if count:
                return changed
        if self.flag and _PROGRAM.search(command):
            return _PROGRAM.sub(rf"\g<0> {self.flag} {held}", command, count=1)
        if not self.variable:
            return f"{command} {self.flag} {held}"
        if _CONTAINER.search(command):
            return _CONTAINER.sub(rf"\g<0> -e {self.variable}={held}", command, count=1)
        assigned = f"{self.variable}={held}"
        return f"export {assigned}; {command}" if re.search(r"[;|(]|&&", command) else f"{assigned} {command}"


def proposals(server: Server) -> Iterator[Variable]:
    """The settings that matter for its version."""
    for name, values in _FOR_SPEED.items():
        if (row := known_causes.named(name)).covers(server):
            today = row.current(server) or row.default or ""
            if len(values := tuple(dict.fromkeys([today, *values]))) > 1:
                yield Variable(row.flag, row.variable, values)


def with_own_uploads(command: str) -> str:
    """MinerU 4 locks its upload folder, which is by default the current one, so each instance needs its own."""
    if "--upload-dir" not in command:
        return _PROGRAM.sub(rf"\g<0> --upload-dir {UPLOADS}", command, count=1)
    return re.sub(rf"--upload-dir[= ]{_VALUE}", lambda flag: flag[0] + "-{port}" * ("{port}" not in flag[0]), command)


def template(settings: Settings, port: int | None) -> str | None:
    """A recorded command line as the command of `--serve`. None if it does not show how the port is chosen."""
    variables = {name: value for name, value in (settings.environment or {}).items() if "PATH" not in name}
    line = " ".join(
        [*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(settings.command)]
    )
    line, count = re.subn(r"(?<=\s)(--(?:server-)?port[= ])\d+", r"\1{port}", line)
    line, more = re.subn(rf"(?<![\w.]){port}(?!\w)", "{port}", line)
    line = with_own_uploads(line) if "--upload-dir" in line else line
    if count or (more and not _PROGRAM.search(f"{line} ")):
        return line
    return _PROGRAM.sub(r"\g<0> --port {port}", f"{line} ", count=1).rstrip() if _PROGRAM.search(f"{line} ") else None


def variable_of(cure: Cure) -> Variable | None:
    """What to vary to prove it. An empty value stands for a variable that is not set."""
    today = cure.current or known_causes.named(cure.cause).default or ""
    if cure.value is None or cure.value == today or "," in today:
        return None
    return Variable(cure.flag, cure.variable, (today, cure.value))
