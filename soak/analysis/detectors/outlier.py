"""`outlier`: an instance fails more, or takes longer, than its peers.

A fault that was there from the start has no onset for a trend to show, so the peers are the control group.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from soak.analysis import evidence, gradual, speed
from soak.analysis.detectors import Case
from soak.analysis.estimates import around, mean_of, share_pct
from soak.analysis.measures import Floats
from soak.analysis.speed import Matched
from soak.analysis.traffic import Ints, Mask, Traffic, target_names
from soak.history import History
from soak.model import thresholds
from soak.model.findings import KINDS, Device, Evidence, Finding

_BLOCKS = 12
_MIN_REQUESTS = 8  # on an instance, for it to be compared


@dataclass(frozen=True)
class _Comparison:
    """Of one group of peers. Its arrays have a row for each of `targets`."""

    sample: Matched
    targets: Ints
    row: Ints  # of each request
    residuals: Floats  # each value, less the effects of its document and of the time
    gaps: Floats  # how far each instance is above each other one; NaN where the two cannot be compared

    def excess(self, peers: Mask, quantile: float = 0.5) -> Floats:
        return np.asarray(pd.DataFrame(self.gaps[:, peers].T).quantile(quantile, interpolation="lower"), float)

    def by_block(self, rows: Mask, peers: Mask) -> Floats:
        """The excess of some instances in each block of time that they shared with their peers."""
        block, residuals = speed.time_blocks(self.sample.requests.start, _BLOCKS), pd.Series(self.residuals)
        own, usual = (residuals[some[self.row]].groupby(block[some[self.row]]).mean() for some in (rows, peers))
        return np.asarray((own - usual).dropna(), np.float64)


def detect(case: Case) -> Iterator[Finding]:
    history, judged = case.history, case.unexplained[case.unexplained.judged]
    if not judged.ok.any() or len(history.targets) < 2:
        return
    cards = evidence.placements(history)
    failures = speed.matched(history, judged, judged.judged, judged.failed.astype(float), stand_ins=True)
    times = speed.log_times(history, judged, judged.ok, stand_ins=True)
    card_loads = _card_loads(history, failures, cards)
    named = _already_named(case)
    for group in _peer_groups(history, cards):
        for sample, failing in ((failures, True), (times, False)):
            compared = _compare(sample[np.isin(sample.requests.target, group)], None if failing else card_loads)
            if compared is None:
                continue
            least = thresholds.FAILURE_RISE if failing else speed.least(history, times, thresholds.OUTLIER_SLOWER)
            worse = _outliers(compared, least, failing, [cards[target] for target in compared.targets])
            new = ~history.targets["target"].iloc[compared.targets].isin(named).to_numpy()
            for rows, whole_card in _by_card(compared.targets, worse, new, cards):
                finding = _finding(history, compared, rows, ~worse, failing)
                devices = evidence.cards_of(cards, compared.targets[rows])
                named.update(finding.targets)
                if failing:
                    case.unexplained = case.unexplained[~np.isin(case.unexplained.target, compared.targets[rows])]
                if whole_card:
                    shown = replace(finding.evidence, patterns=("whole_card", *finding.evidence.patterns))
                    finding = replace(finding, evidence=shown, next_step="check_card")
                yield replace(finding, devices=devices)
            if not failing:
                yield from _stalling(history, compared, least, named, cards)


def _stalling(
    history: History, compared: _Comparison, least: float, named: set[str], cards: list[Device | None]
) -> Iterator[Finding]:
    """Logs of times hide a few very long ones. So stalls are counted as failures are, and weighed by the mean time."""
    usual = pd.Series(compared.residuals).groupby([compared.row, compared.sample.queue]).transform("median")
    stalled = compared.residuals - usual.to_numpy() > math.log(thresholds.STALL_TIMES)
    if not (counted := _compare(replace(compared.sample, values=stalled.astype(float)), None)):
        return
    often = _outliers(counted, thresholds.FAILURE_RISE, True, [cards[target] for target in counted.targets])
    peers = ~np.isin(compared.targets, counted.targets[often])
    ratios = np.exp(compared.residuals - np.median(compared.residuals))
    extra = replace(compared, residuals=ratios / ratios[peers[compared.row]].mean() - 1)
    rows = ~peers & (np.bincount(extra.row, extra.residuals) / np.bincount(extra.row) >= math.expm1(least))
    rows &= ~history.targets["target"].iloc[compared.targets].isin(named).to_numpy()
    if rows.any():
        finding, blocks = _finding(history, extra, rows, peers, failing=False), 100 * extra.by_block(rows, peers)
        values = {**finding.evidence.values, "stalled_pct": 100 * float(stalled[rows[compared.row]].mean())}
        yield replace(
            finding,
            size=mean_of(blocks),
            devices=evidence.cards_of(cards, compared.targets[rows]),
            evidence=replace(finding.evidence, patterns=(*finding.evidence.patterns, "stalls"), values=values),
        )


def _already_named(case: Case) -> set[str]:
    """Instances whose own finding would be told twice. One of the whole fleet, or a short outage, sets none apart."""
    named, length = set[str](), case.history.length_s
    for finding in case.findings:
        lasted = min(finding.recovered_s or length, length) - finding.onset_s
        own = finding.kind in ("slowdown", "success_decline") or (KINDS[finding.kind].breakdown and lasted > length / 4)
        if own and "fleet_wide" not in finding.evidence.patterns:
            named.update(finding.targets)
    return named


def _peer_groups(history: History, cards: list[Device | None]) -> list[list[int]]:
    """Instances of one `group`, or else of one version, card model and number of instances to a card."""
    samples = evidence.by_device(history.devices.dropna(subset="name").drop_duplicates(["host", "card", "chip"]))
    models = {device: frame["name"].iloc[0] for device, frame in samples.items()}
    stated = history.versions[history.versions["name"] == "mineru"]
    versions, sharing = dict(zip(stated["owner"], stated["value"], strict=True)), Counter(cards)
    groups: dict[object, list[int]] = {}
    columns = history.targets[["target", "peer_group", "version", "generation", "model"]]
    for place, (card, row) in enumerate(zip(cards, columns.itertuples(index=False), strict=True)):
        target, group, version, *served = map(evidence.known, row)
        alike = (version or versions.get(target), *served, card and (models.get(card), sharing[card]))
        groups.setdefault(group or alike, []).append(place)
    return [group for group in groups.values() if len(group) > 1]


def _card_loads(history: History, sample: Matched, cards: list[Device | None]) -> Floats:
    """For each instance, the log of the work open on its card, where workers set that and not the card's speed."""
    requests, count = sample.requests, len(cards)
    open_s = np.bincount(requests.target, requests.duration, count)
    each = pd.DataFrame({"start": requests.start, "found": sample.queue + 1}).groupby(requests.target)
    # Under closed load a request finds, with itself, as many open as there are on average (the arrival theorem).
    busy = pd.Series(open_s) / (each["start"].max() - each["start"].min()) / each["found"].mean()
    closed = history.requests["planned"].isna().all() and busy.median() > 0.85
    loads = [sum(open_s[n] for n in range(count) if cards[n] == card) if closed and card else 1 for card in cards]
    return np.log(np.maximum(loads, 1e-9))


