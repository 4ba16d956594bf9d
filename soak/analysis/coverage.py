"""Did we look? For each instance and card, the share of the load for which each source was shown to work.

It reads a History or, for `soak status`, the store and the live summary of its large tables. So it imports no pandas.
"""

import dataclasses
import itertools
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from soak.model import thresholds as limits
from soak.model.answers import text_group
from soak.model.card_health import card_condition
from soak.model.findings import Coverage, Device, Source, Unwatched
from soak.model.known import KnownAnswers, KnownPage
from soak.model.observed import Observed, RequestTotals
from soak.model.records import KnownAnswer
from soak.phrases import labelled
from soak.text import parse_duration

if TYPE_CHECKING:
    from soak.history import History

Floats = NDArray[np.float64]
Interval = tuple[float, float]
# Given a table, its key columns and its columns of numbers: each key, with an array for each of the latter.
Groups = Callable[[str, str, str], Iterator[tuple[tuple[Any, ...], Sequence[Floats]]]]

UNPROFILED: dict[str | None, Unwatched] = {
    "denied": "stacks_denied",
    "not_python": "stacks_not_python",
    "failed": "stacks_failed",
}
_HEARTBEAT_S = 5.0  # the record of a run that is live or crashed lags its logs by up to this


def of_history(history: "History", *, memory: bool = False) -> tuple[Coverage, ...]:
    """With `memory`, a card counts as watched only while its samples give its memory."""
    from soak.analysis.measures import ledger
    from soak.history import places_by

    def groups(table: str, keys: str, columns: str) -> Iterator[tuple[tuple[Any, ...], Sequence[Floats]]]:
        frame = getattr(history, table)
        labels, values = ([frame[name] for name in names.split()] for names in (keys, columns))
        for rows in places_by(frame, keys.split()):
            key = (label.iloc[rows[0]] for label in labels)
            known = tuple(each if each == each else None for each in key)  # NaN differs from itself
            yield known, [value.to_numpy()[rows].astype(float) for value in values]

    sent = groups("requests", "phase target", "start duration_s passed judged status text_chars")
    totals = {target: _totals(*columns) for (phase, target), columns in sent if phase == "load"}
    rows = _Run(groups, totals, history.meta).coverage(memory=memory)
    if not (book := ledger(history)).soak_limited:
        return rows
    if book.damaged:
        tables = {"requests": "requests", "events": "log", "devices": "card", "processes": "process"}
        hit = {tables.get(table) for table in book.damaged}
        return tuple(
            dataclasses.replace(row, covered=False, why="damaged") if row.source in hit else row for row in rows
        )
    share = 1 - book.lost_pct / 100
    return tuple(
        dataclasses.replace(row, watched_pct=row.watched_pct * share, covered=False, why="soak_limited")
        if row.source == "requests"
        else row
        for row in rows
    )


def of_store(
    db: sqlite3.Connection, meta: dict[str, Any], observed: Observed, worded: Callable[[str], str] = str
) -> tuple[Coverage, ...]:
    def groups(table: str, keys: str, columns: str) -> Iterator[tuple[tuple[Any, ...], Sequence[Floats]]]:
        if table in observed.samples:
            for key, series in observed.samples[table].items():
                runs = [(each, up) for up, cadences in series.items() for each in cadences]
                times = np.concatenate([np.linspace(each.first, each.last, each.count) for each, _ in runs])
                ups = np.repeat([1.0 if up else np.nan for _, up in runs], [each.count for each, _ in runs])
                yield key, [times, *(ups for _ in columns.split()[1:])]
            return
        table = "targets LEFT JOIN placements USING (target)" if table == "targets" else table
        size, selected = len(keys.split()), ", ".join(f"{keys} {columns}".split())
        found = db.execute(f"SELECT {selected} FROM {table} ORDER BY {', '.join(keys.split())}")
        for key, rows in itertools.groupby(found, lambda row: row[:size]):
            key = tuple(worded(each) if isinstance(each, str) else each for each in key)
            yield key, list(np.array([row[size:] for row in rows], float).T)

    return _Run(groups, observed.requests, meta).coverage(memory=False)


