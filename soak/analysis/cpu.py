"""CPU time a request, from samples of process trees. A busy host stretches a request's time, but hardly this.

The load is cut into blocks at the samples. A block's work is its requests weighed by document, with weights from
non-negative least squares of CPU on the documents' features. That fit assumes no ageing, so whatever a change in the
mix of documents can explain is put down to the documents.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from soak.analysis import causes, gradual, trend
from soak.analysis.estimates import around, by_length, long_run_variance
from soak.analysis.measures import Floats
from soak.analysis.traffic import Ints, Mask, Traffic
from soak.history import History, by_target
from soak.model import known_causes, thresholds
from soak.model.findings import CpuCost, CpuTrend, Estimate, Pattern

_BLOCKS = (8, 48)
_BLOCK_REQUESTS = 5  # at least, on average
_LEFT_OUT = 0.1  # of a block's requests or their time: with more that failed or came at another load, it is dropped
_END = 1 / 6  # of the blocks: the run's start, and its end

Period = tuple[float, float]


@dataclass(frozen=True)
class Usage:
    """Of one instance or part, by block. Seconds are for one request of the average document."""

    owner: str
    fronts: list[int]  # the targets whose requests it works on
    judged: bool
    start: Floats
    end: Floats
    requests: Floats
    served: Floats  # by its process, at the block's middle, since the load began
    cpu_s: Floats
    wait_s: Floats  # on a run queue, while other work contended for the cores
    busy_s: Floats  # with any request open
    cycle: float = 0.0  # the rise of log CPU that may be only a part of the server's own cycle

    @property
    def ends(self) -> tuple[slice, slice]:
        count = max(round(_END * len(self.start)), 2)
        return slice(count), slice(-count, None)

    def cost(self) -> CpuCost:
        early, late = (_mean(self.cpu_s[end]) for end in self.ends)
        spread = self.served - self.served.mean()
        power = max(float(spread @ spread), 1e-9)
        slope, freedom = float(spread @ self.cpu_s) / power, len(spread) - 2
        fitted = self.cpu_s.mean() + slope * spread
        variance = long_run_variance(self.cpu_s - fitted, 2)
        error = math.sqrt(2 * variance / len(self.cpu_s[self.ends[0]])) / self.cpu_s.mean()
        logs = around(math.log(late / early), error, freedom)
        line = around(slope, math.sqrt(variance / power), freedom)
        return CpuCost(
            self.owner,
            mean_s=float(np.average(self.cpu_s, weights=self.requests)),
            early_s=early,
            late_s=late,
            ratio=Estimate(*np.exp([logs.value, logs.low, logs.high]).tolist()),
            trend=CpuTrend(float(fitted[0] - slope * self.served[0]), line, self.served[-1] + self.requests[-1] / 2),
            blocks=tuple(zip(((self.start + self.end) / 2).tolist(), self.cpu_s.tolist(), strict=True)),
            judged=self.judged,
        )


@dataclass(frozen=True)
class Change:
    """Seconds a request, in one period and in a later one."""

    cpu_s: tuple[float, float]
    wait_s: tuple[float, float]
    busy_s: tuple[float, float]
    cycle: float

    @classmethod
    def of(cls, usages: Sequence[Usage], periods: tuple[Period, Period] | None = None) -> "Change":
        """The mean of these servers', by default from the start of the load to its end. NaN where it is unknown."""

        def means(each: Usage) -> list[list[float]]:
            middles = (each.start + each.end) / 2
            blocks = [(middles >= since) & (middles <= until) for since, until in periods] if periods else each.ends
            series = (each.cpu_s, each.wait_s, each.busy_s)
            return [[_mean(values[some]) for some in blocks] for values in series]

        cpu_s, wait_s, busy_s = map(tuple, np.mean([means(each) for each in usages], axis=0).tolist())
        return cls(cpu_s, wait_s, busy_s, min(each.cycle for each in usages))

    @property
    def ratio(self) -> float:
        return self.cpu_s[1] / self.cpu_s[0]

    @property
    def crowding(self) -> float:
        """The rise of log CPU that neighbours who came meanwhile can have caused."""
        before, after = np.log1p(np.divide(self.wait_s, self.cpu_s))
        return thresholds.SHARED_CORE_COST * max(float(after - before), 0)

    def least(self, length_s: float) -> float:
        """The least rise of log CPU that matters."""
        return max(math.log1p(by_length(length_s, thresholds.MORE_CPU)) + self.crowding, self.cycle)

    def explanation(self, length_s: float) -> Pattern | None:
        """Where a request's extra time went.

        CPU that burns whatever the load also rises for each request as fewer are served, but is little of their time.
        """
        cpu, wait, busy = (late - early for early, late in (self.cpu_s, self.wait_s, self.busy_s))
        if math.isnan(cpu):
            return None
        if cpu + max(wait, 0) >= thresholds.EXPLAINS * busy and math.log(self.ratio) >= self.least(length_s):
            return "more_work"
        contended = wait >= max(thresholds.EXPLAINS * busy, self.busy_s[0] * thresholds.OTHER_CPU_PCT / 100)
        return "host_busy" if contended else "waits_longer" if cpu < thresholds.EXPLAINS * busy else None


