"""All that a capacity run shows: what limits the service, whether it recovered, and what other loads would give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, geometric_mean

import numpy as np
import pandas as pd

from soak.analysis import heading
from soak.analysis.capacity import plan
from soak.analysis.capacity.limits import Limit, limits
from soak.analysis.capacity.scatter import Scatter
from soak.analysis.capacity.search import Curve
from soak.analysis.capacity.steps import UNKNOWN, Mix, Step, step_of, trial_of
from soak.analysis.capacity.throughput import StepRun, costs_of, measure
from soak.analysis.claims import refuted_during
from soak.analysis.gate.neighbours import Neighbours
from soak.analysis.gate.samples import Run
from soak.history import History
from soak.model import thresholds
from soak.model.findings import ClaimName, Diagnosis, Estimate
from soak.scenario.capacity import Capacity


@dataclass(frozen=True)
class Closing:
    """The return to a low load, once every load has been tried."""

    step: Step
    before: Step  # the first visit to that load
    later_share: float = 0.0  # the most that any revisit gave of what its load gave at first

    @property
    def share(self) -> float | None:
        return self.step.point.rate / self.before.point.rate if self.before.point.rate else None

    @property
    def recovered(self) -> bool | None:
        """None where the steps are too noisy to tell."""
        if self.share is None:
            return None
        now, then = self.step, self.before
        if now.refuted or not now.trial.passed or now.success_pct.high < then.success_pct.low:
            return False
        if self.share >= thresholds.RECOVERED_SHARE:
            return True
        if self.later_share >= thresholds.RECOVERED_SHARE:  # it was slow for a while, or its host was
            return None
        noise = math.hypot(now.point.error, then.point.error)
        return False if then.point.rate - now.point.rate > 3 * noise else None

    @property
    def drifted(self) -> bool:
        """The same load got another speed, so the steps between did not all meet the same service."""
        return not thresholds.RECOVERED_SHARE <= (self.share or 1) <= 1 / thresholds.RECOVERED_SHARE


@dataclass(frozen=True)
class Prediction:
    workers: int
    basis: str  # "measured", "interpolated", "extrapolated", or "unknown" where the steps cannot tell
    docs_per_s: Estimate = UNKNOWN
    p95_s: float = math.nan


@dataclass(frozen=True)
class Study:
    wanted: Capacity
    mix: Mix
    steps: Sequence[Step]  # by workers
    unsound: Sequence[Step]  # loads that are left out of `steps`, and so of all the rest
    curve: Curve
    closing: Closing | None  # None until every load has been tried
    finished: bool
    speed_left: float | None  # of a service that goes on slowing: the share of its first round's speed in its last
    most: Step | None  # the most load that stayed within the targets
    planned: Step | None  # the load to run each instance at
    cards: int  # that served it; 0 where they are not known
    neighbours: Neighbours
    limits: Sequence[Limit]
    predictions: Sequence[Prediction]
    sizing: plan.Sizing | None
    fit: plan.Fit | None
    upkeep: plan.Upkeep | None

    @property
    def tried(self) -> list[Step]:
        return sorted([*self.steps, *self.unsound], key=lambda step: step.workers)

    @property
    def ceiling(self) -> Estimate:
        """In documents a second."""
        return self.mix.docs_per_s(self.curve.ceiling, self.curve.scatter)

    @property
    def limited_by(self) -> str:
        """What keeps the plan from asking more of an instance: a `LimitKind`, a missed "target" or "success",
        an "unsound" heavier step, "nothing" or "unknown"."""
        if self.planned and not self.curve.knee and self.planned is self.steps[-1] and self.unsound:
            return "unsound"
        if self.planned and self.planned.workers < (self.curve.knee or self.steps[-1].workers):
            heavier = self.steps[self.steps.index(self.planned) + 1]
            if heavier.verdict(self.wanted) == "missed":
                return "target" if heavier.success_pct.value >= self.wanted.slo_success else "success"
        # Failures far past the knee are a warning, and not what holds the planned load. Full memory only explains them.
        kinds = [limit.kind for limit in self.limits]
        if holding := [kind for kind in kinds if kind not in ("failures", "memory")]:
            return holding[0]
        if "failures" in kinds:
            return "memory" if "memory" in kinds else "failures"
        return "unknown" if self.curve.knee else "nothing"

    @property
    def vague(self) -> bool:
        """The planned throughput's range is too wide to buy hardware by."""
        return bool(self.planned and self.planned.predicted.high > thresholds.VAGUE_RANGE * self.planned.predicted.low)

    @property
    def sparse(self) -> list[Step]:
        """Steps that were too short to be trusted."""

        def answers_needed(step: Step) -> float:
            at_once = step.point.rate * fmean(self.mix.costs.values())
            return max(thresholds.MIN_STEP_ROUNDS * at_once, thresholds.MIN_STEP_ANSWERS)

        working = [step for step in self.steps if step.trial.passed]
        return [step for step in working if len(step.trial.counted) < answers_needed(step) * len(step.visits)]


