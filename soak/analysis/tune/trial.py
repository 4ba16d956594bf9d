"""One setting under one load: its speed, and whether its run earned a place."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from soak.analysis import heading
from soak.analysis.capacity.scatter import Scatter
from soak.analysis.capacity.steps import Mix, Step, step_of, trial_of
from soak.analysis.capacity.throughput import StepRun, costs_of, measure
from soak.analysis.claims import Tolerance, assess, load
from soak.analysis.estimates import clopper_pearson
from soak.analysis.gate import changes, texts
from soak.analysis.gate.neighbours import Neighbours
from soak.analysis.gate.results import Uncertainty
from soak.analysis.gate.samples import Run
from soak.analysis.tune import knee
from soak.history import FRAMES, TIMES, History
from soak.model import thresholds
from soak.model.claims import Check, Claim, Verdict, decide
from soak.model.findings import Estimate
from soak.model.tuning import Failure
from soak.scenario.capacity import Capacity
from soak.scenario.gate import Gate
from soak.scenario.tune import Tune

RejectionKind = Failure | Literal["unsound", "cached", "less_text", "other_text", "latency", "memory"]


@dataclass(frozen=True)
class Rejection:
    kind: RejectionKind
    value: float = math.nan  # in percent, seconds or MB
    words: str = ""  # the server's own
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Terms:
    """What all the trials of a search are judged by."""

    tune: Tune
    horizon_s: float  # of load, at the end of which a setting that ages is ranked
    gate: Gate = field(default_factory=Gate)

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance.of(self.gate)


@dataclass(frozen=True, eq=False)
class Trial:
    """`history` is that of the setting's own instances. `held` are the steps at its chosen load, by their numbers."""

    name: str
    history: History
    held: Mapping[int, StepRun]
    terms: Terms
    knee_steps: Mapping[int, StepRun] = field(default_factory=dict)
    is_today: bool = False

    @classmethod
    def alone(cls, name: str, history: History, terms: Terms, *, is_today: bool) -> "Trial":
        """Of a run that looked for the knee, and then held it as its last step."""
        *before, last = ((number, trial_of(history, number)) for number in history.meta["tune_steps"])
        return cls(name, history, dict([last]), terms, dict(before), is_today)

    @cached_property
    def run(self) -> Run:
        return Run(_during(self.history, self.held))

    @cached_property
    def claims(self) -> tuple[Claim, ...]:
        return assess(self.run, self.terms.tolerance)

    @cached_property
    def verdict(self) -> Verdict:
        """Ageing lowers a setting's rank, and so is left out."""
        claims = (
            replace(claim, checks=tuple(each for each in claim.checks if each.kind != "slowdown"))
            for claim in self.claims
        )
        return decide(claim for claim in claims if claim.checks)

    @cached_property
    def slowed(self) -> bool:
        """Its run's own verdict says so."""
        checks = (each for claim in self.claims for each in claim.checks)
        return any(each.kind == "slowdown" and each.status == "refuted" for each in checks)

    @cached_property
    def mix(self) -> Mix:
        return Mix.of(self.history, costs_of([*self.knee_steps.values(), *self.held.values()]))

    @cached_property
    def step(self) -> Step:
        """The later part of its load or, if that was too much for the latency target, a lighter step that was not."""
        steps, slo = dict(self.held), self.terms.tune.slo_p95
        if len(steps) == 1:
            steps = {number: _later(each) for number, each in steps.items()}
        step = self._pooled(steps)
        lighter = {number: each for number, each in self.knee_steps.items() if each.workers < step.workers}
        wanted = Capacity().model_copy(update={"slo_p95": slo})
        if slo and step.p95_s.value > slo and (workers := knee.best_load(list(lighter.values()), wanted)):
            return self._pooled({number: each for number, each in lighter.items() if each.workers == workers})
        return step

    def _pooled(self, steps: Mapping[int, StepRun]) -> Step:
        scatter = Scatter.of([[measure(each, self.mix.costs) for each in steps.values()]])
        return step_of(self.history, steps, self.mix, scatter, Neighbours.of(self.run.history).noise)

    @property
    def load_s(self) -> float:
        return sum(each.end - each.start for each in self.held.values())

    @property
    def pages(self) -> float:
        """Of the mean document. Where none could be counted, a document stands for a page."""
        return self.mix.pages if self.mix.pages > 0 else 1.0

    @property
    def speed(self) -> Estimate:
        """Pages a second, with the prediction interval of another run like it."""
        docs = self.step.predicted
        return Estimate(docs.value * self.pages, docs.low * self.pages, docs.high * self.pages)

    @cached_property
    def ageing(self) -> heading.Ageing | None:
        return heading.of(self.run)

    @property
    def instances(self) -> int:
        return len(self.history.targets)

    @cached_property
    def onset(self) -> float:
        """In requests to each instance, as `served` is, since each process ages by its own work."""
        return heading.onset(self.run) / self.instances

    @property
    def life_s(self) -> float:
        """Under any load, with the waits for the last answers of each step."""
        steps = self.history.load.groupby("step")
        return float((steps["end"].max() - steps["start"].min()).sum())

    @property
    def served(self) -> float:
        return len(self.history.requests) / self.instances

    @property
    def lasting(self) -> Estimate:
        """Its speed at the horizon."""
        if not self.ageing:
            return self.speed
        now, kept = self.speed, self.ageing.kept(self.terms.horizon_s - self.load_s)
        return Estimate(now.value * kept.value, now.low * kept.low, now.high * kept.high)

    @cached_property
    def process_mb(self) -> float:
        """Of all its instances, each at its peak."""
        processes = self.run.history.processes
        return float(processes.groupby("target", observed=True)["rss_mb"].max().sum(min_count=1))

    @cached_property
    def card_mb(self) -> float:
        """The peak of the fullest of its cards. NaN unless it is known to use one."""
        placed = self.history.targets["card"].notna().all()
        return float(self.history.devices["mem_used_mb"].max()) if placed else math.nan

    @property
    def memory_mb(self) -> float:
        return self.card_mb if self.card_mb > 0 else self.process_mb

    @property
    def card_share(self) -> float:
        """Of the memory of the fullest card that it may have used; 0 where there is none."""
        cards = self.history.devices
        shares = (cards["mem_used_mb"] / cards["mem_total_mb"]).fillna(cards["mem_used_pct"] / 100)
        return float(np.nan_to_num(shares.max()))

    @cached_property
    def rejection(self) -> Rejection | None:
        """By its own run. Today's setting gets the benefit of the doubt, and any other does not."""
        # No trial is long enough to show that growth is only a cache.
        growing = [each for each in self.verdict.checks("not_shown") if each[1].kind == "memory_leak"]
        if unsound := self.verdict.checks("refuted") or growing:
            return Rejection("unsound", checks=tuple(check for _claim, check in unsound))
        if not self.step.point.rate:
            return Rejection("stalled")
        if load.cached(self.run):
            return Rejection("cached")
        p95, tune = self.step.p95_s, self.terms.tune
        if tune.slo_p95 and (p95.low if self.is_today else p95.value) > tune.slo_p95:
            return Rejection("latency", p95.value)
        # The sides of a confirmation share their cards, so only a trial alone shows what one of them takes.
        if tune.max_memory and self.knee_steps:
            limit_mb = tune.max_memory / 2**20
            if self.memory_mb > limit_mb or (math.isnan(self.memory_mb) and not self.is_today):
                return Rejection("memory", self.memory_mb)
        return None

    def text_against(self, other: "Trial") -> Rejection | None:
        """What a setting does to a scan's text shows only beside another's."""
        if (lost := self.text_lost(other)) is not None:
            return Rejection("less_text", lost)
        ours, theirs = (odd[~np.isnan(odd)] for odd in texts.odd_against(other.run, [self.run, other.run], alike=True))
        if not (len(ours) and len(theirs)):
            return None
        tolerance = self.terms.tolerance
        low = clopper_pearson(ours.sum(), len(ours) - ours.sum(), tolerance.alpha)[0]
        high = clopper_pearson(theirs.sum(), len(theirs) - theirs.sum(), tolerance.alpha)[1] if theirs.any() else 0
        return Rejection("other_text", 100 * float(ours.mean())) if 100 * (low - high) > tolerance.wrong_pct else None

    def text_lost(self, other: "Trial") -> float | None:
        """In percent, if it is shown to be past the gate's limit."""
        loss = changes.output_loss([self.run, other.run], Uncertainty(self.terms.tolerance.alpha, 0))
        limit = self.terms.gate.max_output_loss or thresholds.TOLERANCES["max_output_loss"]
        return loss.value if loss.bounds(1)[0] > limit else None


def _later(step: StepRun) -> StepRun:
    since = step.end - heading.LATER * (step.end - step.start)
    answers = [each for each in step.answers if each.end >= since]
    return StepRun(step.workers, since, step.end, answers) if len(answers) >= thresholds.MIN_STEP_ANSWERS else step


def _during(history: History, steps: Collection[int]) -> History:
    """As if these steps had been the whole load, and the other steps its warm-up."""
    spans = history.spans[history.spans["step"].isin(list(steps))].reset_index(drop=True)
    requests, began = history.requests, float(spans["start"].min())
    apart = (requests["phase"] == "load") & ~requests["step"].isin(list(steps))
    phases = requests["phase"].astype(object).mask(apart, "warmup").astype("category")
    frames = {name: frame for name, frame in vars(history).items() if name in FRAMES}
    frames |= {"spans": spans, "requests": requests.assign(phase=phases)}
    for name, frame in frames.items():
        frames[name] = frame.assign(**{column: frame[column] - began for column in TIMES if column in frame})
    return replace(history, origin=history.origin + began, **frames)
