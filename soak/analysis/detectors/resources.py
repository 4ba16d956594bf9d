"""Memory, disk and descriptors that grow without a plateau, or jump with no restart."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

from soak.analysis import causes, evidence, growth
from soak.analysis.detectors import Case
from soak.analysis.estimates import by_length
from soak.analysis.measures import Floats
from soak.history import History, by_target
from soak.model import known_causes
from soak.model import thresholds as limits
from soak.model.findings import Device, Estimate, Evidence, Finding, Growth, NextStep, Remark, Resource

_STEPS: dict[Resource, NextStep] = {"descriptors": "raise_fd_limit", "disk_mb": "free_disk", "inodes": "free_disk"}
_SHARED = ("host_memory_mb", "disk_mb", "inodes")  # any other program can move these, over minutes or in a jump


@dataclass(frozen=True)
class Gauge:
    resource: Resource
    samples: pd.DataFrame  # time, used, load, and the mean age of the instances that use it
    limit: float  # NaN if unknown
    restarts: Floats
    targets: tuple[str, ...] = ()
    device: Device | None = None
    host: str | None = None
    path: str | None = None

    @cached_property
    def least(self) -> float:
        share = by_length(self.samples["time"].max(), limits.LEAK_SHARE)
        return float(np.clip(share * self.samples["used"].median(), *limits.LEAK_AMOUNTS[self.resource]))

    @cached_property
    def trend(self) -> growth.Trend | None:
        # What has filled its limit is flat only because it can grow no more.
        full = self.samples["used"].to_numpy() >= self.limit * (0.9999 if self.path else limits.FULL_SHARE)
        stop = int(np.argmax(full))
        if full[stop:].mean() > 0.5 and self.samples["time"].iloc[stop] > min(limits.SETTLED_S, self.end_s / 6):
            before = growth.judge(self.samples[:stop], self.restarts, self.least)
            if before and before.leaks:
                return before
        return growth.judge(self.samples, self.restarts, self.least)

    @property
    def end_s(self) -> float:
        return float(self.samples["time"].iloc[-1])

    def level(self, since: float = 0.99, until: float = 1, quantile: float = 0.5) -> float:
        count = len(self.samples)
        return float(self.samples["used"][int(since * count) : int(until * count) + 1].quantile(quantile))

    @property
    def ends_rising(self) -> bool:
        """It ends far above every peak before its last tenth, too late to show whether it will go on."""
        return self.level() - self.level(0, 0.9, quantile=1) > 3 * self.least

    def left_s(self, per_hour: float) -> float:
        """Until its peaks reach the limit."""
        room = max(self.limit - max(self.level(), self.level(0.8, quantile=0.95)), 0)
        return 3600 * room / per_hour if per_hour > 0 and self.limit > 0 else math.inf

    def lasts_s(self, per_hour: float) -> float | None:
        """The age at which an instance meets the limit. With none known, that at which it was restarted."""
        ages = self.samples["age"]
        if per_hour > 0 and self.limit > 0:
            due = ages + 3600 * (self.limit - self.samples["used"]).clip(lower=0) / per_hour
            return float(due.quantile(0.01))  # not the least: memory may go a sample later than its restart's record
        return float(ages.max()) if ages.iloc[-1] < ages.max() else None


def detect(case: Case) -> Iterator[Finding | Remark]:
    history = case.history
    watched, settled = False, history.length_s >= limits.SETTLED_S
    found: dict[Resource, list[tuple[Gauge, growth.Trend]]] = {}
    flat, rising, retention_s = [], [], cache(partial(_retention_s, history))
    for gauge in gauges(history):
        watched = True
        if not ((settled or gauge.resource not in _SHARED) and (trend := gauge.trend)):
            continue
        if _matters(history, gauge, trend, retention_s() if gauge.path else 0):
            found.setdefault(gauge.resource, []).append((gauge, trend))
        elif settled and gauge.resource not in _SHARED and gauge.ends_rising:
            rising.append(gauge.resource)
        elif settled and gauge.level() - gauge.level(0, 0.01) > max(
            3 * gauge.least, 2.5 * trend.rate * history.length_s / 3600
        ):
            flat.append(gauge.resource)
    if watched and not settled:
        yield Remark("too_short", {"length_s": history.length_s, "needed_s": limits.SETTLED_S})
    if rising:
        yield Remark("late_growth", names=tuple(dict.fromkeys(rising)))
    if flat:
        yield Remark("growth_levelled", {"count": len(flat)}, names=tuple(dict.fromkeys(flat)))
    yield from _causes({resource: _finding(history, each) for resource, each in found.items()})


def _retention_s(history: History) -> float:
    """The longest for which any instance keeps a task's files."""
    pairs = zip(causes.servers(history), history.capabilities, strict=False)  # the parts come last
    return max((known_causes.retention_s(server, can.retention_s) or 0 for server, can in pairs), default=0)