def usages(history: History, traffic: Traffic) -> list[Usage]:
    """Of each instance and part with enough samples and requests."""
    samples = dict(by_target(history.processes, "time", "pid", "cpu_pct", "cpu_wait_pct"))
    if not samples or not traffic.ok.any():
        return []
    # The first requests load code and fill caches.
    warm = traffic.start >= min(2 * traffic.usual_s, history.length_s / 4)
    counted = traffic.ok & gradual.like_load(history, traffic)[0]
    usual_s = _usual_s(history, traffic)
    found = []
    for owner, fronts, judged in _owners(history):
        theirs = np.isin(traffic.target, fronts)
        if owner in samples and (theirs & warm & counted).any():
            load = _Load(history, traffic[theirs], counted[theirs], usual_s)
            found.append(load.usage(owner, fronts, judged, samples[owner], traffic.start[theirs & warm].min()))
    short = history.length_s < thresholds.SETTLED_S
    cyclic = {each.target for each in causes.servers(history) if short and known_causes.collects_in_cycles(each)}
    return [replace(each, cycle=math.log1p(thresholds.CPU_CYCLE) * (each.owner in cyclic)) for each in found if each]


def rise(history: History, among: Sequence[Usage]) -> tuple[trend.Rise, list[Usage]] | None:
    """A lasting rise that is more work, and on whom. It is fitted as a rise in requests' times is."""
    if not (among := [each for each in among if each.judged]):
        return None
    within = (np.arange(trend.BLOCK_VALUES) + 0.5) / trend.BLOCK_VALUES
    owner = np.concatenate([np.full(len(each.start) * len(within), place) for place, each in enumerate(among)])
    times = np.concatenate([(each.start + np.outer(within, each.end - each.start)).T.ravel() for each in among])
    logs = np.concatenate([np.log(each.cpu_s / np.median(each.cpu_s)).repeat(len(within)) for each in among])
    least = math.log1p(by_length(history.length_s, thresholds.MORE_CPU))
    if found := trend.rise(owner, times, logs, lambda _: least, transient=False):
        risen = [among[place] for place in found.targets]
        if Change.of(risen).explanation(history.length_s) == "more_work" and not settled(risen, history.length_s):
            return found, risen
    return None


def settling_s(length_s: float) -> float:
    return min(_END * length_s, thresholds.CPU_SETTLES_S)


def settled(among: Sequence[Usage], length_s: float) -> bool:
    """Whether CPU a request rose, but mostly as the load began, when even a bounded table or cache fills."""
    since = settling_s(length_s)
    period = since, since + _END * length_s / 2
    first, then = np.mean([each.cpu_s[0] for each in among]), Change.of(among, (period, period)).cpu_s[0]
    rose = then > first * (1 + by_length(length_s, thresholds.MORE_CPU) / 2)
    return bool(rose and then > np.mean(Change.of(among).cpu_s))


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else math.nan


def _owners(history: History) -> Iterator[tuple[str, list[int], bool]]:
    places = {target: place for place, target in enumerate(history.targets["target"])}
    yield from ((target, [place], True) for target, place in places.items())
    for part, rows in history.parts.groupby("part", observed=True):
        fronts = [places[target] for target in rows["target"] if target in places]
        yield str(part), fronts, bool((rows["kind"] == "model").all())


def _usual_s(history: History, traffic: Traffic) -> Floats:
    """For each document, after a place for those with no name: the time that it usually takes, or else 0."""
    passed = traffic[traffic.ok]
    work = passed.column(history, "work_s")
    seconds = pd.Series(work if (work > 0).mean() > 0.9 else passed.duration).groupby(passed.document + 1)
    # The time of a document that is sent once holds the ageing that is looked for.
    usual = seconds.median().where(seconds.size() > 1).drop(0, errors="ignore")
    return np.asarray(usual.reindex(range(traffic.document.max() + 2)).fillna(0))