def study(
    history: History, wanted: Capacity, upkeep: plan.Upkeep | None = None, diagnosis: Diagnosis | None = None
) -> Study:
    """Only steps that were completed, and sound, count."""
    whole = Run(history, diagnosis)
    done = {number: trial_of(history, number) for number in history.meta.get("capacity_steps", [])}
    refuted = {number: _refuted(whole, trial, wanted) for number, trial in done.items()}
    trials = _sound(done, refuted)
    mix, curve = Mix.of(history, costs_of(list(trials.values()))), Curve.measured(list(trials.values()))
    neighbours = Neighbours.of(history)
    loads = ({n: run for n, run in trials.items() if run.workers == workers} for workers in curve.loads)
    steps = [step_of(history, runs, mix, curve.scatter, neighbours.noise) for runs in loads]
    first_unsound = {done[n].workers: n for n in reversed(done) if refuted[n] and done[n].workers not in curve.loads}
    unsound = [
        replace(step_of(history, {n: done[n]}, mix, Scatter()), refuted=refuted[n])
        for _workers, n in sorted(first_unsound.items())
    ]
    closing, number = None, history.meta.get("closing_step")
    if number is not None and (trial := trial_of(history, number)).workers in curve.loads:
        last = replace(step_of(history, {number: trial}, mix, Scatter()), refuted=_refuted(whole, trial, wanted))
        first = steps[curve.loads.index(last.workers)].number
        rates = ([point.rate for point in step.visits.values()] for step in steps)
        shares = [rate / earliest for earliest, *later in rates for rate in later if earliest]
        closing = Closing(last, step_of(history, {first: trials[first]}, mix, Scatter()), max(shares, default=0))
    good = [step for step in steps if step.verdict(wanted) != "missed"]
    left = speed_left(list(trials.values()), heading.by_neighbours(history))
    planned = None if left else _planned(good, curve.knee)
    return Study(
        wanted=wanted,
        mix=mix,
        steps=steps,
        unsound=unsound,
        curve=curve,
        closing=closing,
        finished=closing is not None and history.meta.get("state", "done") == "done",
        speed_left=left,
        most=good[-1] if good else None,
        planned=planned,
        cards=plan.cards_of(history, planned) if planned else 0,
        neighbours=neighbours,
        limits=list(limits(history, steps, curve)) if mix.costs else [],
        predictions=[
            Prediction(workers, "unknown") if left else predict(steps, curve, workers)
            for workers in wanted.predict or ()
            if steps
        ],
        sizing=plan.size(history, planned, mix, wanted, upkeep) if planned else None,
        fit=plan.fit(history),
        upkeep=upkeep,
    )


