"""`failing_requests`: the failures of one error follow a feature of the requests, and not the instance.

`detect` runs before all other detectors, since a limit that refuses most files would otherwise look like a broken
instance. `periodic` runs after the breakdowns, which may come by the clock too. `leftover` runs last, with the features
that would otherwise take other detectors' findings from them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus

import numpy as np
import pandas as pd
from scipy import special

from soak.analysis import contrast, evidence, gradual
from soak.analysis.contrast import Rule, Scope, Strata
from soak.analysis.detectors import Case, proxies
from soak.analysis.estimates import share_pct
from soak.analysis.features import Feature, Features
from soak.analysis.parts import lost_behind_proxy
from soak.analysis.traffic import Ints, Mask, Traffic, document_names, runs, target_names
from soak.history import History
from soak.model import thresholds
from soak.model.errors import normal_words
from soak.model.findings import Finding, InCommon
from soak.model.records import OUTCOMES

_ERRORS = 8  # the commonest are searched one by one, and the rest as one
_WORDINGS = 500  # of which the normal form is worked out
_CAUSES = 3  # for one error
_ROUNDS = 2.5  # of failures, one after another, before a run of them is an outage
_DOCUMENTS = 20  # that a finding names


@dataclass(frozen=True)
class _Error:
    places: Ints
    text: str  # its status and its words
    timeout: bool


@dataclass(frozen=True)
class _Cause:
    in_common: InCommon
    scope: Scope
    failures: Ints  # that it explains


def detect(case: Case) -> list[Finding]:
    def causes(search: _Search) -> Iterator[_Cause]:
        return (cause for cause in search.causes() if not _is_breakdown(search.traffic, cause))

    misrouted = proxies.misrouted(case)
    history, traffic = case.history, case.unexplained
    open_ = traffic.judged & ~lost_behind_proxy(history, traffic, case.parts)
    aside = proxies.set_aside(history, traffic, open_)
    findings = _findings(case, open_ & ~aside, causes)
    findings = [proxies.with_set_aside(case, each, traffic[aside]) for each in findings]
    return [*misrouted, *(proxies.of_one_server(case, each) for each in findings)]


def _is_breakdown(traffic: Traffic, cause: _Cause) -> bool:
    """Whole kinds of document that fail here and pass elsewhere are for the instance's state machine to judge.

    So are instances that passed nothing at all.
    """
    failures = traffic[cause.failures]
    if not traffic.works[cause.failures].any():
        return True
    if cause.in_common.feature != "type":
        return False
    meanwhile = (traffic.start >= failures.start.min()) & (traffic.start <= failures.start.max())
    same = traffic.judged & meanwhile & np.isin(traffic.kind, np.unique(failures.kind))
    here = np.isin(traffic.target, np.unique(failures.target))
    return bool(traffic.ok[same & ~here].any() and traffic.failed[same & here].mean() >= thresholds.BROKEN_FAILURE_RATE)


def periodic(case: Case) -> list[Finding]:
    """Where a process is known to die again and again, such failures are that finding's."""
    dying = {target for each in case.findings if "restart_loop" in each.evidence.patterns for target in each.targets}
    found = _findings(case, case.unexplained.judged, _Search.periodic)
    return [each for each in found if not dying.issuperset(each.targets)]


def leftover(case: Case) -> list[Finding]:
    traffic, names = case.unexplained, list(case.history.targets["target"])
    open_ = traffic.judged
    for finding in case.findings:
        for target in finding.targets if finding.kind == "success_decline" else ():
            open_[traffic.place(names.index(target))] = False
    return _findings(case, open_, _Search.leftover)


def _findings(case: Case, open_: Mask, find: Callable[["_Search"], Iterator[_Cause]]) -> list[Finding]:
    history, traffic = case.history, case.unexplained
    if not (traffic.ok & open_).any():
        return []
    errors, causes = _errors(history, traffic, traffic.failed & open_), list[_Cause]()
    features, parts = Features(history, traffic), history.parts
    fronts = np.flatnonzero(history.targets["target"].isin(parts.loc[parts["proxy"].notna(), "target"]))
    for error in errors:
        wrong = np.zeros(len(traffic), bool)
        wrong[error.places] = True
        search = _Search(features, error, open_ & (traffic.ok | wrong), wrong, len(errors), fronts)
        for cause in find(search):
            causes = _merged(causes, cause)
    if causes:
        kept = np.ones(len(traffic), bool)
        kept[np.concatenate([cause.failures for cause in causes])] = False
        case.unexplained = traffic[kept]
    return [_finding(history, traffic, cause) for cause in causes]


