"""Durations as people write them, and other people's text made safe to show or keep."""

import contextlib
import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO
from urllib.parse import urlsplit

from soak import secrecy
from soak.i18n import _, joined, rewritten, translate

_SECONDS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "hr": 3600.0, "d": 86400.0}
_SECONDS |= {"second": 1.0, "minute": 60.0, "hour": 3600.0, "day": 86400.0}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*")
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `10m`, `1h30m` or `48 hours`. A number with no unit is ambiguous, and refused."""
    parts = _PART.findall(text.lower())
    units = [_SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s")) for __, unit in parts]
    if not parts or None in units or _PART.sub("", text.lower()):
        raise ValueError(_("{text!r} is not a duration; write a number and a unit, like 90s, 10m or 48h", text=text))
    return sum(float(number) * (unit or 0) for (number, __), unit in zip(parts, units, strict=True))


def format_duration(seconds: float) -> str:
    """The two largest units: `6 h 12 min`, `3 min 5 s`, `0.4 s`."""
    if not math.isfinite(seconds):
        return _("unknown")
    if seconds < 10:
        return _("{seconds} s", seconds=f"{seconds:.2g}")
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    in_hours, in_minutes = _("{hours} h", hours=hours), _("{minutes} min", minutes=minutes)
    parts = [(hours, in_hours), (minutes, in_minutes), (rest * (not hours), _("{seconds} s", seconds=rest))]
    return joined(text for count, text in parts if count)


def printable(text: str) -> str:
    """Drop what a terminal would obey or XML cannot hold. Line feeds and tabs stay."""
    return rewritten(text, lambda text: _CONTROL.sub("", _ESCAPE.sub("", text)))


def last_line(output: str) -> str:
    """Where a program that failed says why."""
    return "".join(output.strip().splitlines()[-1:])


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Blank what `soak.secrecy` finds, and in this text alone the given `secrets`."""
    return rewritten(text, functools.partial(_redact, secrets=list(secrets)))


def _redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, secrecy.BLANK)
    bounds = [0, *itertools.chain(*secrecy.find(text)), len(text)]
    return secrecy.BLANK.join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


def map_texts(value: Any, change: Callable[[str, str], object], key: str = "") -> Any:
    """A copy of JSON data in which each text is `change(key, text)`."""
    if isinstance(value, dict):
        return {name: map_texts(item, change, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change, key) for item in value]
    return change(key, value) if isinstance(value, str) else value


def table(rows: list[list[str]], *, right: bool = False) -> str:
    """Under headings in the user's language."""
    return "\n".join(aligned([list(map(translate, rows[0])), *rows[1:]], right=right))


def aligned(rows: Sequence[Sequence[str]], *, right: bool = False) -> Iterator[str]:
    """Columns as wide as a terminal shows them, where a Chinese character takes two cells."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(functools.partial(padded, right=right), row, widths)).rstrip() for row in rows)


def padded(text: str, width: int, *, right: bool = False) -> str:
    from rich.cells import cell_len

    gap = " " * (width - cell_len(text))
    return gap + text if right else text + gap


def say(text: str, stream: TextIO | None = None) -> None:
    """Print soak's own words, in the user's language."""
    print(printable(translate(text)), file=stream, flush=True)


def emit(text: str, stream: TextIO | None = None, *, as_is: bool = False) -> None:
    """Print for someone who may have hung up, in their language unless it is `as_is`."""
    data = f"{redact(printable(text if as_is else translate(text)))}\n".encode(sys.stdout.encoding, "replace")
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write((stream or sys.stdout).fileno(), data) :]


def host_and_port(url: str) -> tuple[str, int]:
    """Of a URL, with or without its scheme. Raises ValueError."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def parse_cores(listed: str) -> set[int]:
    ranges = (part.split("-") for part in listed.split(","))
    return {core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)}