def uncompared(rows: Iterable[Coverage], compared_pct: float) -> tuple[Coverage, ...]:
    """Text that was measured, but had too little to be held against, was not watched."""
    return tuple(
        dataclasses.replace(row, watched_pct=compared_pct, covered=False, why="uncompared")
        if row.source == "text" and row.covered
        else row
        for row in rows
    )


def blind(rows: Iterable[Coverage], needs: Iterable[Source]) -> list[Coverage]:
    """The rows of the instances for which none of these sources was covered."""
    needed = [row for row in rows if row.target and row.source in needs]
    seen = {row.target for row in needed if row.covered}
    return [row for row in needed if row.target not in seen]


def memory_gaps(rows: Iterable[Coverage]) -> list[Coverage]:
    """Sampling that broke off, or else the instances of which neither a process nor a card was sampled."""
    rows = [row for row in rows if row.source in ("process", "card")]
    return [row for row in rows if row.lapsed] or blind(rows, ("process", "card"))


@dataclasses.dataclass
class _Instance:
    target: str
    host: str | None
    card: int | None
    chip: int | None
    logs: str | None
    asked: list[Interval] = dataclasses.field(default_factory=list)
    last_answer: float = -np.inf
    text_pct: float = 0.0


class _Run:
    def __init__(self, groups: Groups, totals: dict[str, RequestTotals], meta: dict[str, Any]) -> None:
        self._groups = groups
        self._scenario = meta.get("scenario", {})
        self._lag_s = 0 if meta.get("state") == "done" else _HEARTBEAT_S
        self._spans = sorted(
            span for _, ends in groups("spans", "step", "start end") for span in zip(*ends, strict=True)
        )
        self._load_s = _length(self._spans)
        listed = sorted(groups("targets", "target host card chip logs", "position"), key=lambda each: each[1][0][0])
        self._instances = {key[0]: _Instance(*key) for key, _ in listed}
        self._notes = sorted(
            ((times.min(), *key) for key, (times,) in groups("notes", "kind target text", "time")), key=_first
        )
        for target in self._instances.keys() & totals:
            _take_totals(self._instances[target], totals[target])
        self._parts = {
            part: _Instance(part, host, None, None, None)
            for (part, host), _ in groups("parts", "part host", "")
            if part not in self._instances
        }
        self._servers = self._instances | self._parts  # each has a process and a log

    def _health(self) -> list[Coverage]:
        """A part counts as watched while its router speaks of it, or from when it first answered by itself."""
        listed = {
            (target, worker): part for (part, target, worker), _ in self._groups("parts", "part target worker", "")
        }
        times: dict[str, list[Floats]] = defaultdict(list)
        for (target, worker), (time, healthy) in (
            self._groups("health", "target worker", "time healthy") if listed else ()
        ):
            if part := self._parts.get(listed.get((target, worker), "") if worker else target):
                well = time[healthy > 0]
                part.last_answer = max(part.last_answer, well.max(initial=-np.inf))
                times[part.target].append(time if worker else time[time >= well.min(initial=np.inf)])
        sampled = {part: self._sampled(np.concatenate([[], *times[part]])) for part in self._parts}
        return [
            self._row("health", part, its, "interrupted" if its else "part_unseen") for part, its in sampled.items()
        ]

    def _proxies(self) -> Iterator[Coverage]:
        """A target that passes its requests on, to servers of which none is known."""
        fronts = {target for (target,), _ in self._groups("parts", "target", "")}
        for (owner, name, program), _ in self._groups("versions", "owner name value", ""):
            if name == "proxy" and owner in self._instances and owner not in fronts:
                yield Coverage("health", owner, 0.0, False, "behind_proxy", program)

    def coverage(self, *, memory: bool) -> tuple[Coverage, ...]:
        processes = list(self._processes())
        return (
            *self._requests(),
            *self._health(),
            *self._proxies(),
            *self._logs(),
            *processes,
            *self._cards(memory),
            *self._texts(),
            *self._known(),
            *self._stacks(processes),
        )

    def _requests(self) -> Iterator[Coverage]:
        for each in self._instances.values():
            yield self._row("requests", each.target, each.asked, "not_asked")

    def _texts(self) -> Iterator[Coverage]:
        for each in self._instances.values():
            covered = each.text_pct >= limits.MIN_WATCHED_PCT
            yield Coverage("text", each.target, each.text_pct, covered, None if covered else "no_text")

    def _known(self) -> Iterator[Coverage]:
        """An instance is watched by the known-answer page if it was sent one that its group can read."""
        listed = self._groups("targets", "target peer_group version generation model", "position")
        judge = KnownAnswers({key[0]: text_group(*key[1:]) for key, _ in listed})
        answers = [
            KnownAnswer(
                time=times[0],
                target=target,
                number=int(numbers[0]),
                missed=missed or "",
                blank=blank,
                text=text,
                error=error,
            )
            for (target, missed, blank, text, error), columns in self._groups(
                "known_answers", "target missed blank text error", "time number"
            )
            for times, numbers in [[column[np.argsort(columns[0])] for column in columns]]
            if target in self._instances
        ]
        for answer in sorted(answers, key=lambda each: each.time):
            judge.add(answer)
        for target in self._instances if answers or self._scenario.get("known_answers") else ():
            if not (first := judge.first.get(target)):
                yield Coverage("known_answer", target, 0.0, False, "not_sent")
            elif judge.readable(target):
                yield Coverage("known_answer", target, 100.0, True)
            else:
                read, expected = first.error or first.text, KnownPage(first.number).text
                yield Coverage("known_answer", target, 0.0, False, "unreadable", read, expected=expected)

    def _logs(self) -> Iterator[Coverage]:
        """Each source that was named for an instance must work, since any of them may hold its faults."""
        follows: dict[str, dict[str, list[tuple[Any, ...]]]] = defaultdict(lambda: defaultdict(list))
        for (target, source, error), columns in self._groups(
            "follows", "target source error", "start end quiet_s pause_s"
        ):
            follows[target][source or ""] += [(*row, error) for row in zip(*columns, strict=True)]
        first = min((row[0] for named in follows.values() for rows in named.values() for row in rows), default=None)
        # Format 1 and scripts' CSV have no such records, nor has the first part of a run resumed from format 1.
        unrecorded = self._spans if first is None else [span for span in self._spans[:-1] if span[0] < first]
        assumed = dict(self._assumed_logs(unrecorded)) if first is None or unrecorded else {}
        for each in self._servers.values():
            before, why, detail = assumed.get(each.target, ([], "no_log" if first is None else "interrupted", None))
            named = follows[each.target]
            watched = None
            for source in [name for name in named if name] or list(named):
                intervals, its_why, its_detail = _read(each, source, sorted(named[source], key=_first), self._lag_s)
                both = _union(intervals + before)
                both = both if watched is None else _overlap(watched, both)
                if watched is None or _length(_overlap(both, self._spans)) < _length(_overlap(watched, self._spans)):
                    why, detail = its_why, its_detail
                watched = both
            row = self._row("log", each.target, before if watched is None else watched, why, detail)
            yield dataclasses.replace(row, why="assumed") if before and row.covered else row

    def _assumed_logs(
        self, spans: list[Interval]
    ) -> Iterator[tuple[str, tuple[list[Interval], Unwatched, str | None]]]:
        """A log that the run lists is taken as read until a note says that it failed, or its sidecar's samples end."""
        ends = {host: self._sampled(times)[-1][1] for (host,), (times,) in self._groups("hosts", "host", "time")}
        # A script's events do not say which logs they came from, but do show that it read some.
        scripted = not self._scenario and any(self._groups("events", "kind", "time"))
        for each in self._servers.values():
            if each.logs or scripted:
                failed, text = self._note("log_unreadable", each.target)
                until = min(failed, ends.get(each.host, np.inf))
                yield each.target, (_overlap(spans, [(-np.inf, until)]), "log_failed" if text else "interrupted", text)

    def _processes(self) -> Iterator[Coverage]:
        sampled = {}
        for (target,), (times, rss, fds) in self._groups("processes", "target", "time rss_mb fds"):
            # A process that was seen to end is still watched, unless its target went on answering without it.
            alive = times[~np.isnan(np.fmax(rss, fds))]
            if len(alive) and target in self._servers:
                seen = self._sampled(alive)
                sampled[target] = seen if self._servers[target].last_answer > seen[-1][1] else self._sampled(times)
        for target in self._servers:
            yield self._row(
                "process", target, sampled.get(target, []), "interrupted" if target in sampled else "no_process"
            )

    def _stacks(self, processes: list[Coverage]) -> Iterator[Coverage]:
        """They are sampled seldom, and so count as watched while their process was, if any sample was read."""
        tried: dict[str, list[tuple[int, str | None, str | None]]] = defaultdict(list)
        for (target, unread, error), (times,) in self._groups("profiles", "target unread error", "time"):
            tried[target].append((len(times), unread, error))
        off = self._scenario.get("sidecar", {}).get("stacks") is False
        proxies = {target for (target, proxy), _ in self._groups("parts", "target proxy", "") if proxy}
        for row in processes if tried or off else ():
            its = tried[row.target or ""]
            if any(unread is None for _count, unread, _error in its) and row.watched_pct:
                yield dataclasses.replace(row, source="stacks")
            elif row.target not in proxies:  # whose servers' stacks are the ones that matter
                __, unread, error = max(its, key=_first, default=(0, None, None))
                why = UNPROFILED.get(unread, "stacks_off" if off else "no_stacks")
                yield Coverage("stacks", row.target, 0.0, False, why, error)

    def _cards(self, memory: bool) -> Iterator[Coverage]:
        """A row for each card, then each instance's: that of its card or, if that is unknown, its host's worst."""
        _, error = self._note("device_tool_failed")
        sampled: dict[Device, dict[str | None, list[Floats]]] = defaultdict(lambda: defaultdict(list))
        for (host, card, chip, health), (times, *used) in self._groups(
            "devices", "host card chip health", "time mem_used_mb mem_used_pct"
        ):
            kept = times[~np.isnan(np.fmax(*used))] if memory else times
            sampled[Device(host, int(card), int(chip))][card_condition(health)].append(kept)
        cards = {}
        for device, conditions in sampled.items():
            intervals = self._sampled(np.concatenate([times for parts in conditions.values() for times in parts]))
            row = self._row("card", None, intervals, "tool_failed" if error else "interrupted", error)
            if not memory and conditions.keys() - {None} == {"unknown"}:
                row = Coverage("card", None, 0.0, False, "health_unknown")
            cards[device] = dataclasses.replace(row, device=device)
        for device, row in cards.items():
            best = max(other.watched_pct for each, other in cards.items() if each.host == device.host)
            if row.why == "interrupted" and best - row.watched_pct > 100 - limits.MIN_WATCHED_PCT and not memory:
                cards[device] = dataclasses.replace(row, why="unlisted")
        yield from cards.values()
        for each in self._instances.values():
            own = [
                row
                for device, row in cards.items()
                if each.host in (None, device.host)
                and each.card in (None, device.card)
                and each.chip in (None, device.chip)
            ]
            unseen = Coverage("card", None, 0.0, False, "tool_failed" if error else "no_card", error)
            row = dataclasses.replace(min(own, key=lambda row: row.watched_pct, default=unseen), target=each.target)
            if own and each.card is None:
                row = dataclasses.replace(row, device=None, why=row.why or "unplaced")
            yield row

    def _sampled(self, times: Floats) -> list[Interval]:
        """A sample speaks for the time around it. The period is the scenario's, unless the source is slower."""
        if not len(times):
            return []
        times, stated = np.sort(times), self._scenario.get("sidecar", {}).get("sample_every")
        usual = min(float(np.median(np.diff(times))), self._load_s / limits.MIN_PERIODS) if len(times) > 1 else 0.0
        reach = max(
            limits.SAMPLE_REACH * max(usual, parse_duration(stated) if stated else 0), limits.MIN_SOURCE_SILENCE_S
        )
        breaks = np.flatnonzero(np.diff(times) > 2 * reach)
        return list(zip(times[np.append(0, breaks + 1)] - reach, times[np.append(breaks, -1)] + reach, strict=True))

    def _note(self, kind: str, target: str | None = None) -> tuple[float, str | None]:
        """The time and text of the first such note."""
        found = (each for each in self._notes if each[1] == kind and each[2] in (None, target))
        return next(((time, text or kind) for time, _, _, text in found), (np.inf, None))

    def _row(
        self, source: Source, target: str | None, intervals: list[Interval], why: Unwatched, detail: str | None = None
    ) -> Coverage:
        watched_s = _length(_overlap(intervals, self._spans))
        pct = 100 * watched_s / self._load_s if self._load_s else 100.0 * bool(intervals)
        if source == "log":
            covered = pct >= limits.MIN_LOG_READ_PCT and self._load_s - watched_s <= limits.MAX_LOG_UNREAD_S
        else:
            covered = pct >= limits.MIN_WATCHED_PCT
        return (
            Coverage(source, target, 100.0, True)
            if pct > 100 - 1e-6
            else Coverage(source, target, pct, covered, why, detail)
        )