def _errors(history: History, traffic: Traffic, failed: Mask) -> list[_Error]:
    """Failures by their outcome, status and words, the commonest first. Two errors may well have two causes."""
    places = np.flatnonzero(failed).astype(np.int32)
    if len(places) < thresholds.MIN_STREAK:
        return []
    rows, errors = traffic.row[places], history.requests["error"].cat
    codes = errors.codes.to_numpy()[rows].astype(np.int32) + 1
    counts, forms = np.bincount(codes), {"": 0}
    form = np.zeros(len(counts), np.int32)
    for code in np.argsort(-counts)[:_WORDINGS].tolist():
        if code and counts[code]:
            form[code] = forms.setdefault(normal_words(errors.categories[code - 1]), len(forms))
    status = np.nan_to_num(history.requests["status"].to_numpy()[rows]).clip(0, 999).astype(np.int16)
    outcome = traffic.outcome[places]
    unanswered = np.isin(outcome, [OUTCOMES.index("timeout"), OUTCOMES.index("connection_error")])
    group, keys = pd.factorize((np.where(unanswered, 0, form[codes]) * 1000 + status) * len(OUTCOMES) + outcome)
    sizes, found = np.bincount(group), []
    common = [each for each in np.argsort(-sizes, kind="stable")[:_ERRORS] if sizes[each] >= thresholds.MIN_STREAK]
    for each in common:
        rest, kind = divmod(int(keys[each]), len(OUTCOMES))
        text = f"{rest % 1000} {list(forms)[rest // 1000]}"
        found.append(_Error(places[group == each], text, OUTCOMES[kind] == "timeout"))
    rare = places[~np.isin(group, common)]
    return [*found, _Error(rare, "", timeout=True)] if len(rare) >= thresholds.MIN_STREAK else found


