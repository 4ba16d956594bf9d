"""The one definition of each measure of a stored run: its ledger of requests, success, latency and throughput."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.history import History, by_target
from soak.model import outcomes
from soak.model.thresholds import MAX_LOST_PCT

Floats = NDArray[np.float64]

# An idle instance is taken to be as its next answer shows it, but not for longer than this many usual intervals.
_IDLE_INTERVALS = 10
_MAX_STOPS = 3  # whose open requests are excused; a load process that keeps dying is soak's error


@dataclass(frozen=True)
class Ledger:
    """What became of the load. Dropped arrivals were never sent, so they are not among the requests."""

    ok: int
    failed: int
    unfinished: int
    dropped: int  # arrivals that the service left no session for
    dropped_by_soak: int
    lost: int  # of the unfinished: those that no stop of soak explains
    error: str | None  # the commonest of theirs
    damaged: tuple[str, ...] = ()  # the tables that lost rows before the run was salvaged

    @property
    def offered(self) -> int:
        return self.ok + self.failed + self.unfinished + self.dropped + self.dropped_by_soak

    @property
    def lost_pct(self) -> float:
        return 100 * (self.lost + self.dropped_by_soak) / max(self.offered, 1)

    @property
    def soak_limited(self) -> bool:
        """The service was not put to the load that was asked for, or its record has holes, so the run cannot pass."""
        return self.lost_pct > MAX_LOST_PCT or bool(self.damaged)


def ledger(history: History) -> Ledger:
    requests, load = history.requests, history.requests["phase"] == "load"
    ok, failed = (int((load & requests[name]).sum()) for name in ("passed", "failed"))
    unfinished, errors = int(load.sum()) - ok - failed, requests.loc[own_errors(history), "error"]
    # A stop cuts off at most one request for each session. An imported run shows its sessions only by their requests.
    sessions = history.spans["workers"].max()
    if unfinished and not sessions > 0:
        starts, ends = (np.sort(requests.loc[load & requests["judged"], column]) for column in ("start", "end"))
        at_once = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, side="right")
        sessions = at_once.max(initial=len(history.targets))
    excused = sessions * min(len(history.spans) + len(history.gaps), _MAX_STOPS)
    lost = int(np.fmax(unfinished - excused, len(errors)))
    dropped = int(_dropped(history)[1].sum())
    return Ledger(
        ok=ok,
        failed=failed,
        unfinished=unfinished,
        dropped=dropped,
        dropped_by_soak=int(history.loads["dropped"].sum()) - dropped,
        lost=lost,
        error=str(errors.mode().iloc[0]) if 2 * len(errors) > lost > 0 else None,
        damaged=tuple(history.meta.get("salvaged", ())),
    )


def own_errors(history: History) -> NDArray[np.bool_]:
    """Which of `History.requests` the load lost to an error on its own host, such as a full temporary folder."""
    requests = history.requests
    erred = ~requests["judged"] & (requests["phase"] == "load") & requests["error"].notna()
    erred &= ~requests["error"].isin(outcomes.STOPS)
    # Errors that came only as the load ended are another tool's words for its stop.
    return np.asarray(erred & bool((requests["end"][erred] < history.length_s - 1).any()))


def _dropped(history: History) -> tuple[Floats, Floats]:
    """When each sample of a load process ended, and the arrivals in it that count against the service."""
    samples: Any = history.loads
    counts, some = np.zeros(len(samples)), samples["dropped"].to_numpy() > 0
    counts[some] = [outcomes.dropped_by_service(sample) for sample in samples[some].itertuples()]
    return samples["time"].to_numpy(), counts


@dataclass(frozen=True)
class Grid:
    """The load phase, with a row for each of `History.targets` and a column for each window between `edges`."""

    edges: Floats
    ok: Floats  # requests, in the window in which they started
    failed: Floats
    dropped: Floats  # arrivals; none of the instances could take them, so they share them evenly
    ok_s: Floats  # instance-time
    judged_s: Floats

    @property
    def requests(self) -> Floats:
        """All that success by requests is a share of."""
        return self.ok + self.failed + self.dropped

    def by_requests(self, axis: int | tuple[()] | None = None) -> Floats:
        """Percent, summed over targets (axis 0), windows (1), both (None) or neither (()). NaN with no data."""
        return percent(self.ok.sum(axis), self.requests.sum(axis))

    def by_time(self, axis: int | tuple[()] | None = None) -> Floats:
        return percent(self.ok_s.sum(axis), self.judged_s.sum(axis))


def percent(part: Floats, whole: Floats) -> Floats:
    return np.asarray(np.clip(100 * part / np.where(whole > 1e-9, whole, np.nan), 0, 100))


def grid(history: History, windows: int = 1) -> Grid:
    """Cut the run into equal windows.

    Each moment of an instance's time is shared among the requests then open on it, and an idle moment goes to the
    request that ends it. A lost connection counts from when it was lost. Unfinished requests, and time outside the
    run's spans, count for nothing.
    """
    edges = np.linspace(0, max(history.length_s, 1e-3), windows + 1)
    ok, failed, ok_s, judged_s = np.zeros((4, len(history.targets), windows))
    rows = {target: row for row, target in enumerate(history.targets["target"])}
    load_edges = load_time(history, edges)
    # While soak restarts an instance it is sent nothing, but it is down all the same.
    restarts = history.restarts
    restarted = restarts["target"].to_numpy()
    down_from, down_to = (load_time(history, restarts[name].fillna(edges[-1]).to_numpy()) for name in ("start", "end"))
    for target, own in by_target(history.requests, "phase", "start", "end", "outcome", "passed", "judged"):
        own = own[own["phase"] == "load"]
        # A server that dies takes its whole queue with it, but was working until then.
        begun = own["start"].mask(own["outcome"] == "connection_error", own["end"]).to_numpy().clip(0, edges[-1])
        passed, judged = own["passed"].to_numpy(), own["judged"].to_numpy()
        starts, ends = load_time(history, begun), load_time(history, own["end"].to_numpy())
        if not judged.any():
            continue
        row, down = rows[target], restarted == target
        ok[row] = np.histogram(begun[passed], edges)[0]
        failed[row] = np.histogram(begun[judged & ~passed], edges)[0]
        times, good_s, all_s = _instance_time(
            np.append(starts[judged], down_from[down]),
            np.append(ends[judged], down_to[down]),
            np.append(starts[~judged], load_edges[-1]),  # idle time is judged up to these
            np.append(passed[judged], np.zeros(down.sum(), bool)),
        )
        ok_s[row] = np.diff(np.interp(load_edges, times, good_s))
        judged_s[row] = np.diff(np.interp(load_edges, times, all_s))
    times, counts = _dropped(history)
    so_far = np.interp(load_edges[1:], np.append(0, load_time(history, times)), np.append(0, np.cumsum(counts)))
    loaded = (ok + failed).any(axis=1) | (not (ok + failed).any())
    dropped = np.outer(loaded / max(loaded.sum(), 1), np.diff(so_far, prepend=0))
    return Grid(edges, ok, failed, dropped, ok_s, judged_s)


def load_time(history: History, times: Floats) -> Floats:
    """How many seconds of load had been sent by each of these times."""
    bounds = np.column_stack([history.spans["start"].to_numpy(), history.spans["end"].to_numpy()])
    if not len(bounds):
        return np.zeros(len(times))
    sent = np.cumsum(bounds[:, 1] - bounds[:, 0])
    return np.asarray(np.interp(times, bounds.ravel(), np.column_stack([np.append(0, sent[:-1]), sent]).ravel()))


def _instance_time(
    starts: Floats, ends: Floats, abandoned: Floats, good: NDArray[np.bool_]
) -> tuple[Floats, Floats, Floats]:
    """Moments, and the good and the judged seconds up to each."""
    times = np.concatenate([starts, ends, abandoned])
    order = np.argsort(times, kind="stable")
    times = times[order]
    change = np.repeat(np.array([1, -1, 0], np.int8), [len(starts), len(ends), len(abandoned)])[order]
    is_good = np.concatenate([good, good, np.zeros(len(abandoned), bool)])[order]
    del order
    open_, open_good = (np.cumsum(each, dtype=np.int32)[:-1] for each in (change, change * is_good))
    # By the request before it, the pause after each stray failure would read as a second of downtime.
    idle_good = np.where(change[1:] == 0, is_good[:-1], is_good[1:])
    share = np.where(open_ > 0, open_good / np.maximum(open_, 1), idle_good)
    lengths = np.diff(times)
    idle_limit = np.where(change[:-1] == 0, 0, _IDLE_INTERVALS * max((times[-1] - times[0]) / len(starts), 1))
    lengths = np.where(open_ > 0, lengths, np.minimum(lengths, idle_limit))
    return times, np.append(0, np.cumsum(lengths * share)), np.append(0, np.cumsum(lengths))


def latency(requests: pd.DataFrame) -> "pd.Series[float]":
    """`outcomes.latency_s` of each."""
    return requests["end"] - requests["planned"].fillna(requests["start"])


def timed(requests: pd.DataFrame) -> pd.DataFrame:
    """Those of which latency is stated, with it as the column `latency`."""
    seconds, outcome = latency(requests), requests["outcome"]
    cut = outcomes.cut_off(outcome.isin(outcomes.FAILURES), seconds, seconds[outcome == "ok"].median())
    counted = (outcome.isin(outcomes.TIMED) | cut) & seconds.notna()
    found: pd.DataFrame = requests.loc[counted].assign(latency=seconds[counted].to_numpy())
    return found


def timed_load(history: History) -> pd.DataFrame:
    """`timed`, without first copying a flood of quick failures."""
    requests = history.requests
    seconds = latency(requests)
    usual_s = seconds[requests["passed"] & (requests["phase"] == "load")].median()
    wanted = requests["outcome"].isin(outcomes.TIMED) | outcomes.cut_off(requests["failed"], seconds, usual_s)
    return timed(history.load_of("start", "planned", "end", "target", "outcome", "passed", where=wanted))


def latency_quantile(seconds: "pd.Series[float]", share: float) -> float:
    """Of the `latency` of timed requests."""
    ascending: Any = np.sort(seconds.to_numpy())
    return outcomes.quantile(ascending, share)


def serving_s(history: History) -> float:
    """Throughput is successful work over this time: the load, and after each span the wait for its last success."""
    spans, requests = history.spans, history.requests
    passed = requests.loc[requests["passed"] & (requests["phase"] == "load"), ["start", "end"]]
    span = np.searchsorted(spans["start"].to_numpy()[1:], passed["start"], side="right")
    last = passed["end"].groupby(span).max().reindex(spans.index).clip(upper=spans["start"].shift(-1))
    return history.load_s + float((last - spans["end"]).clip(lower=0).sum())


def relative_latency(requests: pd.DataFrame) -> "pd.Series[float]":
    """Each success's duration over its own document's median, for documents that passed at least twice."""
    passed = requests.loc[requests["passed"] & (requests["duration_s"] > 0), ["document", "duration_s"]]
    same = passed.groupby("document", observed=True)["duration_s"]
    return (passed["duration_s"] / same.transform("median"))[same.transform("size") >= 2]
