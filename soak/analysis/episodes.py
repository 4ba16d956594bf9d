"""Episodes in which one instance failed its requests: what its state machine saw, as far as hindsight confirms it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from soak.analysis.measures import Floats
from soak.analysis.traffic import Ints, Mask, Traffic, runs
from soak.model import thresholds
from soak.model.instance_health import GROUPS, FailureCusum, FailureStreak, Kind, log_likelihood_ratio, shed, supported
from soak.model.records import DocumentKind

_KINDS: tuple[Kind, ...] = (*get_args(DocumentKind), None)  # by `Traffic.kind`


@dataclass(frozen=True)
class Episode:
    """It began between `earliest` and `latest`, most likely at `onset`."""

    target: int
    earliest: float
    onset: float
    latest: float
    until: float  # infinite if it had not come back by the end
    hung: bool = False
    crashes: int = 0  # times that its process was started again, and not by soak
    restarted: bool = False  # soak's restart command ended it
    flapping: bool = False  # the run ended during it, but it was no longer than those that the instance came back from

    @property
    def lasting(self) -> bool:
        return math.isinf(self.until) and not self.flapping


@dataclass(frozen=True)
class _Usual:
    """What a run's requests are like while nothing is broken."""

    failing: float
    requests: int
    length_s: float


def failing(traffic: Traffic, faults: dict[int, Floats], length_s: float) -> list[Episode]:
    """`faults` holds the times at which each target logged a lasting fault, which lets fewer failures suffice."""
    passed = [_KINDS[kind] for kind in np.unique(traffic.kind[traffic.ok])]
    counts = np.array([[supported(kind, passed, works=works) for kind in _KINDS] for works in (False, True)])
    counted = np.where(traffic.works, counts[1][traffic.kind], counts[0][traffic.kind]) & ~_shed(traffic)
    judged = traffic.ok | (traffic.failed & counted)
    usual = _Usual(_working_rate(traffic, spared=1, among=judged), int(judged.sum()), length_s)
    found: list[Episode] = []
    for target in np.unique(traffic.target[judged]).tolist():
        mine, logged = traffic.on(target)[judged[traffic.place(target)]], faults.get(target, np.empty(0))
        found += _episodes(mine, usual, logged)
        kinds = {_KINDS[kind] for kind in np.unique(mine.kind)}
        for group in dict.fromkeys(
            tuple(kind in kinds and kind in each for kind in _KINDS) for each in GROUPS.values()
        ):
            same = np.array(group)[mine.kind]
            if (mine.failed & same).any() and (mine.ok & ~same).any():
                # What a request outside the group did, where one came right after the group's.
                others = np.append(np.where(same[1:], 0, np.where(mine.ok[1:], 1, -1)), 0)
                found += _episodes(mine[same], usual, logged, others[same])
    return found


def merged(episodes: list[Episode], length_s: float) -> list[Episode]:
    """Join an instance's episodes where they overlap, each named by how it began, and tell flapping from lasting."""
    joined: list[Episode] = []
    for episode in sorted(episodes, key=lambda e: (e.target, e.onset)):
        last = joined[-1] if joined else None
        if last and last.target == episode.target and episode.onset <= last.until:
            until, restarted = max(last.until, episode.until), last.restarted or episode.restarted
            joined[-1] = replace(last, until=until, crashes=last.crashes + episode.crashes, restarted=restarted)
        else:
            joined.append(episode)
    lengths: dict[int, list[float]] = defaultdict(list)
    for place, episode in enumerate(joined):
        earlier = lengths[episode.target]
        if not episode.lasting and not episode.restarted:
            earlier.append(episode.until - episode.earliest)
        elif episode.lasting and len(earlier) >= 2:
            flapping = length_s - episode.onset <= thresholds.FLAP_LENGTH_FACTOR * max(earlier)
            joined[place] = replace(episode, flapping=flapping)
    return joined


def during(traffic: Traffic, episodes: list[Episode]) -> Ints:
    """Where the requests lie that these episodes explain."""
    found = [np.empty(0, np.int64), *(place.start + np.flatnonzero(hit) for place, hit in _hit(traffic, episodes))]
    places = np.sort(np.concatenate(found))
    return places[np.diff(places, prepend=-1) > 0]


def outside(traffic: Traffic, episodes: list[Episode]) -> Mask:
    clear = np.ones(len(traffic), bool)
    for place, hit in _hit(traffic, episodes):
        clear[place] &= ~hit
    return clear