class _Search:
    """For the causes of one error, among the requests that had it or passed."""

    def __init__(
        self, features: Features, error: _Error, among: Mask, wrong: Mask, searches: int, proxies: Ints
    ) -> None:
        self.proxies = proxies  # the targets whose servers are watched behind them
        self.features, self.traffic, self.error = features, features.traffic, error
        self.among, self.wrong, self.searches = among, wrong, searches
        allowed = int(among.sum()) * (1 - thresholds.DEFAULT_SUCCESS_PCT / 100)
        self.tolerated = allowed + 3 * math.sqrt(allowed)  # failures, with room for chance

    def causes(self) -> Iterator[_Cause]:
        among, found = self.among, self._one_by_one()
        if all(rule.feature.name != "duration" for rule, _ in found) and (stated := self._stated_limit(among)):
            yield stated
            return
        if len(found) > 1 and self._mostly(found[1][1]):
            # A feature that goes with two causes may fit better than either, so look again without the second.
            self.among = among
            found = self._one_by_one(found[1][0])
        for _, cause in found:
            # Beside a soft edge, a feature that goes with the first would seem to be a second cause.
            yield cause if self._mostly(cause) else replace(cause, in_common=found[0][1].in_common)

    def _stated_limit(self, among: Mask) -> _Cause | None:
        """504s at one age name their own cause. They need no contrast, for which a queue leaves too few passes."""
        if not self.error.text.startswith(f"{HTTPStatus.GATEWAY_TIMEOUT:d} "):
            return None
        rest, self.among = self.among, among
        if self._time_limit(Strata(self.traffic, among, self.wrong)):
            self.among = among & ~self._outages
            limit = float(np.median(self.traffic.duration[self.wrong]))
            if cause := self._within(self.wrong, InCommon("duration", at_least=limit, value=limit)):
                return cause
        self.among = rest
        return None

    def _one_by_one(self, rule: Rule | None = None) -> list[tuple[Rule, _Cause]]:
        """Sequential covering: the requests that a rule covers are left out of the search for the next."""
        found: list[tuple[Rule, _Cause]] = []
        while len(found) < _CAUSES and (rule := rule or self._best()) and (cause := self._cause(rule)):
            found.append((rule, cause))
            rule = None
        return found

    def _best(self) -> Rule | None:
        strata = Strata(self.traffic, self.among, self.wrong)
        tried = [*self.features.of_documents, *self.features.of_load()]
        # A timeout is at soak's own deadline by definition, which says less than any other feature would.
        tried += [] if self.error.timeout else self._time_limit(strata)
        return strata.best(tried, self.error.text, self.searches)

    def leftover(self) -> Iterator[_Cause]:
        strata = Strata(self.traffic, self.among, self.wrong)
        if len(documents := strata.singled_out()):
            inside = np.isin(self.traffic.document, documents)
            yield from filter(None, [self._within(inside, InCommon("document"))])
        yield from filter(None, [self._episodes()])
        if self.error.timeout:
            strata = Strata(self.traffic, self.among, self.wrong)
            yield from filter(None, [self._cause(strata.best(self._time_limit(strata), "", self.searches))])

    def _time_limit(self, strata: Strata) -> list[Feature]:
        """Duration is a cause only where failures end at one age, and not because their instance or file hangs."""
        duration, wrong = self.features.duration, strata.wrong
        if not wrong.any():
            return []
        seconds = duration.values(strata.places)
        low, limit, high = np.quantile(seconds[wrong], [0.25, 0.5, 0.75])
        if high - low > thresholds.LIMIT_SPREAD * limit or self._outages[strata.places][wrong].mean() > 0.5:
            return []
        if duration.named_by(self.error.text):
            return [duration]
        documents = strata.document[wrong]
        always = (
            len(np.unique(documents)) < len(documents) / 2 and not np.isin(documents, strata.document[~wrong]).any()
        )
        neared = (seconds[~wrong] > 0.8 * limit).any()
        late = limit >= min(2 * self.traffic.usual_s, thresholds.MIN_LIVE_SILENCE_S)
        return [duration] if late and (neared or not always) else []

    @property
    def _outages(self) -> Mask:
        """Failures in runs too long for chance, at the rate at which one follows a success."""
        places, found = np.flatnonzero(self.among), np.zeros(len(self.among), bool)
        wrong = self.wrong[places]
        firsts, stops = runs(wrong)
        rate = (len(firsts) + 1) / ((~wrong).sum() + 2)
        long = (stops - firsts) * -math.log(min(rate, 0.999)) > math.log(len(places) / thresholds.STREAK_CHANCE)
        if long.any():
            long &= self._lasted(self.traffic[places], wrong, firsts, stops)
        found[places[wrong]] = np.repeat(long, stops - firsts)
        return found

    def _lasted(self, traffic: Traffic, wrong: Mask, firsts: Ints, stops: Ints) -> Mask:
        """Requests that wait together fail together, so a run must outlast a few of them.

        Behind a proxy whose servers stay up, one that ends by itself was a queue behind a long document.
        """
        span = np.maximum.reduceat(np.where(wrong, traffic.end, -np.inf), firsts) - traffic.start[firsts]
        target = traffic.target[firsts]
        proxied = np.isin(target, self.proxies)
        queue = proxied & (np.append(traffic.target, -1)[stops] == target)
        usual = np.maximum(traffic.duration[firsts], proxied * span[queue].max(initial=0))
        return np.asarray(~queue & (span >= _ROUNDS * usual))

    def _cause(self, rule: Rule | None) -> _Cause | None:
        if rule is None:
            return None
        inside = rule.holds(np.arange(len(self.traffic)))
        if rule.feature.name != "duration":
            return self._within(inside, rule.in_common(0))
        self.among = self.among & ~self._outages  # a hung instance behind the gateway keeps its own finding
        cut = inside & self.wrong & self.among
        if cut.sum() <= (0 if rule.feature.named_by(self.error.text) else self.tolerated):
            return None
        limit = float(np.median(rule.feature.values(np.flatnonzero(cut))))
        return self._within(inside, replace(rule.in_common(0), value=limit))

    def _within(self, inside: Mask, in_common: InCommon) -> _Cause | None:
        """It matters if most such requests fail, or so many that they alone exceed the tolerance."""
        failures = np.flatnonzero(inside & self.wrong & self.among)
        if len(failures) < thresholds.MIN_STREAK:
            return None
        scope = contrast.scope(self.traffic, self.among, self.wrong, inside)
        failures = scope.places[self.wrong[scope.places]]
        cause = _Cause(replace(in_common, others_pct=scope.others_pct), scope, failures)
        if not self._mostly(cause) and len(failures) <= self.tolerated:
            return None
        self.among = self.among & ~inside
        return cause

    def _mostly(self, cause: _Cause) -> bool:
        return 2 * len(cause.failures) >= len(cause.scope.places)

    def _episodes(self) -> _Cause | None:
        """Windows of time too short for a trend, and too mild for a breakdown."""
        places = np.flatnonzero(self.among)
        places = places[np.argsort(self.traffic.start[places], kind="stable")]
        wrong, inside = self.wrong[places], np.zeros(len(self.among), bool)
        for each in contrast.segments(wrong, thresholds.BROKEN_FAILURE_RATE, thresholds.WORKING_FAILURE_RATE):
            inside[places[each]] = wrong[each].sum() >= thresholds.EXTRA_FAILURES
        others = self.wrong[self.among & ~inside]
        if not inside.any() or self.wrong[inside].mean() < thresholds.CONTRAST_RATIO * others.sum() / (len(others) + 1):
            return None
        if (self.wrong & inside).sum() <= self.tolerated or not (cause := self._within(inside, InCommon("time"))):
            return None
        until = float(self.traffic.end[cause.failures].max())
        ended = (self.traffic.start[places] > until).sum() >= thresholds.EXTRA_FAILURES
        in_common = replace(cause.in_common, others_pct=100 * float(others.sum() / max(len(others), 1)))
        return _Cause(in_common, replace(cause.scope, until=until if ended else None), cause.failures)

    def periodic(self) -> Iterator[_Cause]:
        """Failures that come by the clock. By chance, under a third of the waits between them are near the median."""
        traffic, failures = self.traffic, np.flatnonzero(self.wrong & self.among)
        if len(failures) <= max(self.tolerated, thresholds.EXTRA_FAILURES):
            return
        places = np.flatnonzero(self.among)
        blows = np.searchsorted(places, failures)
        waits, steps, lags, spread = [], [], [], thresholds.PERIOD_SPREAD
        for target in np.unique(traffic.target[failures]):
            own = traffic.target[failures] == target
            ends = np.sort(traffic.end[failures[own]])
            gaps = np.diff(ends, prepend=-np.inf)
            firsts = ends[gaps > np.quantile(gaps[1:], 0.95) / 4] if len(ends) > 1 else ends  # one blow fails several
            waits += np.diff(firsts).tolist()
            lags.append(ends - firsts[np.searchsorted(firsts, ends, "right") - 1])
            steps += [np.ptp(blows[own]) / max(len(firsts) - 1, 1)]
        period = float(np.median(waits)) if waits else 0
        regular = int((np.abs(np.array(waits) - period) <= spread * period).sum())
        chance = special.bdtrc(regular - 1, len(waits), 1 / 3) * self.searches
        brief = np.quantile(np.concatenate(lags), 0.9) <= spread * period / 2  # longer ones are bursts of a decline
        if 3 * regular < 2 * len(waits) or np.median(steps) < 4 or not (brief and chance < thresholds.CONTRAST_CHANCE):
            return
        if cause := self._within(np.isin(traffic.target, traffic.target[failures]), InCommon("period", value=period)):
            yield replace(cause, in_common=replace(cause.in_common, others_pct=None))


