"""Requests compared like for like: the same document, with the same queue ahead of it."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from soak.analysis.estimates import by_length
from soak.analysis.measures import Floats
from soak.analysis.traffic import Ints, Mask, Traffic
from soak.history import History
from soak.model import thresholds
from soak.model.findings import Estimate

_BLOCKS = 24
ROUNDING = 0.05  # of a request: times are rounded, so it may seem to end just after its worker's next began


@dataclass(frozen=True)
class Matched:
    """A value for each request, and what makes two requests comparable."""

    requests: Traffic
    values: Floats
    same: Ints  # equal for the same document, or for those that stand in for each other
    queue: Ints  # requests open on its instance when it began

    def __getitem__(self, which: Mask) -> "Matched":
        return Matched(self.requests[which], self.values[which], self.same[which], self.queue[which])


def matched(history: History, traffic: Traffic, among: Mask, values: Floats, stand_ins: bool) -> Matched:
    """Of the requests `among` the traffic. Files of one type and as many pages stand in for a document with no name.

    With `stand_ins` they also do for one that is sent only once.
    """
    queue, chosen = queue_at_start(traffic)[among], traffic[among]
    pages = np.nan_to_num(chosen.column(history, "pages"), nan=-1).astype(np.int64) + 1
    document = chosen.document + 1
    if stand_ins:
        document = np.where(np.bincount(traffic.document + 1)[document] > 1, document, 0)
    same = pd.factorize((document * 4 + chosen.kind + 1) * (pages.max(initial=0) + 1) + pages)[0]
    return Matched(chosen, values, same, queue)


def log_times(history: History, judged: Traffic, among: Mask, stand_ins: bool) -> Matched:
    """The log of the time of each success that has another to be compared with, after the cold start."""
    passed = judged[among & judged.ok]
    seconds, work = passed.duration, passed.column(history, "work_s")
    if history.requests["planned"].notna().any() and (work > 0).sum() > 0.9 * len(work):
        seconds = work  # under open load, a queue grows whenever arrivals outrun the service
    began = np.append(0, history.spans["start"])[np.searchsorted(history.spans["start"], passed.start, "right")]
    kept = (seconds > 0) & (passed.start >= began + min(2 * passed.usual_s, history.length_s / 4))
    sample = matched(history, judged, among & judged.ok, np.log(np.where(kept, seconds, 1)), stand_ins)
    named = passed.document + 1
    repeated = np.bincount(judged.document + 1)[named] > 1
    kept &= (passed.column(history, "pages") > 0) | (repeated & ((named > 0) | stand_ins))
    return sample[kept & (np.bincount(sample.same, kept)[sample.same] >= 2)]


def least(history: History, sample: Matched, by_run_length: dict[float, float]) -> float:
    """The smallest change of log time that matters."""
    usual_s = math.exp(np.median(sample.values))
    return math.log1p(max(by_length(history.length_s, by_run_length), thresholds.SLOWER_S / usual_s))


def extra_pct(logs: Estimate) -> Estimate:
    return Estimate(*(100 * np.expm1([logs.value, logs.low, logs.high])).tolist())


def time_blocks(times: Floats, count: int) -> Ints:
    return np.asarray(count * (times - times.min()) / (np.ptp(times) + 1e-6), np.int64)


def slowness(sample: Matched) -> Floats:
    """Log times, less what each document and the queue ahead of it usually take.

    Those are backfitted with the effects of instance and time. Where the two cannot be told apart, as when all the
    big documents come late, the change is put down to the documents.
    """
    passed, same, block = sample.requests, sample.same, time_blocks(sample.requests.start, _BLOCKS)
    left, changes = sample.values.copy(), np.zeros(len(same))
    for turn in range(5):
        for groups in (same, sample.queue, same):
            left -= group_means(left, groups)
        change = group_means(left, passed.target * _BLOCKS + block) if turn else _time_effects(left, same, block)[block]
        left, changes = left - change, changes + change
    left -= group_means(left, same)
    left += changes
    return np.asarray(left.clip(*np.quantile(left, [0.001, 0.999])))


def _time_effects(within: Floats, same: Ints, block: Ints) -> Floats:
    """Least squares, which can follow a change through documents that each last only part of the run.

    The ridge keeps noise from adding up along a thin chain of them.
    """
    counts = np.bincount(same * _BLOCKS + block, minlength=(same.max() + 1) * _BLOCKS).reshape(-1, _BLOCKS)
    shared = counts.T @ (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    ridged = np.diag(1.002 * counts.sum(axis=0) + 100 * within.var() + 1e-6)
    return np.asarray(np.linalg.solve(ridged - shared, np.bincount(block, within, _BLOCKS)), float)


def group_means(values: Floats, groups: Ints) -> Floats:
    return np.asarray((np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups])


def queue_at_start(traffic: Traffic) -> Ints:
    """How many requests each found open on its instance."""
    queue = np.zeros(len(traffic), np.int32)
    for target in np.unique(traffic.target):
        place = traffic.place(target)
        ends = np.sort(traffic.end[place] - (traffic.end[place] - traffic.start[place]) * ROUNDING)
        queue[place] = np.arange(len(ends)) - np.searchsorted(ends, traffic.start[place], "right")
    return queue.clip(0)