def _hit(traffic: Traffic, episodes: list[Episode]) -> Iterator[tuple[slice, Mask]]:
    for episode in episodes:
        place = traffic.place(episode.target, episode.onset - traffic.longest_s, episode.until)
        yield place, ~(traffic.end[place] < episode.onset)


def _working_rate(judged: Traffic, spared: int, among: Mask | bool = True) -> float:
    """The failure rate right after a success of the same sort, less the `spared` that may begin a breakdown."""
    sorts = ((judged.failed[sort], judged.ok[sort]) for sort in (judged.on_card & among, ~judged.on_card & among))
    after_success = np.concatenate([failed[1:][ok[:-1]] for failed, ok in sorts])
    rate = float((max(after_success.sum() - spared, 0) + 0.1) / (len(after_success) + 10))
    return rate if rate < 0.5 else thresholds.BURST_FAILURE_RATE  # where most fail, nothing is in working order


def _shed(traffic: Traffic) -> Mask:
    refused = traffic.had("overloaded")
    for target in np.unique(traffic.target[refused]):
        place = traffic.place(target)
        mine = traffic[place]
        refused[place] &= shed(mine.start, np.maximum.accumulate(np.where(mine.ok, mine.end, -np.inf)))
    return refused


def _episodes(mine: Traffic, usual: _Usual, logged: Floats, others: Ints | None = None) -> list[Episode]:
    own = replace(usual, failing=max(usual.failing, _working_rate(mine, spared=2)))
    confirmed, bursts, stray = [], [], int(mine.failed.sum())
    found = list(_majorities(mine.failed, max(usual.failing, thresholds.WORKING_FAILURE_RATE)))
    for first, stop in found:
        inside = mine[first:stop]
        failures = inside[inside.failed]
        if len(failures) < 2 or failures.start[-1] < failures.end.min():
            continue  # one blow that hit every open request; nothing was tried again
        episode = _place(mine, first, stop, last=stop == found[-1][1])
        if others is not None:
            # Unless other documents passed meanwhile, the view of all requests is the sharper one.
            meanwhile = others[first:stop][inside.failed]
            if (meanwhile if episode.lasting else meanwhile[1:-1]).sum() <= 0:
                continue
        shown = _between(logged, episode.earliest - 1, episode.latest + mine.usual_s + 1)
        if _stands_out(inside, usual, episode.lasting) or _short_but_sure(episode, inside, own, shown):
            confirmed.append(episode)
            stray -= len(failures)
        elif len(failures) > 2:
            bursts.append((episode, len(failures) * (inside.failed.mean() >= thresholds.SHORT_FAILURE_RATE)))
    # Bursts too short to count one by one are flapping beside others that do, or if many hold most of its failures.
    down_s = sum(min(e.until, usual.length_s) - e.onset for e in [*confirmed, *(burst for burst, _ in bursts)])
    often = len(bursts) + len(confirmed) > thresholds.REPEATS and down_s >= thresholds.FLAPPING_SHARE * usual.length_s
    held = sum(count for _, count in bursts) >= thresholds.FAILURES_IN_BURSTS * stray
    if len(confirmed) >= thresholds.REPEATS or (often and held):
        confirmed += [burst for burst, _ in bursts]
    return confirmed


def _between(times: Floats, since: float, until: float) -> bool:
    return bool(np.searchsorted(times, until, "right") > np.searchsorted(times, since))


def _majorities(failed: Mask, working: float) -> Iterator[tuple[int, int]]:
    """The streaks in which most requests failed, with their edges placed by their own failure rate."""
    for streak in _joined(failed, _streaks(failed, working)):
        inside, rate = failed[streak.first : streak.stop], streak.failed / (streak.stop - streak.first)
        if rate > 0.5:
            broken = max(min(rate, 1 - 1 / (len(inside) + 1)), (1 + working) / 2)
            gain, loss = (log_likelihood_ratio(*one, broken, working) for one in ((1, 0), (0, 1)))
            score = np.append(0, np.cumsum(np.where(inside, gain, loss)))
            stop = int(score.argmax()) if rate > thresholds.SHORT_FAILURE_RATE else len(inside)
            yield streak.first + int(score[: stop + 1].argmin()), streak.first + stop
        elif rate > working:  # an instance that fails often can still break down
            for first, stop in _majorities(inside, rate):
                if _better(int((~inside[first:stop]).sum()), max(stop - first, 1), 1 - rate, len(inside)):
                    yield streak.first + first, streak.first + stop