def _merged(causes: list[_Cause], new: _Cause) -> list[_Cause]:
    """One cause may give several errors, which then share the feature."""
    for place, old in enumerate(causes):
        a, b = old.in_common, new.in_common
        alike = a.feature == b.feature and (a.at_most is None) == (b.at_most is None)
        alike &= a.value == b.value or not isinstance(a.value, str)
        if alike:
            scope = replace(old.scope, places=np.union1d(old.scope.places, new.scope.places))
            return [*causes[:place], _Cause(a, scope, np.union1d(old.failures, new.failures)), *causes[place + 1 :]]
    return [*causes, new]


def _finding(history: History, traffic: Traffic, cause: _Cause) -> Finding:
    failures, in_common = traffic[np.sort(cause.failures)], cause.in_common
    count = len(np.union1d(cause.scope.places, cause.failures))
    if in_common.feature == "duration":  # all that reach a limit fail, so the share is of all requests
        since = (
            traffic.judged & (traffic.start >= failures.start.min()) & (traffic.start <= (cause.scope.until or np.inf))
        )
        count, in_common = (
            int((since & np.isin(traffic.target, failures.target)).sum()),
            replace(in_common, others_pct=None),
        )
    shown, codes = gradual.causes(history, failures)
    documents, counts = np.unique(failures.document, return_counts=True)
    by_file = in_common.feature in ("type", "pages", "size", "name", "document")
    cards = evidence.placements(history)
    targets = np.unique(failures.target)
    return Finding(
        "failing_requests",
        onset_s=float(failures.start.min()),
        recovered_s=cause.scope.until,
        measure="failed_pct",
        size=share_pct(len(failures), count),
        samples=count,
        next_step="follow_feature",
        targets=target_names(history, targets),
        devices=evidence.cards_of(cards, targets),
        documents=document_names(history, documents[np.argsort(-counts, kind="stable")[: _DOCUMENTS * by_file]]),
        codes=codes,
        evidence=shown,
        in_common=in_common,
    )