def _compare(sample: Matched, card_loads: Floats | None) -> _Comparison | None:
    """Each pair of instances, on the documents that more than one got, and at the nearest concurrency.

    A busier instance may take longer in proportion to its own concurrency or to its card's. No such bound holds for
    failures, which have no `card_loads`: there it is compared only with those that were as busy.
    """
    on = pd.Series(sample.requests.target).groupby(sample.same)
    sample = sample[(on.transform("min") < on.transform("max")).to_numpy()]
    sample = sample[np.bincount(sample.requests.target)[sample.requests.target] >= _MIN_REQUESTS]
    targets, row = np.unique(sample.requests.target, return_inverse=True)
    if len(targets) < 2 or not np.ptp(sample.values):
        return None
    levels, level = np.unique(np.round(3 * np.log(sample.queue + 1)) / 3, return_inverse=True)
    cell, block = row * len(levels) + level, speed.time_blocks(sample.requests.start, 2 * _BLOCKS)
    left, effects = sample.values.copy(), np.zeros(len(row))
    for _ in range(8):  # backfitting; what could be either the documents' or the instance's goes to the documents
        for groups in (sample.same, block):
            left -= speed.group_means(left, groups)
        effect = speed.group_means(left, cell)
        left, effects = left - effect, effects + effect
    counts, means = np.zeros((2, len(targets), len(levels)))
    np.add.at(counts, (row, level), 1)
    means[row, level] = effects
    gaps = np.full((len(targets), len(targets)), np.nan)
    for peer in range(len(targets)):
        usual = np.flatnonzero(counts[peer] >= counts[peer].max() / 10)
        nearest = usual[np.abs(levels[:, None] - levels[usual]).argmin(1)]
        busier, weights = (levels - levels[nearest]).clip(0), counts
        if card_loads is None:
            busier, weights = 0 * busier, counts * (busier == 0)
        else:
            busier = np.maximum(busier, (card_loads[targets] - card_loads[targets[peer]])[:, None])
        enough = (weights.sum(1) >= counts.sum(1) / 4) & (np.arange(len(targets)) != peer)
        gaps[enough, peer] = (weights * (means - means[peer, nearest] - busier)).sum(1)[enough] / weights.sum(1)[enough]
    return _Comparison(sample, targets, row, left + effects, gaps)