def speed_left(trials: Sequence[StepRun], by_neighbours: float = 0) -> float | None:
    """Where the visits show a slowing that goes on. No range can hold a later run then, so there is no plan.

    `trials` are in the order in which they were run, and `by_neighbours` is the rise that other work can explain.
    """
    costs = costs_of(trials)
    visits = pd.DataFrame([vars(measure(each, costs)) for each in trials], columns=["workers", "rate"], dtype=float)
    rates = visits.groupby("workers")["rate"]
    visits = visits[(rates.transform("size") > 1) & (rates.transform("min") > 0)]
    if visits.empty:
        return None
    # Each load's own speed is fitted beside a straight line, or it would take up the slowing within a round.
    loads, logs = pd.get_dummies(visits["workers"], dtype=float).to_numpy(), np.log(visits["rate"].to_numpy())
    usual = loads @ np.linalg.lstsq(np.column_stack([loads, visits.index]), logs, rcond=None)[0][:-1]
    ageing = heading.fit(np.exp(usual - logs), sum(each.end - each.start for each in trials), by_neighbours)
    rates = visits.groupby("workers")["rate"]
    return geometric_mean(rates.last() / rates.first()) if ageing and ageing.rise else None


def _refuted(run: Run, trial: StepRun, wanted: Capacity) -> tuple[ClaimName, ...]:
    """A step whose requests fail has measured just that, and misses its target. Here are those that only look well."""
    claims = tuple(refuted_during(run, trial.settled, trial.end))
    return claims if set(claims) - {"everyone_served"} or trial.within(None, wanted.slo_success) else ()


def _sound(done: Mapping[int, StepRun], refuted: Mapping[int, tuple[ClaimName, ...]]) -> dict[int, StepRun]:
    """Without the unsound visits, nor any other visit to a load at which a fault began."""
    faulty = [False, *(bool(refuted[number]) for number in done)]
    onsets = {
        trial.workers for trial, (before, now) in zip(done.values(), pairwise(faulty), strict=True) if now > before
    }
    return {number: trial for number, trial in done.items() if not refuted[number] and trial.workers not in onsets}


def _planned(good: Sequence[Step], knee: int | None) -> Step | None:
    """The knee, since more workers only wait. If it misses the targets, the best load below it that does not."""
    below = [step for step in good if step.workers <= (knee or math.inf)] or good[:1]
    return max(below, key=lambda step: (step.workers == knee, step.point.rate), default=None)


def predict(steps: Sequence[Step], curve: Curve, workers: int) -> Prediction:
    """By Little's law the mean latency follows from the throughput. The steps nearby say how far p95 lies above it."""
    if same := next((step for step in steps if step.workers == workers), None):
        return Prediction(workers, "measured", same.predicted, same.p95_s.value)
    loads = curve.loads
    above = next((step for step in steps if step.workers > workers), steps[-1])
    usable = [step for step in steps if step.trial.passed]
    rate = _rate(curve, workers)
    if not (above.point.rate and above.trial.passed and rate) or (workers > loads[-1] and curve.knee is None):
        return Prediction(workers, "unknown")
    places = [math.log(step.workers) for step in usable]
    ratios = [step.p95_s.value * curve.rates[loads.index(step.workers)] / step.workers for step in usable]
    p95_s = float(np.interp(math.log(workers), places, ratios)) * workers / rate
    if above.refused_pct >= thresholds.REFUSING_PCT:  # its queue is full, and can get no longer
        p95_s = min(p95_s, above.p95_s.value)
    factor = above.predicted.high / above.predicted.value
    basis = "interpolated" if loads[0] < workers < loads[-1] else "extrapolated"
    return Prediction(workers, basis, Estimate(rate, rate / factor, rate * factor), p95_s)


def _rate(curve: Curve, workers: int) -> float:
    loads, rates = curve.loads, curve.rates
    if workers < loads[0]:
        return rates[0] * workers / loads[0]
    smooth = float(np.interp(math.log(workers), np.log(loads), rates))
    if not curve.sharp or workers > loads[-1]:
        return smooth
    return min(rates[0] * workers / loads[0], rates[-1])
