"""Whether memory, or anything else that is used up, keeps what it takes.

Healthy memory is explained by caches that fill ever more slowly, by a cycle, by the load and by restarts on record.
What its floor or its peaks gain beyond those is a leak if it goes on, and a jump if it happened once or twice.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage, optimize, signal, special

from soak.analysis.estimates import around, long_run_variance
from soak.analysis.measures import Floats
from soak.model import thresholds as limits
from soak.model.findings import Estimate

_BLOCKS = 144
_MIN_SAMPLES = 12
View = Callable[[Floats], Floats]  # a linear map of the blocks, applied to the levels and to what may explain them


@dataclass(frozen=True)
class Trend:
    onset: float
    rate: float  # an hour: of a leak, of a jump spread over the run, or else over the later half
    error: float = 0
    freedom: float = np.inf
    leaks: bool = False
    may_level_off: bool = False  # of a leak: a cache that fills slowly fits as well
    jump: Estimate | None = None  # the size of a lasting rise that did not go on

    def per_hour(self, confidence: float = 0.95) -> Estimate:
        return around(self.rate, self.error, self.freedom, confidence)


def judge(samples: pd.DataFrame, restarts: Floats, least: float) -> Trend | None:
    """`samples` have a `time`, what is `used` and the `load`. Less than `least` in half of them is no leak."""
    whole = _Series.of(samples, restarts, least)
    if whole is None:
        return None
    edges = np.r_[0, np.searchsorted(samples["time"], restarts), len(samples)]
    parts = (_Series.of(samples[a:b], restarts[:0], least) for a, b in pairwise(np.unique(edges)))
    lives = [life for life in parts if life] if len(restarts) else [whole]
    trend = whole.trend()
    if len(lives) > 2 and not trend.leaks:
        # A leak that restarts reset grows again in each life.
        leaking = [(life.length_s, each) for life in lives if (each := life.trend()).leaks]
        if len(leaking) > 2 and sum(length_s for length_s, _ in leaking) > whole.length_s / 2:
            trend = replace(max(leaking, key=lambda pair: pair[0])[1], onset=leaking[0][1].onset)
    # Caches take as long to fill whether or not a restart then cuts the life short.
    filling_s = max(limits.SETTLED_S, limits.EARLY_SHARE * whole.length_s)
    for width in (3, 12):
        steps = np.array([step for life in lives for step in life.steps(width, filling_s)]).reshape(-1, 3)
        (times, rises, kept), end = steps.T, whole.times[-1]
        besides = trend.rate * (end - trend.onset) / 3600 - rises.sum()
        if not len(times) or (trend.leaks and (len(times) > 2 or besides > rises.sum())):
            continue
        if len(times) > 2 and times[-1] > end / 2 and kept.sum() > limits.JUMP_SIZE * least / 2:
            rate = 3600 * rises.sum() / (end - max(times[0] - np.diff(times).mean(), 0))
            return Trend(times[0], rate, rate / len(times), leaks=True)  # give or take one step
        trend = replace(trend, leaks=trend.leaks and besides > 2 * least)
        if kept.sum() > limits.JUMP_SIZE * least:
            jump = around(rises.sum(), whole.noise * np.sqrt(2 * len(times)))
            return Trend(times[0], 3600 * jump.value / whole.length_s, jump=jump)
    return trend


@dataclass(frozen=True)
class _Series:
    """The medians of blocks of samples, so that a spike on one document does not count."""

    times: Floats
    levels: Floats
    load: Floats
    lives: Floats  # how many restarts came before each block
    least: float

    @classmethod
    def of(cls, samples: pd.DataFrame, restarts: Floats, least: float) -> "_Series | None":
        values = samples[["time", "used", "load"]].to_numpy()
        if len(values) < _MIN_SAMPLES or not (length_s := np.ptp(values[:, 0])):
            return None
        count = min(_BLOCKS if length_s >= limits.SETTLED_S else _BLOCKS // 3, len(values))
        each = len(values) // count
        picks = np.linspace(0, len(values) - each, count).astype(int)[:, None] + np.arange(each)
        times, levels, load = np.median(values[picks], axis=1).T
        return cls(times, levels, load, np.searchsorted(restarts, times, "right").astype(float), least)

    @property
    def length_s(self) -> float:
        return float(np.ptp(self.times))

    @property
    def noise(self) -> float:
        """The standard deviation of a block, from the median absolute second difference, which no shape moves."""
        return 0.6 * float(np.median(np.abs(np.diff(self.levels, 2))))

    def steps(self, width: int, filling_s: float) -> Iterator[tuple[float, float, float]]:
        """Rises within `width` blocks that leave the floor above every earlier peak: time, size and the part kept."""
        if len(self.levels) < 4 * width:
            return
        levels, load = (ndimage.median_filter(each, 5, mode="nearest") for each in (self.levels, self.load))
        floor, peaks = np.minimum.accumulate(levels[::-1])[::-1], np.maximum.accumulate(levels)
        rises = levels[width:] - levels[:-width]
        beside = np.pad(np.abs(rises), width)
        sudden = rises > np.maximum(3 * np.maximum(beside[: -2 * width], beside[2 * width :]), 6 * self.noise)
        sudden &= floor[width:] - peaks[:-width] > self.least / 2
        sudden &= load[width:] <= load[:-width] * (1 + limits.LOAD_CHANGE)
        settled, filling = self.times[0] + filling_s, True
        for place in signal.find_peaks(np.where(sudden, rises, 0)[:-2], distance=width + 1)[0]:
            time = self.times[place + 1 + np.argmax(np.diff(levels[place : place + width + 1]))]
            kept = rises[place] + min(rises.min(), 0)  # beyond the largest fall
            # A cache only slows, so steps are its own until one is large beside the growth that led up to it.
            early = self.times[place] < settled
            filling &= early or kept < width / 6 * (peaks[place] - peaks[place // 2]) + self.least
            if not filling and kept > 0:
                yield time, rises[place], kept

    def trend(self) -> Trend:
        """The surest leak in any view of the series, or else the surest rate."""
        caches = self._caches(limits.CACHE_SHARE * self.length_s)
        slow = self._slow_caches(limits.CACHE_S)
        rivals = caches, slow, self._caches(limits.CACHE_SHARE * self.length_s, limits.FULL_BY)
        first = int(limits.EARLY_SHARE * len(self.times))
        left = _residuals(np.column_stack([caches, self._ramps()])[first:], self.levels[first:])
        least = max(self.least, limits.LEAK_OVER_CYCLE * np.ptp(ndimage.median_filter(left, 5)))
        fits = [self._fit(view, rivals, least) for view in self._views(np.column_stack(rivals[1:]), first)]
        trend = min(
            fits, key=lambda fit: (not fit.leaks, fit.may_level_off, -max(fit.per_hour(0.999).low, 0), fit.error)
        )
        later = np.diff(self.levels[len(self.levels) // 2 :])
        if self.length_s < limits.SETTLED_S and (later > later.mean() / 4).mean() < 0.8:
            return replace(trend, leaks=False)  # a new server's memory rises in steps as it meets new work
        return trend

    def _caches(self, slowest_s: float, full_by: float = 0) -> Floats:
        """Columns whose non-negative sums are healthy memory: any level in each life, caches that fill, the load."""
        columns = [self.load, np.maximum.accumulate(self.load)] * int(
            np.ptp(np.quantile(self.load, [0.1, 0.9])) > limits.LOAD_CHANGE * np.mean(self.load)
        )
        for life in np.unique(self.lives):
            inside = self.lives == life
            ages = (self.times - self.times[inside][0]) * inside
            columns += [1.0 * inside, -1.0 * inside]
            if inside.sum() > 1:
                columns += [-np.expm1(-ages / pace) for pace in np.geomspace(slowest_s / 30, slowest_s, 8)]
                columns += [ages.clip(max=knee) / knee for knee in np.arange(full_by, 0.1, -0.03) * ages.max()]
        return np.column_stack(columns)

    def _slow_caches(self, slowest_s: float) -> Floats:
        """One that takes over four times the series to fill is a straight line, and so no rival to a leak."""
        return self._caches(max(min(slowest_s, 4 * self.length_s), limits.CACHE_SHARE * self.length_s))

    def _views(self, caches: Floats, first: int) -> Iterator[View]:
        """After the early part: the level, or its seasonal differences if it has a cycle; the floor; the peaks."""
        count, table = len(self.times) - first, np.column_stack([caches, self._ramps()[:, 0], self.levels])

        def residuals(view: View) -> Floats:
            seen = view(table)
            return _residuals(seen[:, :-1], seen[:, -1])

        def rows(kept: NDArray[np.intp]) -> View:
            return lambda values: values[kept] - values[kept].mean(axis=0)

        def lagged(lag: int) -> View:
            return lambda values: (values[first + lag :] - values[first:-lag]) / np.sqrt(2)

        # The period is sought near the lag at which the residuals best repeat. A short one has a multiple among these.
        level, lags = rows(np.arange(first, first + count)), range(count // 4, min(int(0.7 * count), count - 16))
        left = residuals(level)
        lags = lags if np.std(left) > self.least / 10 else range(0)
        near = min(lags, key=lambda lag: np.var(left[lag:] - left[:-lag]), default=0)
        seasons = sorted((np.var(residuals(lagged(lag))), lag) for lag in lags if abs(lag - near) < 6)
        # It must beat its neighbours too: two teeth of a saw are parallel at any lag.
        cyclic = seasons and seasons[0][0] < min(np.var(left) / 2, seasons[len(seasons) // 2][0] / 1.1)
        yield lagged(seasons[0][1]) if cyclic else level
        for sign in (-1, 1):
            turns, found = signal.find_peaks(sign * self.levels, prominence=max(self.least / 2, 3 * self.noise))
            turns = turns[(turns >= first) & (found["prominences"] > found["prominences"].max(initial=0) / 2.5)]
            if len(turns) > 2:
                yield rows(turns)

    def _ramps(self) -> Floats:
        """Growth of 1 an hour, from each of several onsets."""
        onsets = self.times[0] + np.arange(0, 0.81, 0.1) * self.length_s
        return np.asarray(np.maximum(self.times[:, None] - onsets, 0) / 3600)

    def _fit(self, view: View, rivals: tuple[Floats, ...], least: float) -> Trend:
        """Non-negative least squares: caches with steady growth, against usual, slow and bounded caches alone."""
        levels, healthy, ramps = view(self.levels), view(rivals[0]), self._ramps()
        # A later onset needs several points after it, or one high peak at the end would be growth.
        later = [ramp for ramp in view(ramps[:, 1:]).T if len(np.unique(ramp.round(6))) > 6]
        fits = [_solve(np.column_stack([healthy, ramp]), levels) for ramp in (view(ramps[:, 0]), *later)]
        # Growth from the start is the simpler story, so a later onset must fit clearly better.
        best = int(np.argmin([each * (1 + 10 / len(levels) * (n > 0)) for n, (_, each) in enumerate(fits)]))
        (weights, misfit), ramp = fits[best], ramps[:, best]
        residuals = levels - np.column_stack([healthy, view(ramp)]) @ weights
        freedom = max(len(levels) - int(np.count_nonzero(weights)) - 1, 1)
        noise = max(long_run_variance(residuals, len(levels) - freedom), self.noise**2 / 4, (self.least / 100) ** 2)
        half, lever = len(ramp) // 2, max(float(np.linalg.norm(view(ramp))), 1e-9)
        rate, error = weights[-1], 2 * np.sqrt(noise) / lever  # twice a line's error, as it trades against the caches
        gain, over_slow, over_bounded = ((_solve(view(rival), levels)[1] - misfit) / noise for rival in rivals)
        swing = np.ptp(ndimage.median_filter(residuals, 5 if len(levels) > 30 else 1, mode="mirror"))
        late = rate * (ramp[-1] - ramp[half])
        large = late > limits.LEAK_LARGE * self.least
        if (
            late > least
            and (len(levels) > 0.8 * len(ramp) or (large and late > 1.5 * least))  # other views are rougher
            and rate * ramp[-1] > limits.LEAK_OVER_SWING * swing
            and 2 * rate > special.stdtrit(freedom, 1 - limits.LEAK_CHANCE) * error
            and min(over_slow, over_bounded) > -4  # neither fits clearly better
            and (gain > 3 if large else gain > limits.LEAK_GAIN and over_bounded > 2)
        ):
            over_slowest = (_solve(view(self._slow_caches(limits.SLOWEST_CACHE_S)), levels)[1] - misfit) / noise
            onset = self.times[np.argmax(ramp > 0) - 1]
            return Trend(onset, rate, error, freedom, leaks=True, may_level_off=over_slowest < limits.LEAK_GAIN)
        fitted = np.column_stack([rivals[0], ramp]) @ weights
        late = np.diff(fitted)[half:][np.diff(self.lives)[half:] == 0].sum() / (ramps[-1, 0] - ramps[half, 0])
        return Trend(self.times[half], late, error, freedom)


def _solve(columns: Floats, levels: Floats) -> tuple[Floats, float]:
    weights, distance = optimize.nnls(columns, levels, maxiter=100 * columns.shape[1])
    return weights, float(distance) ** 2


def _residuals(columns: Floats, levels: Floats) -> Floats:
    return levels - columns @ _solve(columns, levels)[0]