def _outliers(compared: _Comparison, least: float, failing: bool, cards: list[Device | None]) -> Mask:
    """Those that are worse than the rest by much, beyond the rest's own spread, beyond chance, and for long."""
    everyone = np.ones(len(compared.targets), bool)
    # A few that pass show that the others could. A few that are quick may be skipping work, so speed goes by the many.
    rest = ~(compared.excess(everyone, 0.8 if failing else 0.6) >= 0.7 * least)
    if rest.all() or not rest.any():
        return ~everyone
    values, counts, excess = compared.sample.values, np.bincount(compared.row), compared.excess(rest)
    theirs = rest[compared.row]
    # The median difference of a pair estimates the standard deviation, and is robust (Rousseeuw and Croux, 1993).
    pairs = np.fmin(np.abs(compared.gaps), np.abs(compared.gaps.T))[np.ix_(rest, rest)]
    spread = float(np.nanmedian(pairs)) if np.isfinite(pairs).any() else 0
    needed = max(least, min(thresholds.OUTLIER_SPREADS, rest.sum()) * spread)  # a pair's spread may be luck
    if failing:
        needed = max(needed, (thresholds.OUTLIER_FAILURE_RATIO - 1) * values[theirs].mean())
        # The conditional binomial test: of the failures of both, would so many fall on this one?
        failed = np.bincount(compared.row, values)
        chance = special.betainc(failed.clip(1e-9), values[theirs].sum() + 1, counts / (counts + theirs.sum()))
    else:
        noise = np.std(compared.residuals - speed.group_means(compared.residuals, compared.row))
        errors = max(float(noise), 1e-9) * np.sqrt(1 / counts + 1 / theirs.sum())
        chance = special.stdtr(counts - 1, -excess / errors)
    sure = ~rest & (chance * len(rest) < thresholds.OUTLIER_CHANCE)  # with the Bonferroni correction
    for row in np.flatnonzero(sure):
        blocks = compared.by_block(np.arange(len(rest)) == row, rest)
        sure[row] = (blocks >= needed / 2).sum() >= max(3, thresholds.OUTLIER_HELD * len(blocks))
    if not (sure & (excess >= needed)).any():
        return ~everyone
    # Those that share a fault would otherwise be named in part: at about the least size, or the best of a bad card.
    worse = sure & (excess >= 0.7 * needed)
    bad: Counter[Device | None] = Counter(card for card, named in zip(cards, worse, strict=True) if card and named)
    return np.asarray(
        worse | (np.array([2 * bad[card] > cards.count(card) for card in cards]) & (excess >= needed / 2))
    )


def _by_card(targets: Ints, worse: Mask, new: Mask, cards: list[Device | None]) -> Iterator[tuple[Mask, bool]]:
    """Each card whose instances all stand out, and then the other instances that do. Those not `new` have a finding."""
    others = worse & new
    for card in evidence.cards_of(cards, targets[others]):
        here = np.array([cards[target] == card for target in targets])
        if (here & new).sum() > max(1, cards.count(card) / 2) and worse[here].all():
            others &= ~here
            yield here, True
    if others.any():
        yield others, False


def _finding(history: History, compared: _Comparison, rows: Mask, peers: Mask, failing: bool) -> Finding:
    own, theirs = rows[compared.row], peers[compared.row]
    requests, targets = compared.sample.requests[own], compared.targets[rows].tolist()
    onset = _onset(requests, compared.residuals[own] - compared.residuals[theirs].mean())
    values, later = {"peers": float(peers.sum())}, requests[requests.start >= onset]
    alone = ("one_peer",) if peers.sum() == 1 else ()
    if failing:
        values["peers_pct"] = 100 * float(compared.sample.values[theirs].mean())
        size, shown, codes = share_pct(later.failed.sum(), len(later)), *gradual.causes(history, later[later.failed])
    else:
        blocks, excess = compared.by_block(rows, peers), float(compared.excess(peers)[rows].mean())
        size = speed.extra_pct(around(excess, blocks.std(ddof=1) / math.sqrt(len(blocks)), len(blocks) - 1))
        unmatched = (requests.document < 0).all() and np.isnan(requests.column(history, "pages")).all()
        shown, codes = Evidence(patterns=("unmatched",) if unmatched else ()), ()
    return Finding(
        "outlier",
        onset_s=onset,
        measure="failed_pct" if failing else "slower_than_peers_pct",
        size=size,
        samples=len(later if failing else requests),
        next_step="compare_with_peers",
        targets=target_names(history, targets),
        codes=codes,
        evidence=replace(shown, patterns=shown.patterns + alone, values=values),
    )


def _onset(requests: Traffic, excess: Floats) -> float:
    """The start of the load, unless a cumulative sum shows a healthy period before the trouble."""
    order = np.argsort(requests.start)
    well = int(np.argmin(np.append(0, np.cumsum(excess[order] - excess.mean() / 2))))
    shown = well * excess.mean() ** 2 > 36 * excess.var()
    return float(requests.start[order[well]]) if shown else 0.0
