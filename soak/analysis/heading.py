"""Where the speed of a server that ages is heading.

A step up in the time for a document is taken to stay. Any other rise is taken to go on as a straight line in the work
done, as `CpuTrend` takes CPU. Only the later part of the load is fitted, so a filled cache is not extrapolated.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from soak.analysis import cpu, speed
from soak.analysis.estimates import Variance, long_run_variance
from soak.analysis.gate.neighbours import Neighbours
from soak.analysis.gate.samples import Run
from soak.analysis.measures import Floats
from soak.history import History
from soak.model import thresholds
from soak.model.findings import Estimate

ALPHA = (1 - thresholds.TUNE_CONFIDENCE) / 2
LATER = 0.6  # of the load
_SHOWS, _BEGUN = 0.3, 0.1  # in log time: a slowdown that counts, and where it is taken to begin
_KEPT_PACE = 0.5
_BLOCK_CPU_S = 0.2  # the kernel counts CPU in ticks of 0.01 s
_BLOCKS, _MIN_BLOCKS, _BLOCK_REQUESTS = 20, 6, 3


@dataclass(frozen=True)
class Ageing:
    """Of the time for a document during `span_s` of load, in shares of its mean."""

    end: float  # by which it is above that mean at the end
    rise: float  # that goes on; none where it was one step
    noise: Variance  # of one block
    blocks: int
    span_s: float

    def kept(self, after_s: float) -> Estimate:
        """The share of the mean speed that is left after so much more load. A slower server also ages more slowly."""
        margin = (self.noise * (12 / self.blocks)).margin(ALPHA)  # of a straight line's rise

        def share(error: float) -> float:
            end, rise = 1 + max(self.end + error / 2, 0), max(self.rise + error, 0)
            return 1 / math.sqrt(end**2 + 2 * rise * max(after_s, 0) / self.span_s)

        return Estimate(share(0), share(margin), share(-margin))

    def times(self, share: float) -> "Ageing":
        return replace(self, end=self.end * share, rise=self.rise * share, noise=self.noise * share**2)


def fit(costs: Floats, load_s: float, least: float = 0) -> Ageing | None:
    """Of the later part of costs in equal blocks of time. None unless a rise that matters is shown, and goes on.

    A slow rise may show only over the whole load. It counts if the later part has kept most of its pace.
    """
    if len(costs) < _MIN_BLOCKS:
        return None
    part = costs[later(len(costs))]
    whole, late, share = _Trend.of(costs), _Trend.of(part), len(part) / len(costs)
    if not (late.is_shown(least) or (whole.is_shown(least) and late.slope > _KEPT_PACE * share * whole.slope)):
        return None
    rise = min(float(np.ptp(late.levels) - np.diff(late.levels).max()), late.slope)
    one_step = rise < late.slope / 3
    return Ageing(float(late.levels[-1]) - 1, 0 if one_step else late.slope, late.noise, len(part), load_s * share)


def has_risen(costs: Floats) -> bool:
    return len(costs) >= _MIN_BLOCKS and _Trend.of(costs).is_shown(0)


def later(count: int) -> slice:
    return slice(-max(round(LATER * count), _MIN_BLOCKS), None)


@dataclass(frozen=True)
class _Trend:
    """In shares of the mean. The noise is what an isotonic fit leaves: a rise that never lets up is no noise."""

    levels: Floats
    slope: float  # by least squares, from the first block to the last
    noise: Variance  # of one block
    margin: float  # of the slope; wider than usual, since the fit has taken some of the noise

    @classmethod
    def of(cls, costs: Floats) -> "_Trend":
        shares, places = costs / costs.mean(), np.linspace(-0.5, 0.5, len(costs))
        levels, power = isotonic_regression(shares).x, float(places @ places)
        levels[-2:] = levels[-2:].mean()  # one slow block at the end is no level
        fitted = min(len(np.unique(levels)), len(costs) // 2)
        noise = Variance(long_run_variance(shares - levels, fitted), len(costs) - fitted)
        return cls(levels, float(places @ shares) / power, noise, (noise * (1 / power)).margin(ALPHA / 5))

    def is_shown(self, least: float) -> bool:
        return self.slope > max(self.margin, thresholds.TUNE_AGEING + least)


def of(run: Run) -> Ageing | None:
    """By time or by CPU, whichever shows more. A busy host blurs the first, and hardly the second."""
    found = filter(None, [_by_time(run), _by_cpu(run)])
    return max(found, key=lambda each: -each.kept(thresholds.TUNE_HORIZON_S).value, default=None)


def onset(run: Run) -> int:
    """The requests that it had served when it began to slow, by a step or else gradually. 0 if it hardly did."""
    costs, starts = _course(run)
    if not len(costs):
        return 0
    logs = np.log(isotonic_regression(costs).x)
    logs -= logs[:2].mean()
    if logs[-1] < _SHOWS:
        return 0
    steps = np.diff(logs)
    block = steps.argmax() + 1 if steps.max() > logs[-1] / 3 else np.argmax(logs > _BEGUN)
    return int((run.history.requests["start"] < starts[block]).sum())


def _course(run: Run) -> tuple[Floats, Floats]:
    """For equal blocks of time: how long the same documents took, as a ratio, and when the block began."""
    judged, none = run.traffic[run.traffic.judged], np.empty(0)
    if not judged.ok.any():
        return none, none
    sample = speed.log_times(run.history, judged, judged.ok, stand_ins=False)
    if (count := min(len(sample.values) // _BLOCK_REQUESTS, _BLOCKS)) < _MIN_BLOCKS:
        return none, none
    slowness, starts = speed.slowness(replace(sample, queue=np.zeros_like(sample.queue))), sample.requests.start
    blocks = pd.DataFrame({"log": slowness, "start": starts}).groupby(speed.time_blocks(starts, count))
    return np.exp(blocks["log"].mean().to_numpy()), blocks["start"].min().to_numpy()


def by_neighbours(history: History) -> float:
    """The rise in time over the later part of the load that other work can explain, steady or growing."""
    early, late = (Neighbours.of(history, *half) for half in _halves(history))
    return 2 * (Neighbours.of(history).noise + max(late.explains(early)[0], 0))


def _halves(history: History) -> tuple[cpu.Period, cpu.Period]:
    """Of the later part of the load."""
    start, middle = (1 - LATER) * history.length_s, (1 - LATER / 2) * history.length_s
    return (start, middle), (middle, history.length_s)


def _by_time(run: Run) -> Ageing | None:
    return fit(_course(run)[0], run.history.load_s, by_neighbours(run.history))


def _by_cpu(run: Run) -> Ageing | None:
    """Of the instances together. It slows them as far as their time is spent on a core or waiting for one."""
    history, usages = run.history, [each for each in run.usages if each.judged]
    if not usages or min(np.median(each.cpu_s * each.requests) for each in usages) < _BLOCK_CPU_S:
        return None
    count = min(len(each.cpu_s) for each in usages)
    costs, exposure = np.mean([each.cpu_s[-count:] for each in usages], axis=0), Neighbours.of(history).exposure
    crowding = float(np.nan_to_num(cpu.Change.of(usages, _halves(history)).crowding))
    if not exposure > 0:
        return None
    found = fit(costs, history.load_s, crowding + thresholds.TUNE_AGEING * (1 / exposure - 1))
    return found and found.times(exposure)
