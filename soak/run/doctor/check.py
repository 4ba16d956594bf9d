"""One line of what `soak doctor` says."""

from dataclasses import dataclass
from typing import Literal

from soak.errors import Exit


@dataclass(frozen=True)
class Check:
    level: Literal["ok", "warn", "skip", "FAIL"]  # `skip`: something was not checked
    subject: str
    text: str
    exit_code: Exit = Exit.DONE
