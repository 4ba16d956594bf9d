"""A challenger against today's setting, on fresh servers: the gain that is reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from soak.analysis import heading
from soak.analysis.capacity.steps import trial_of
from soak.analysis.capacity.throughput import StepRun, costs_of, measure
from soak.analysis.estimates import Variance, long_run_variance
from soak.analysis.measures import Floats
from soak.analysis.tune.trial import Terms, Trial
from soak.history import History
from soak.model import thresholds
from soak.model.findings import Estimate


@dataclass(frozen=True)
class Gain:
    """The challenger's speed over that of today's setting, as ratios."""

    measured: Estimate
    heading: Estimate | None = None  # at the horizon, where one side ages more than the other
    today_slowed: bool = False  # by the verdict of its own run
    rounds: int = 0  # of turns; 0 where each side had the host to itself

    @property
    def falling(self) -> bool:
        return bool(self.heading and self.heading.value < self.measured.value)

    @property
    def ratio(self) -> Estimate:
        """It spans what was measured and where that is heading. A projection alone counts only with a verdict."""
        now, then = self.measured, self.heading
        if then is None:
            return now
        if self.today_slowed and now.low <= 1 and not self.falling:
            return then
        return Estimate(min(now.value, then.value), min(now.low, then.low), max(now.high, then.high))

    @property
    def is_real(self) -> bool:
        return self.ratio.low > 1 and self.ratio.value >= 1 + thresholds.TUNE_GAIN


def in_turns(name: str, history: History, terms: Terms) -> tuple[Trial, Trial, Gain | None]:
    """Today's side, the challenger's, and the gain, from rounds in which each was sent the same documents.

    The order in a round is random, so what the host does falls on both alike. What a process keeps for its whole life,
    such as its place in memory, does not, and is allowed for as the gate allows for it.
    """
    sides, rounds = history.meta["tune_sides"], history.meta["tune_rounds"]
    today, challenger = (
        Trial(name, history.only(sides[side]), _steps(history, [each[side] for each in rounds]), terms, {}, not side)
        for side in (0, 1)
    )
    costs = costs_of([*today.held.values(), *challenger.held.values()])
    rates = np.array([[measure(each, costs).rate for each in side.held.values()] for side in (today, challenger)])
    if len(rounds) < thresholds.TUNE_ROUNDS or not rates.any(axis=1).all():
        return today, challenger, None
    rates = np.maximum(rates, rates.max(axis=1, keepdims=True) / 100)  # for a turn in which nothing was answered
    ratios, ahead = rates[1] / rates[0], None
    changed = heading.has_risen(ratios) or heading.has_risen(1 / ratios)
    logs = np.log(ratios[heading.later(len(ratios))] if changed else ratios)
    measured = _mean(logs, terms)
    # The ratio is free of the host. The challenger's own requests show more, and are believed only against it.
    own = challenger.ageing if not today.ageing else None
    for ageing, side, power in (
        (heading.fit(ratios, today.load_s), today, -1),
        (own or heading.fit(1 / ratios, challenger.load_s), challenger, 1),
    ):
        if ageing:
            measured = _mean(np.log(ratios[heading.later(len(ratios))]), terms, None if own else ageing.noise)
            ahead = _times(measured, ageing.kept(terms.horizon_s - side.load_s), power)
    return today, challenger, Gain(measured, ahead, today.slowed, len(rounds))


def apart(todays: Sequence[Trial], challengers: Sequence[Trial]) -> Gain | None:
    """From trials that followed one another. Their drift does not cancel, so each pair must show the gain."""
    if not (pairs := list(zip(todays, challengers, strict=False))):
        return None
    measured = _spanning([_over(new.speed, old.speed) for old, new in pairs])
    ages = any(each.ageing for pair in pairs for each in pair)
    ahead = _spanning([_over(new.lasting, old.lasting) for old, new in pairs]) if ages else None
    return Gain(measured, ahead, all(each.slowed for each in todays))


def _steps(history: History, numbers: Sequence[int]) -> dict[int, StepRun]:
    return {number: trial_of(history, number) for number in numbers}


def _mean(logs: Floats, terms: Terms, noise: Variance | None = None) -> Estimate:
    """`noise` is that of one round, where their scatter holds a trend too."""
    rounds = (noise or Variance(long_run_variance(logs - logs.mean(), 1), len(logs) - 1)) * (1 / len(logs))
    margin = (rounds + Variance(2 * (terms.gate.run_noise / 100) ** 2)).margin(heading.ALPHA)
    return Estimate(*np.exp(logs.mean() + np.array([0, -margin, margin])).tolist())


def _times(one: Estimate, other: Estimate, power: int) -> Estimate:
    """`one` times a power of `other`, whose errors are independent."""
    down, up = sorted(power * math.log(end / other.value) for end in (other.low, other.high))
    value = one.value * other.value**power
    low, high = math.hypot(math.log(one.low / one.value), down), math.hypot(math.log(one.high / one.value), up)
    return Estimate(value, value / math.exp(low), value * math.exp(high))


def _over(new: Estimate, old: Estimate) -> Estimate:
    return _times(new, old, -1)


def _spanning(ratios: Sequence[Estimate]) -> Estimate:
    value = math.exp(fmean(math.log(each.value) for each in ratios))
    return Estimate(value, min(each.low for each in ratios), max(each.high for each in ratios))