def _matters(history: History, gauge: Gauge, trend: growth.Trend, retention_s: float) -> bool:
    if not trend.leaks:
        return bool(trend.jump) and gauge.resource not in _SHARED
    if gauge.path:
        horizon_s = limits.DISK_RUNS * history.length_s
        # A disk levels off once its server begins to delete old tasks, unless it is seen to grow on.
        if history.length_s < retention_s / limits.FULL_BY < math.inf:
            horizon_s = min(horizon_s, max(retention_s - history.length_s, 0))
        return gauge.left_s(trend.rate) <= horizon_s
    # A process that died young may never have had the time to fill its caches.
    young = gauge.end_s < 0.75 * history.length_s and gauge.level() < 2 * gauge.level(0, quantile=0.05)
    return not young or gauge.level() > 0.9 * gauge.limit


def may_level_off(gauge: Gauge, length_s: float) -> bool:
    """Memory may be a cache. But growth that would reach its limit in as long again does harm, whatever it is."""
    if gauge.resource in _STEPS or not gauge.trend:
        return False
    return gauge.trend.may_level_off and gauge.left_s(gauge.trend.rate) > length_s


def _finding(history: History, found: list[tuple[Gauge, growth.Trend]]) -> Finding:
    gauge, worst = min(found, key=lambda pair: (not pair[1].leaks, pair[0].left_s(pair[1].rate), -pair[1].rate))
    rate, limit = worst.per_hour(), gauge.limit if gauge.limit > 0 else None
    left = Estimate(*map(gauge.left_s, (rate.value, rate.high, rate.low))) if limit and worst.leaks else None
    ages = (each.lasts_s(trend.per_hour().high) for each, trend in found if trend.leaks)
    lasts_s = min((age for age in ages if age is not None), default=None)
    targets = {target for each, _ in found for target in each.targets}
    parts = history.parts[history.parts["part"].isin(targets)]
    targets |= set(parts["target"])
    unproved = all(may_level_off(each, history.length_s) for each, _ in found)
    step = "run_longer" if unproved else _STEPS.get(gauge.resource, "schedule_restarts")
    return Finding(
        "resource_growth" if gauge.resource in _STEPS else "memory_leak",
        onset_s=float(min(trend.onset for _, trend in found)),
        measure="jump" if worst.jump else "growth_per_hour",
        size=worst.jump or rate,
        samples=len(gauge.samples),
        next_step="read_logs" if worst.jump else step,
        targets=tuple(target for target in history.targets["target"] if target in targets),
        parts=tuple(parts["part"].unique()),
        devices=tuple(sorted({each.device for each, _ in found if each.device})),
        evidence=Evidence(patterns=("may_level_off",) * unproved),
        growth=Growth(
            gauge.resource,
            rate,
            gauge.level(),
            limit,
            left,
            gauge.host,
            gauge.path,
            lasts_s,
            gauge.targets,
            gauge.device,
        ),
    )


def _causes(found: dict[Resource, Finding]) -> list[Finding]:
    """One leak shows in a process and again in its card or host. The one says where, the other how long is left."""
    pairs: list[tuple[Resource, Resource]] = [
        ("process_card_memory_mb", "card_memory_mb"),
        ("process_card_memory_mb", "card_memory_pct"),
    ]
    for part, whole in pairs:
        if part in found and whole in found:
            found[whole] = replace(found[whole], targets=found[part].targets, parts=found.pop(part).parts)
    if "process_memory_mb" in found and "host_memory_mb" in found:
        process, host = found["process_memory_mb"], found.pop("host_memory_mb")
        if process.growth and host.growth and process.growth.left_s is None:
            found["process_memory_mb"] = replace(
                host, targets=process.targets, parts=process.parts, onset_s=process.onset_s
            )
    return list(found.values())


