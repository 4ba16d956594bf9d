"""From what was measured to what a demand needs. What is not known is None."""

import math
from dataclasses import dataclass, field, replace

from scipy import special

from soak.analysis.capacity.steps import Mix, Step, serving
from soak.history import History
from soak.model.findings import Diagnosis
from soak.model.thresholds import CARD_MEMORY_SHARE, IDLE_CARD_PCT, MIN_MTBF_RESTARTS, SPARES_ENOUGH, SURVIVING_SHARE
from soak.scenario.capacity import Capacity

_DAY_S = 86400


@dataclass(frozen=True)
class Fit:
    """How many instances a card's memory holds. Of the card on which the fewest fit."""

    unit: str  # "MB", or "%" where the tool gives only that
    instance_peak: float
    total: float
    instances: int
    by_process: bool  # else the card's peak was shared out among its instances, the driver's part included


@dataclass(frozen=True)
class Upkeep:
    """What a soak run's failures and growth call for."""

    length_s: float
    failures: int
    mtbf_s: float  # with no failure, its lower bound
    mtbf_low_s: float
    causes: int  # of the failures
    most_at_once: int  # instances that one of them took down
    restart_every_s: float | None
    restart_for: str | None  # the kind of finding, or "failures"
    failures_with_age: bool  # else a planned restart will not prevent them
    restart_takes_s: float
    restart_measured: bool
    same_service: bool

    @property
    def too_short(self) -> bool:
        """With no failure seen, so low a bound on the MTBF says more of the run than of the service."""
        return not self.failures and self.mtbf_s < MIN_MTBF_RESTARTS * self.restart_takes_s

    def spares(self, instances: int) -> int:
        """Instances that are down seldom outnumber these, even at the MTBF's lower bound.

        Failures take them in groups as large as the largest that was seen, and planned restarts one by one.
        """
        failing, planned = (self.restart_takes_s / each for each in (self.mtbf_low_s, self.restart_every_s or math.inf))
        if (group := self.most_at_once) <= 1:
            return _down(instances, failing + planned)
        return min(group, instances) * _down(math.ceil(instances / group), failing) + _down(instances, planned)


def _down(needed: int, odds: float) -> int:
    """A negative binomial quantile: how many are down, each with these odds, beside so many that are up."""
    up = 1 / (1 + odds)
    return 0 if up**needed >= SPARES_ENOUGH else math.ceil(special.nbdtrik(SPARES_ENOUGH, needed, up))


@dataclass(frozen=True)
class Sizing:
    """Each instance and card is taken to do what it did at the load of `workers`.

    A range holds the counts for the two ends of that load's prediction interval. The other counts are for its middle.
    """

    workers: int
    pages_per_s: float
    measured_instances: int
    measured_cards: int | None
    peak_pages_per_s: float
    instances: int  # for the peak, with headroom
    cards: int | None
    spare_instances: int | None
    total_instances: int  # with the spares and one card lost; where the cards are not known, one instance lost
    total_cards: int | None
    ranges: dict[str, tuple[int, int] | None] = field(default_factory=dict)  # of the five counts above


def size(history: History, step: Step, mix: Mix, wanted: Capacity, upkeep: Upkeep | None) -> Sizing | None:
    rate = mix.in_pages(step.predicted)
    if not (wanted.pages_per_day and rate.low > 0):
        return None
    peak = wanted.pages_per_day / _DAY_S * wanted.peak_factor
    loaded, cards = len(step.targets), cards_of(history, step)

    def at(pages_per_s: float) -> Sizing:
        instances = math.ceil(peak / (1 - wanted.headroom / 100) / (pages_per_s / loaded))
        spares = upkeep.spares(instances) if upkeep and not upkeep.too_short else None
        total = instances + (spares or 0)
        if not cards:
            return Sizing(step.workers, pages_per_s, loaded, None, peak, instances, None, spares, total + 1, None)
        needed, total_cards = math.ceil(instances * cards / loaded), math.ceil(total * cards / loaded) + 1
        # Cards are filled alike, so the one that is lost takes a full share with it.
        total = max(total + math.ceil(loaded / cards), total_cards)
        return Sizing(step.workers, pages_per_s, loaded, cards, peak, instances, needed, spares, total, total_cards)

    fewest, most = vars(at(rate.high)), vars(at(rate.low))
    counts = ("instances", "cards", "spare_instances", "total_instances", "total_cards")
    ranges = {name: None if most[name] is None else (fewest[name], most[name]) for name in counts}
    return replace(at(rate.value), ranges=ranges)