def _totals(*columns: Floats) -> RequestTotals:
    start, duration, passed, judged, status, text = columns
    end = start + np.nan_to_num(duration, nan=np.inf)
    return RequestTotals(
        first_start=start.min(),
        longest_pause_s=np.diff(np.sort(start)).max(initial=0),
        last_end=end.max(),
        last_answer=end[(judged > 0) & ((passed > 0) | (status > 0))].max(initial=-np.inf),
        judged=int(judged.sum()),
        passed=int(passed.sum()),
        with_text=int((text[passed > 0] >= 0).sum()),
    )


def _take_totals(instance: _Instance, totals: RequestTotals) -> None:
    """An instance is watched from its first request to its last, and for a usual pause around them."""
    instance.last_answer, instance.text_pct = totals.last_answer, 100 * totals.with_text / max(totals.passed, 1)
    if totals.judged:
        reach = _usual_silence(totals.longest_pause_s)
        instance.asked = [(totals.first_start - reach, np.inf if totals.unended else totals.last_end + reach)]


def _read(
    instance: _Instance, source: str, follows: list[tuple[Any, ...]], lag_s: float
) -> tuple[list[Interval], Unwatched, str | None]:
    """When a source was shown to work, and why not otherwise.

    A link that hangs and a file that the server has left both look like a quiet log. So a silence is believed only
    while it is like the log's earlier ones, or while the server answers nothing and so has nothing to write.
    """
    intervals: list[Interval] = []
    why: Unwatched = "interrupted"
    detail = None
    for start, end, quiet_s, pause_s, error in follows:
        believed = end - quiet_s + _usual_silence(pause_s)  # NaN if it was never shown to work
        if min(instance.last_answer, end) <= believed:
            intervals.append((start, end + lag_s))
        elif believed > start:
            intervals.append((start, believed))
            why, detail = "fell_silent", source
        else:
            why, detail = ("silent", source) if source or end > start else ("no_log", None)
        if error:
            why, detail = "log_failed", labelled(source, error) if source else error
    if why == "no_log" and intervals:
        why = "interrupted"
    return intervals, why, detail


def _usual_silence(longest_s: float) -> float:
    return max(limits.SOURCE_SILENCE_FACTOR * longest_s, limits.MIN_SOURCE_SILENCE_S)


def _first(row: tuple[Any, ...]) -> float:
    return float(row[0])


def _union(intervals: list[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _overlap(some: list[Interval], others: list[Interval]) -> list[Interval]:
    return [(max(a, c), min(b, d)) for a, b in some for c, d in others if a < d and c < b]


def _length(intervals: list[Interval]) -> float:
    return float(sum(end - start for start, end in intervals))