def _restarts(history: History) -> pd.DataFrame:
    """When each instance went or came. An imported run may show that only by its refused connections."""
    events, changed = history.events, []
    for _, rows in by_target(history.processes, "target", "time", "pid", "restarts", "rss_mb"):
        state = rows[["pid", "restarts"]].fillna(-1).assign(gone=1 * rows["rss_mb"].isna())
        changed.append(rows[state.diff().fillna(0).any(axis=1)])
    for _, rows in by_target(history.requests, "target", "start", "phase", "outcome"):
        load = rows[rows["phase"] == "load"].rename(columns={"start": "time"})
        down = (load["outcome"] == "connection_error").rolling(3, center=True).min().fillna(0)
        changed.append(load[down.diff().abs() > 0])
    changed += [
        events[events["kind"].isin(("process_crash", "host_oom"))],
        history.restarts.assign(time=history.restarts["start"]),
    ]
    found = pd.concat(frame[["target", "time"]].astype({"target": str}) for frame in changed)
    return found.sort_values("time")


def gauges(history: History) -> Iterator[Gauge]:
    """Every series that has samples during the load. The drain after it lets memory go."""
    return (each for each in _gauges(history) if len(each.samples))


def _gauges(history: History) -> Iterator[Gauge]:
    restarts, requests = _restarts(history), history.requests
    answered = ((requests["phase"] == "load") & requests["end"].notna()).to_numpy()
    starts, ends = (requests[name].to_numpy()[answered] for name in ("start", "end"))
    ends.sort()

    def gauge(
        resource: Resource, rows: pd.DataFrame, used: "pd.Series[float]", limit: float, users: Collection[object]
    ) -> Gauge:
        kept = (rows["time"].between(0, history.length_s) & used.notna()).to_numpy()
        times = rows["time"].to_numpy()[kept]
        in_flight = (np.searchsorted(starts, times) - np.searchsorted(ends, times)).astype(np.int32)
        theirs = restarts[restarts["target"].isin(users)]
        lives = (np.append(0, each) for _, each in theirs["time"].clip(lower=0).groupby(theirs["target"]))
        born = sum(life[np.searchsorted(life, times, "right") - 1] for life in lives) / max(len(users), 1)
        samples = pd.DataFrame(
            {"time": times, "used": used.to_numpy(float)[kept], "load": in_flight, "age": times - born}
        )
        return Gauge(resource, samples, float(limit), theirs["time"].to_numpy())

    cards = evidence.placed(history)
    for device, rows in evidence.by_device(history.devices).items():
        users = [target for target, card in cards.items() if card in (device, None)]
        if rows["mem_used_mb"].notna().any():
            memory = gauge("card_memory_mb", rows, rows["mem_used_mb"], rows["mem_total_mb"].max(), users)
        else:
            memory = gauge("card_memory_pct", rows, rows["mem_used_pct"], 100, users)
        yield replace(memory, targets=tuple(t for t in users if cards[t]), device=device, host=device.host)
    for target, rows in by_target(history.processes):
        own = (target,)
        for each in (
            gauge("process_memory_mb", rows, rows["rss_mb"], rows["mem_limit_mb"].min(), own),
            gauge("descriptors", rows, rows["fds"], rows["fd_limit"].min(), own),
            replace(
                gauge("process_card_memory_mb", rows, rows["card_mem_mb"], math.nan, own), device=cards.get(target)
            ),
        ):
            yield replace(each, targets=own)
    for host, rows in history.hosts.groupby("host", observed=True):
        memory = gauge("host_memory_mb", rows, rows["mem_used_mb"], rows["mem_total_mb"].max(), cards)
        yield replace(memory, host=str(host))
    for (owner, path), rows in history.disks.groupby(["host", "path"], observed=True):
        free, inodes = rows["free_mb"], rows["free_inodes"]
        size = np.fmax(rows["total_mb"].max(), free.max())
        for each in (
            gauge("disk_mb", rows, size - free, size, ()),
            gauge("inodes", rows, inodes.max() - inodes, inodes.max(), ()),
        ):
            yield replace(each, host=str(owner), path=str(path))
