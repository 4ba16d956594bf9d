"""Known causes, as data. A row adds a cure to a finding, or warns of a setting. No finding depends on one.

Each setting and default was read in the source of the versions that its row names. Only `job_retention` has been
reproduced and cured; the other values are where to begin.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from soak.i18n import Translatable, _
from soak.model import thresholds
from soak.model.findings import Cure, Finding
from soak.model.servers import Server

_ISSUE = "https://github.com/opendatalab/MinerU/issues/"
_V3, _V4 = ("3.4",), ("4.0.11", "4.0.12")
_BATCH_SOURCE = "mineru 3.4.0: utils/model_utils.py, get_vram; backend/pipeline/pipeline_analyze.py, batch_ratio"
_LARGEST_BATCH_GB = 32  # of card memory, from which 3.4.0's batches grow no more
_HOST_MEMORY = ("process_memory_mb", "host_memory_mb")
_FULL_DISK = ("disk_mb", "inodes", "disk_full")


@dataclass(frozen=True)
class Cause:
    name: str
    looks_like: Translatable
    cure: Translatable  # what to know before changing the setting
    sources: tuple[str, ...]
    versions: tuple[str, ...]  # whole, or their first parts. Empty: any server
    flag: str | None = None
    variable: str | None = None
    default: str | None = None
    value: str | Callable[[Server, float], str | None] | None = None  # to try
    # Whether a server is open to it. The second argument is the setting as a number, and NaN if it is none.
    exposed: Callable[[Server, float], bool] = lambda _server, _now: True
    warns: bool = False  # the settings alone show it
    symptoms: tuple[str, ...] = ()  # of a finding: a pattern, a resource that grows, or a kind of fault in the log
    function: str | None = None  # a finding that has another in `where` has another cause
    error: str | None = None  # in its answers or its log

    @property
    def setting(self) -> str:
        return self.flag or self.variable or ""

    def covers(self, server: Server) -> bool:
        return not self.versions or any(f"{server.version}.".startswith(f"{each}.") for each in self.versions)

    def current(self, server: Server) -> str | None:
        return server.settings.value(self.flag, self.variable, self.default) if server.settings else None

    def number(self, server: Server) -> float:
        """A setting that could not be read is taken to be the default."""
        text = self.current(server) or self.default or ""
        return float(text) if text.strip().isdecimal() else math.nan

    def offer(self, servers: Iterable[Server], *, confirmed: bool = False) -> Cure | None:
        """For those of the servers that are open to it. A row that is confirmed holds for any version."""
        hit = [each for each in servers if (confirmed or self.covers(each)) and self.exposed(each, self.number(each))]
        if not hit:
            return None
        value = self.value(hit[0], self.number(hit[0])) if callable(self.value) else self.value
        targets, current = tuple(each.target for each in hit), self.current(hit[0])
        return Cure(self.name, self.setting, self.flag, self.variable, value, current, targets, self.sources, confirmed)


def _unset(variable: str) -> Callable[[Server, float], bool]:
    return lambda server, _now: not (server.settings and server.settings.value(None, variable))


def _share_gb(server: Server) -> int | None:
    return max(int(server.card_mb // 1024 // server.sharing), 1) if server.card_mb else None


def _oversized(server: Server, gb: float) -> bool:
    return server.sharing > 1 and not gb > 0 and (_share_gb(server) or 0) < _LARGEST_BATCH_GB


def _halved(server: Server, gb: float) -> str:
    believed = gb if gb > 0 else (server.card_mb or math.inf) / 1024
    return str(max(round(min(believed, _LARGEST_BATCH_GB)) // 2, 1))


def _starved(server: Server, slots: float) -> bool:
    return server.sharing == 1 and server.sessions > slots and (server.card_use_pct or 0) < thresholds.WORKING_CARD_PCT


_JOB_RETENTION = Cause(
    "job_retention",
    _("MinerU keeps finished jobs, for a day by default, and goes through them all on every request, so it slows."),
    _("Clients must then fetch each result within that many seconds."),
    ("mineru 4.0.12: parser/api_server.py, JobStore.get and JobStore.collect_expired",),
    ("4.0.12",),
    flag="--retention-seconds",
    variable="MINERU_API_RETENTION_SECONDS",
    default="86400",
    value="30",
    exposed=lambda _server, seconds: seconds > 60,
    warns=True,
    symptoms=("more_work",),
    function="collect_expired",
)
_FILES_KEPT = replace(
    _JOB_RETENTION,
    name="files_kept",
    looks_like=_("MinerU keeps each task's files, for a day by default, and they fill the disk."),
    sources=("mineru 4.0.12: parser/api_server.py, FileStore.collect_expired",),
    value="600",
    exposed=lambda _server, seconds: seconds > 600,
    warns=False,
    symptoms=_FULL_DISK,
    function=None,
)
_OUTPUT_KEPT = replace(
    _FILES_KEPT,
    name="output_kept",
    sources=("mineru 3.4.0: cli/fast_api.py, get_task_retention_seconds",),
    versions=_V3,
    flag=None,
    variable="MINERU_API_TASK_RETENTION_SECONDS",
)
_CONCURRENCY = Cause(
    "concurrency_limit",
    _("The server works on fewer requests at once than the load offers, which can leave its card idle."),
    _("Each further request takes more card memory. `soak capacity` shows whether throughput rises."),
    ("mineru 4.0.12: parser/api_server.py, --concurrency",),
    _V4,
    flag="--concurrency",
    default="1",
    value=lambda server, slots: f"{min(server.sessions, 2 * slots):.0f}",
    exposed=_starved,
    warns=True,
)


def _never_collected(row: Cause, name: str, value: str) -> Cause:
    return replace(
        row,
        name=name,
        looks_like=_("With a retention of 0, MinerU never deletes a task or its files, so memory and disk use grow."),
        value=value,
        exposed=lambda _server, seconds: seconds == 0,
        warns=True,
        symptoms=(*_FULL_DISK, *_HOST_MEMORY),
    )


# Of several rows that fit a finding, the first is taken.
CAUSES: tuple[Cause, ...] = (
    _JOB_RETENTION,
    _never_collected(_FILES_KEPT, "jobs_never_collected", "30"),
    _never_collected(_OUTPUT_KEPT, "tasks_never_collected", "600"),
    _FILES_KEPT,
    _OUTPUT_KEPT,
    Cause(
        "shared_card_batches",
        _(
            "Each instance on a shared card sizes its batches from the whole card's memory, "
            "so together they can run out."
        ),
        _("The value is one instance's share of the card, in GB."),
        (_BATCH_SOURCE,),
        _V3,
        variable="MINERU_VIRTUAL_VRAM_SIZE",
        value=lambda server, _now: str(share) if (share := _share_gb(server)) else None,
        exposed=_oversized,
        warns=True,
        symptoms=("device_oom",),
    ),
    Cause(
        "large_batches",
        _("MinerU sizes its batches from the card's memory, and not from what is free, so the card can run out."),
        _("The value is the memory, in GB, that it then takes the card to have. Smaller batches may be slower."),
        (_BATCH_SOURCE,),
        _V3,
        variable="MINERU_VIRTUAL_VRAM_SIZE",
        value=_halved,
        exposed=lambda _server, gb: not 0 < gb < 6,  # below which a batch is as small as it gets
        symptoms=("device_oom",),
    ),
    Cause(
        "heap_not_trimmed",
        _("The C allocator keeps memory that a parse has freed, so the process grows though nothing leaks."),
        _("MinerU then returns free pages after each PDF. If memory still grows, it is a leak."),
        ("mineru 4.0.12: model/runtime/memory.py, trim_process_heap", f"{_ISSUE}5313"),
        _V4,
        variable="MINERU_MALLOC_TRIM",
        value="1",
        exposed=lambda server, now: now == 0 or _unset("MINERU_MALLOC_TRIM")(server, now),
        symptoms=_HOST_MEMORY,
    ),
    Cause(
        "malloc_arenas",
        _("The C allocator keeps memory that a parse has freed, so the process grows though nothing leaks."),
        _("glibc then keeps fewer heaps for its threads. If memory still grows, it is a leak."),
        ("glibc: mallopt(3), M_ARENA_MAX", f"{_ISSUE}5313"),
        (*_V3, *_V4),
        variable="MALLOC_ARENA_MAX",
        value="2",
        exposed=_unset("MALLOC_ARENA_MAX"),
        symptoms=_HOST_MEMORY,
    ),
    _CONCURRENCY,
    replace(
        _CONCURRENCY,
        name="request_limit",
        sources=("mineru 3.4.0: utils/config_reader.py, get_max_concurrent_requests",),
        versions=_V3,
        flag=None,
        variable="MINERU_API_MAX_CONCURRENT_REQUESTS",
        default="3",
    ),
    Cause(
        "cpu_device",
        _("The server is told to run its models on the CPU, though its host has cards."),
        _("With no value, MinerU looks for a card itself."),
        ("mineru 3.4.0: utils/config_reader.py, get_device", "mineru 4.0.12: model/runtime/device.py, get_device"),
        (*_V3, *_V4),
        variable="MINERU_DEVICE_MODE",
        exposed=lambda server, _now: (
            server.host_has_cards
            and bool(server.settings and server.settings.value(None, "MINERU_DEVICE_MODE") == "cpu")
        ),
        warns=True,
    ),
    Cause(
        "render_timeout",
        _("MinerU gives up on a PDF whose pages take too long to render, as large drawings do."),
        _("The value is in seconds; keep --timeout above it. It will not help if small PDFs time out too."),
        (
            "mineru 3.4.0: utils/os_env_config.py, get_load_images_timeout",
            "mineru 4.0.12: backend/analysis/pdf/images.py, get_load_images_timeout",
            "https://github.com/Tencent/WeKnora/issues/1805",
            f"{_ISSUE}5293",
        ),
        (*_V3, *_V4),
        variable="MINERU_PDF_RENDER_TIMEOUT",
        default="300",
        value=lambda _server, seconds: f"{3 * seconds:.0f}" if seconds > 0 else None,
        error="PDF image rendering timeout",
    ),
    Cause(
        "page_window",
        _("MinerU holds a window of rendered pages for each request, so long documents can exhaust the host's memory."),
        _("The value is in pages. A smaller window makes smaller batches."),
        (
            "mineru 3.4.0: utils/config_reader.py, MINERU_PROCESSING_WINDOW_SIZE",
            "mineru 4.0.12: backend/analysis/pdf/window.py, MINERU_PROCESSING_WINDOW_SIZE",
            f"{_ISSUE}5132",
            f"{_ISSUE}5324",
        ),
        (*_V3, *_V4),
        variable="MINERU_PROCESSING_WINDOW_SIZE",
        default="64",
        value="16",
        exposed=lambda _server, pages: pages > 16,
        symptoms=("host_oom",),
    ),
)


def named(name: str) -> Cause:
    return next(row for row in CAUSES if row.name == name)


def warnings(servers: Sequence[Server]) -> list[Cure]:
    """What the settings alone show. A setting that could not be read shows nothing."""
    found = (row.offer(each for each in servers if _readable(row, each)) for row in CAUSES if row.warns)
    return [cure for cure in found if cure]


def cure(finding: Finding, servers: Sequence[Server]) -> Cure | None:
    """`servers` are those that the finding is about."""
    evidence, where = finding.evidence, finding.where
    symptoms = {*evidence.patterns, evidence.cause, finding.growth and finding.growth.resource}
    said = " ".join([*(each.error or "" for each in evidence.told), evidence.excerpt.text if evidence.excerpt else ""])
    found = []
    for row in CAUSES:
        located = bool(where and row.function == where.function)
        confirmed = located or bool(row.error and row.error in said)
        if confirmed or (symptoms & set(row.symptoms) and not (where and row.function)):
            found.append(row.offer(servers, confirmed=confirmed))
    return max(filter(None, found), key=lambda each: each.confirmed, default=None)


def retention_s(server: Server, default: float | None) -> float | None:
    """For how long it keeps a task's files. Infinite if it never deletes them, and None if that is not known."""
    for row in (_FILES_KEPT, _OUTPUT_KEPT):
        given = server.settings and server.settings.value(row.flag, row.variable)
        if row.covers(server) and given and given.isdecimal():
            return float(given) or math.inf
    return default


def slow_with_use(servers: Sequence[Server]) -> bool:
    """Whether any is known to do more work for a request the more it has served."""
    return any(row.offer(servers) for row in CAUSES if "more_work" in row.symptoms)


def collects_in_cycles(server: Server) -> bool:
    """Whether its CPU a request climbs for minutes and then falls back, though its retention is short.

    4.0.12 goes through its file records for each job (FileStore.finalize_outputs), and drops the expired ones only
    every five minutes (RETENTION_SCAN_INTERVAL_SECONDS).
    """
    seconds = _JOB_RETENTION.number(server)
    return _JOB_RETENTION.covers(server) and seconds > 0 and not _JOB_RETENTION.exposed(server, seconds)


def _readable(row: Cause, server: Server) -> bool:
    settings = server.settings
    return bool(settings and (settings.environment is not None or not row.variable or row.flag in settings.flags))