def _streaks(failed: Mask, working: float) -> Iterator[FailureStreak]:
    cusum, previous = FailureCusum(working), 0
    for begin, end in zip(*(edges.tolist() for edges in runs(failed)), strict=True):
        if ended := cusum.add_passes(begin - previous):
            yield ended
        cusum.add_failures(end - begin)
        previous = end
    if last := cusum.add_passes(len(failed) - previous) or cusum.streak:
        yield last


def _joined(failed: Mask, streaks: Iterator[FailureStreak]) -> list[FailureStreak]:
    """A recovery must be too good to be chance at the failure rate on both sides of it."""
    joined: list[FailureStreak] = []
    for after in streaks:
        while joined:
            before, gap = joined[-1], failed[joined[-1].stop : after.first]
            count, lost = before.stop - before.first + after.stop - after.first, int(gap.sum())
            if _better(lost, len(gap), (before.failed + after.failed) / (count + 1), places=count):
                break
            after = FailureStreak(joined.pop().first, after.stop, before.failed + lost + after.failed)
        joined.append(after)
    return joined


def _better(failed: int, count: int, rate: float, places: int = 1) -> bool:
    """A likelihood-ratio test, with a Bonferroni correction for the places where such luck could have come."""
    own = max(failed / count, 1e-9)
    needed = math.log(places) + thresholds.RECOVERY_EVIDENCE
    return own < rate and -log_likelihood_ratio(failed, count - failed, min(rate, 1 - 1e-9), own) > needed


def _stands_out(inside: Traffic, usual: _Usual, lasting: bool) -> bool:
    count, passed = int(inside.failed.sum()), int(inside.ok.sum())
    rate, long = count / (len(inside) + 0.5), count >= thresholds.LONG_EPISODE_FAILURES
    working = usual.failing if long else max(usual.failing, thresholds.BURST_FAILURE_RATE)
    if rate <= working or not (long or lasting or count >= thresholds.SHORT_FAILURE_RATE * len(inside)):
        return False
    return log_likelihood_ratio(count, passed, rate, working) > math.log(usual.requests) + thresholds.EPISODE_EVIDENCE


def _short_but_sure(episode: Episode, inside: Traffic, usual: _Usual, logged: bool) -> bool:
    """A few failures in a row count if they end the run, as an instance has only one end, or fill a fair part of it."""
    count = int(np.cumprod(inside.failed[::-1]).sum())
    chance = min(3 * usual.failing, (1 + usual.failing) / 2) ** count
    if episode.lasting and logged:
        return count >= 2 and chance < thresholds.STREAK_CHANCE
    if episode.lasting:
        return count >= thresholds.MIN_STREAK and 100 * chance < thresholds.STREAK_CHANCE
    long = count * np.median(np.diff(inside.start)) >= thresholds.STREAK_SHARE * usual.length_s
    return bool(count >= thresholds.MIN_STREAK and usual.requests * chance < thresholds.STREAK_CHANCE and long)


def _place(mine: Traffic, first: int, stop: int, last: bool) -> Episode:
    inside, later = mine[first:stop], mine[stop:]
    failures = inside[inside.failed]
    took = float(np.median(failures.duration))
    # A first failure that took far longer than the rest was running well until the fault struck it.
    onset = float(np.maximum(failures.start, failures.end - took).min())
    timed_out = failures.had("timeout")
    # By how it began: one outage can add more quick failures than a long hang has timeouts.
    hung = timed_out[:2].all() or timed_out.mean() > 0.5
    if hung and timed_out[0]:
        onset = float(failures.start[0])
    earliest = min(onset, float(mine.start[first - 1]) if first else 0)
    # Stray successes at the end are no recovery in an instance that had them all along.
    rate = float(inside.failed.mean()) if len(failures) > 2 * thresholds.MIN_STREAK else 1
    back = not last or (len(later) and _better(int(later.failed.sum()), len(later), rate))
    until = float(later.start[later.ok.argmax()]) if back else math.inf
    latest = max(onset, float(failures.end.min())) if not hung else onset
    return Episode(int(mine.target[0]), earliest, onset, latest, max(until, latest), bool(hung))