def cards_of(history: History, step: Step) -> int:
    """Those that the step's instances run on or, where that is not known, those that it kept working."""
    places = history.targets.loc[history.targets["target"].isin(step.targets), ["host", "card"]]
    if places["card"].notna().all():
        return len(places.drop_duplicates())
    return len({(card.device.host, card.device.card) for card in step.cards if card.util_pct >= IDLE_CARD_PCT})


def fit(history: History) -> Fit | None:
    devices = serving(history, history.devices)
    peaks = devices.groupby(["host", "card", "chip"], observed=True)[["mem_used_mb", "mem_total_mb", "mem_used_pct"]]
    own = history.processes.groupby("target", observed=True)["card_mem_mb"].max().dropna()
    placed = history.targets.fillna({"chip": 0}).groupby(["host", "card", "chip"], observed=True)["target"]
    residents = {place: list(targets) for place, targets in placed}
    fits = []
    for place, used, total, used_pct in peaks.max().itertuples():
        if not (targets := residents.get(place)):
            continue
        unit, used, total = ("MB", used, total) if used > 0 and total > 0 else ("%", used_pct, 100.0)
        by_process = unit == "MB" and all(own.get(target, 0) > 0 for target in targets)
        each = float(own[targets].max()) if by_process else used / len(targets)
        others = max(used - own[targets].sum(), 0) if by_process else 0
        if each > 0:
            fits.append(
                Fit(unit, each, total, max(math.floor((CARD_MEMORY_SHARE * total - others) / each), 1), by_process)
            )
    return min(fits, key=lambda each: each.instances, default=None)


def upkeep_of(soak: History, diagnosis: Diagnosis, measured: History, wanted: Capacity) -> Upkeep | None:
    """Restart at half the age at which trouble was seen, or is due."""
    survival = diagnosis.survival
    if survival is None or survival.mtbf_s.low <= 0:
        return None
    ages: list[tuple[float, str]] = []
    for finding in diagnosis.findings:
        if (growth := finding.growth) and growth.lasts_s is not None and not growth.path:  # a restart frees no disk
            ages.append((growth.lasts_s, finding.kind))
        elif growth and finding.kind == "memory_leak":
            ages.append((2 * soak.length_s, finding.kind))  # no limit is known, so stay within what was seen
        elif finding.kind in ("slowdown", "success_decline", "output_drift"):
            ages.append((max(finding.onset_s, soak.length_s / 10), finding.kind))
    # One that never worked did not wear out.
    deaths = [(age, left.value) for age, left in zip(survival.times_s, survival.surviving, strict=True) if age > 0]
    ages += [(age, "failures") for age, left in deaths if left < SURVIVING_SHARE][:1]
    # Were failures as likely at any age, so long a time without one would be rare.
    with_age = (
        bool(deaths) and math.exp(-survival.causes * survival.instances * deaths[0][0] / survival.exposure_s) < 0.05
    )
    age, reason = min(ages, default=(math.inf, None))
    took = diagnosis.recovery.recover_s if diagnosis.recovery else None
    return Upkeep(
        length_s=soak.length_s,
        failures=survival.failures,
        mtbf_s=survival.mtbf_s.value if survival.failures else survival.mtbf_s.low,
        mtbf_low_s=survival.mtbf_s.low,
        causes=survival.causes,
        most_at_once=survival.most_at_once,
        restart_every_s=age / 2 if 0 < age < math.inf else None,
        restart_for=reason,
        failures_with_age=with_age,
        restart_takes_s=took.value if took else wanted.restart_takes,
        restart_measured=took is not None,
        same_service=_service(soak) == _service(measured) or "scenario" not in soak.meta,
    )


def _service(history: History) -> tuple[object, ...]:
    scenario = history.meta.get("scenario", {})
    return set(history.targets["version"].dropna()), scenario.get("backend"), scenario.get("options"), history.simulated