class _Load:
    """The requests that one server worked on."""

    def __init__(self, history: History, traffic: Traffic, counted: Mask, usual_s: Floats) -> None:
        self._history, self._traffic, self._counted, self._usual_s = history, traffic, counted, usual_s
        self._seconds = np.maximum(np.nan_to_num(traffic.end, nan=history.length_s) - traffic.start, 1e-3)

    def usage(self, owner: str, fronts: list[int], judged: bool, samples: pd.DataFrame, since: float) -> Usage | None:
        history, counted = self._history, self._counted
        samples = samples[samples["time"].between(since, history.length_s)]
        count = min(len(samples) - 1, counted.sum() // _BLOCK_REQUESTS, _BLOCKS[1])
        if count < _BLOCKS[0]:
            return None
        times, cuts = samples["time"].to_numpy(), np.linspace(0, len(samples) - 1, count + 1).round().astype(int)
        edges, periods = times[cuts], np.diff(times)

        def seconds_of(column: str) -> Floats:
            return np.asarray(np.add.reduceat(periods * samples[column].to_numpy()[1:] / 100, cuts[:-1]))

        cpu_s = seconds_of("cpu_pct")  # NaN where the process changed
        spread = _Spread(self._traffic.start, self._seconds, edges)
        every, requests, open_s = spread(1.0), spread(counted), spread(self._seconds)
        kept = (cpu_s > 0) & (requests >= np.maximum((1 - _LEFT_OUT) * every, 1))
        kept &= spread(counted * self._seconds) >= (1 - _LEFT_OUT) * open_s
        if kept.sum() < _BLOCKS[0]:
            return None
        features = np.column_stack([spread(each)[kept] for each in self._features()])
        features /= np.maximum(features.mean(axis=0), 1e-9)
        work = features @ nnls(features, cpu_s[kept], maxiter=1000)[0]
        work = np.maximum(work * requests[kept].sum() / work.sum(), 1e-3)
        life = samples["pid"].ffill().diff().fillna(0).ne(0).cumsum().to_numpy()[cuts[1:]]
        served = pd.Series(every).groupby(life).cumsum().to_numpy() - every / 2
        served += (life == 0) * np.count_nonzero(self._traffic.start < edges[0])
        waited = samples["cpu_wait_pct"].ffill(limit=1).bfill(limit=1).fillna(0)  # the first reading gives no rate
        samples = samples.assign(cpu_wait_pct=waited)
        return Usage(
            owner,
            fronts,
            judged,
            edges[:-1][kept],
            edges[1:][kept],
            requests[kept],
            served[kept],
            cpu_s[kept] / work,
            seconds_of("cpu_wait_pct")[kept] / work,
            np.minimum(open_s, np.diff(edges))[kept] / work,
        )

    def _features(self) -> Iterator[Floats]:
        """For each type of file, since some never touch the card: the count, pages, bytes and usual time."""
        history, traffic = self._history, self._traffic
        sizes = dict(zip(history.documents["document"], history.documents["size"], strict=True))
        size = np.array([0, *(sizes.get(name, 0) for name in history.requests["document"].cat.categories)], float)
        amounts = (
            1.0,
            traffic.column(history, "pages"),
            size[traffic.document + 1],
            self._usual_s[traffic.document + 1],
        )
        for kind in np.unique(traffic.kind):
            yield from (np.nan_to_num(each) * (self._counted & (traffic.kind == kind)) for each in amounts)


class _Spread:
    """Sums an amount for each request into blocks, each request's spread evenly over the time that it was open."""

    def __init__(self, start: Floats, seconds: Floats, edges: Floats) -> None:
        self._seconds, self._edges = seconds, edges
        self._ends = [(times, np.searchsorted(edges, times)) for times in (start, start + seconds)]

    def __call__(self, amounts: Floats | Mask | float) -> Floats:
        rate, count = amounts / self._seconds, len(self._edges)

        def before_edges(times: Floats, first: Ints) -> Floats:
            rates, offsets = (np.bincount(first, each, count + 1).cumsum()[:count] for each in (rate, rate * times))
            return np.asarray(rates * self._edges - offsets)

        return np.diff(before_edges(*self._ends[0]) - before_edges(*self._ends[1])).round(6).clip(0)
