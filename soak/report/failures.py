"""The failed requests, wrong answers and log text that a page carries, for a reader who has zoomed in on them.

A broken instance fails every second for days. So of like rows, each period of time keeps its first few, and rows near
the onset of a finding are all kept. Counts never come from those rows: all are tallied by instance and second.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.analysis.answers import difference
from soak.history import columns_of, places_by
from soak.model.records import Capture
from soak.report.causes import failed_of, logged_records
from soak.report.context import ReportContext
from soak.report.labels import CAUSES, WRONG_KINDS, outcome_text
from soak.report.names import one_line, tail
from soak.report.page import pack
from soak.text import printable

Rows = list[dict[str, Any]]

_MAX_ROWS = 16_000
_MAX_PACKED = 2_000_000  # bytes of rows
_MAX_CELLS = 1_000_000  # of a tally, at about half a byte each
_MAX_LOG_CHARS = 20_000_000  # which a browser must unpack
_RECORD_CHARS, _TAIL_CHARS, _ANSWER_CHARS = 4000, 8000, 600
MAX_TAILS = 48
_MAX_TEXTS = 50  # of wrong answers
_AT_ONSET = 100  # rows, for each finding


def packed(run: ReportContext, tails: Sequence[Capture] = ()) -> tuple[str, str, str]:
    """What explore.js reads, which is rows and tallies; and the rows' text, for the font."""
    events = run.history.events
    failed = failed_of(run.history, ("start", "end", "target", "outcome", "status", "task_id"))
    failed["end"] = failed["end"].fillna(failed["start"])
    sent = _tally(failed, "start")
    del failed["start"]
    joined, first, wrong = logged_records(failed, events), _first_of_record(events), _wrong_of(run)
    records = columns_of(events, np.flatnonzero(first == np.arange(len(first))), "time", "target", "kind", "code")
    ends = _log_ends(run, tails)
    tallies = {
        "requests": _tally(failed, "end"),
        "sent": sent,
        "wrong": _tally(wrong, "start"),
        "records": _tally(pd.concat([records, pd.DataFrame(ends)], join="inner") if ends else records, "time"),
    }
    most = _MAX_ROWS
    while True:
        kept = joined.loc[_thinned(run, failed, "end", ["target", "outcome", "status"], most)]
        kept["record"] = [first[record] if record >= 0 else np.nan for record in kept["record"]]
        shown = _thinned(run, records, "time", ["target", "kind", "code"], most // 2)
        shown = shown.union(pd.Index(kept["record"].dropna().astype(int)).unique())
        lists = {
            "requests": _failures(run, kept),
            "wrong": _wrong_answers(run, wrong, most // 4),
            "records": _records(run, shown, first) + ends[:most],
        }
        data = {name: sorted(rows, key=itemgetter("time")) for name, rows in lists.items()}
        texts = [record["text"] for record in data["records"]]
        if sum(map(len, texts)) <= _MAX_LOG_CHARS and len(result := pack(data)) <= _MAX_PACKED:
            texts += [request[name] for request in data["requests"] for name in ("document", "error", "outcome")]
            texts += [str(value) for answer in data["wrong"] for value in answer.values()]
            texts += [record["fault"] for record in data["records"]]
            return result, pack(tallies), "".join(text for text in texts if not text.isascii())
        most //= 2


def _tally(rows: pd.DataFrame, time: str) -> dict[str, Any]:
    """For each instance, the steps between the cells of time that hold any rows, and how many each holds."""
    times, grain = rows[time].to_numpy(), 1
    groups = {_text(rows["target"].iloc[each[0]]): each for each in places_by(rows, ["target"])}
    while True:
        cells = {name: np.unique(times[each] // grain, return_counts=True) for name, each in groups.items()}
        if sum(len(counts) for _, counts in cells.values()) <= _MAX_CELLS:
            steps = [(name, np.diff(at, prepend=0).astype(int), counts) for name, (at, counts) in cells.items()]
            return {"grain": grain, "targets": steps}
        grain *= 2


def _requests(run: ReportContext, index: "pd.Index[int]") -> dict[int, dict[str, Any]]:
    requests = run.history.requests
    return {
        request.Index: {
            "id": one_line(request.id, 80),
            "start": _moment(request.start),
            "time": _moment(request.start if math.isnan(request.end) else request.end),
            "target": request.target,
            "document": tail(_text(request.document), 200),
            "pages": request.pages,
            "task": one_line(request.task_id, 80),
            "outcome": outcome_text(run.words, request.outcome, request.status) if request.failed else "",
            "error": one_line(run.words.stored(request.error), 600),
        }
        for request in _tuples(run.history.exact(columns_of(requests, index.to_numpy(int), *requests.columns)))
    }


def _failures(run: ReportContext, joined: pd.DataFrame) -> Rows:
    rows = _requests(run, joined.index)
    return [rows[each.Index] | {"record": each.record, "by_task": each.by_task} for each in _tuples(joined)]


def _wrong_of(run: ReportContext) -> pd.DataFrame:
    """The requests that were answered with the wrong text. A diagnosis knows them by instance and start."""
    passed, chosen = run.passed, np.zeros(len(run.passed), bool)
    for target, times in run.diagnosis.wrong_at.items():
        if times:
            chosen |= ((passed["target"] == target) & passed["start"].isin(times)).to_numpy()
    return passed.loc[chosen, ["start", "target"]]


def _wrong_answers(run: ReportContext, wrong: pd.DataFrame, most: int) -> Rows:
    """Each is listed by when it was sent, as in its chart. Those whose text is stored come before any other."""
    words, known = run.words, run.diagnosis.wrong_how
    hows = {each.Index: known.get((each.target, each.start)) for each in _tuples(wrong)}
    stored = [place for place, how in hows.items() if how and how.text is not None][: min(_MAX_TEXTS, most)]
    rows = _requests(run, _thinned(run, wrong, "start", ["target"], most).union(stored))
    for place, row in rows.items():
        how = hows[place]
        what = words(WRONG_KINDS[how.kind]) if how and how.kind else words("wrong text")
        row |= {
            "time": row["start"],
            "took": row["time"] - row["start"],
            "what": what if how else words("not to be trusted: its instance misread soak's own page"),
            "whose": tail(how.whose or "", 200) if how else "",
        }
        if how and how.text is not None and place in stored:
            text = printable(how.text)
            shown = how.usual and difference("", printable(how.usual), text, numbers=how.kind == "numbers")
            row |= {"changes": shown.changes, "more": shown.more} if shown else {"text": text[:_ANSWER_CHARS]}
    return list(rows.values())


def _records(run: ReportContext, index: "pd.Index[int]", first: NDArray[np.int32]) -> Rows:
    words, events = run.words, run.history.events
    theirs = np.flatnonzero(np.isin(first, index.astype(int), kind="table"))
    codes = columns_of(events, theirs, "code").assign(record=first[theirs]).dropna().groupby("record")["code"].unique()
    coded = {code: run.names.code(code) for code in events["code"].dropna().unique()}

    def fault(event: Any) -> str:
        named = [coded[code] for code in codes.get(event.Index, ())]
        return words.series(named) or (words(CAUSES[event.kind]) if event.kind != "none" else "")

    return [
        {
            "id": event.Index,
            "time": _moment(event.time),
            "target": _text(event.target),
            "fault": fault(event),
            "source": tail(_text(event.source), 200),
            "text": printable(_text(event.text)[:_RECORD_CHARS]).strip(),
        }
        for event in _tuples(columns_of(events, index.to_numpy(int), "time", "target", "kind", "source", "text"))
    ]


def _log_ends(run: ReportContext, tails: Sequence[Capture]) -> Rows:
    return [
        {
            "time": _moment(capture.time - run.history.origin),
            "target": capture.target or "",
            "fault": run.words("the end of the log"),
            "source": tail(capture.source, 200),
            "text": printable(capture.text[-_TAIL_CHARS:]).strip(),
        }
        for capture in tails
    ]


def _first_of_record(events: pd.DataFrame) -> NDArray[np.int32]:
    """For each event, the place of its log record's first. A record that shows two codes is two events."""
    first, tied = np.arange(len(events), dtype=np.int32), np.diff(events["time"]) == 0
    rows = np.flatnonzero(np.append(tied, False) | np.append(False, tied))[: len(events)]
    alike = events.iloc[rows].assign(row=rows).groupby(["time", "target", "text"], observed=True, dropna=False)
    first[rows] = alike["row"].transform("min")
    return first


def _thinned(run: ReportContext, rows: pd.DataFrame, time: str, like: list[str], most: int) -> "pd.Index[int]":
    """The index of at most about so many rows."""
    if len(rows) <= most:
        return rows.index
    times, sorts = rows[time].to_numpy(), places_by(rows, like)
    width = max(run.history.length_s, 1) / 2880
    while len(sizes := np.concatenate([np.bincount(_cells(times[each], width)) for each in sorts])) > most:
        if width > 2 * np.abs(times).max():  # more sorts than rows to show
            return rows.index[:most]
        width *= 2
    few = max(n for n in (1, 2, 3, 5, 10, 30, 100) if np.minimum(sizes, n).sum() <= most)
    keep = np.zeros(len(rows), bool)
    for finding in run.diagnosis.findings[: most // (4 * _AT_ONSET)]:
        own = rows["target"].isin(finding.targets).to_numpy()
        keep[np.flatnonzero(own & (times < finding.onset_s))[-_AT_ONSET // 10 :]] = True
        keep[np.flatnonzero(own & (times >= finding.onset_s))[:_AT_ONSET]] = True
    for places in sorts:
        cell = _cells(times[places], width)
        keep[places] |= pd.Series(cell).groupby(cell).cumcount().to_numpy() < few
    return rows.index[keep]


def _cells(times: NDArray[np.float64], width: float) -> NDArray[np.intp]:
    return pd.factorize(np.floor(times / width))[0]


def _moment(seconds: float) -> float:
    """Rounded down, so that it stays in the second in which it was tallied."""
    return math.floor(100 * seconds) / 100


def _tuples(frame: pd.DataFrame) -> Any:
    return frame.itertuples()


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
