"""Reading a stored run into a History: the one reader of report, gate, compare, plan, replay, view and bundle."""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import re
import sqlite3
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.errors import UsageError
from soak.history import FRAMES, History, is_numeric
from soak.i18n import _
from soak.model.errors import normal_words
from soak.model.part_health import NAMES_WORKER
from soak.model.records import TABLES, Record
from soak.store import database
from soak.store.folders import refuse_search

ON_REQUEST = ("turn", "answer_bytes", "text_hash")  # columns of requests that a diagnosis does not need

# Rows are Python objects only a piece at a time, which keeps a long run's memory near the size of its numbers.
_PIECE_ROWS = 500
_M_MMAP_THRESHOLD = -3
_EXACT_ERRORS = 20_000
# What is read in place of a text that differs with each of millions of rows.
_STAND_INS = {
    ("requests", "id"): "rowid",
    ("requests", "task_id"): """CASE WHEN task_id NOT NULL AND (outcome != 'ok' OR phase = 'probe')
        THEN digest(task_id) END""",
    ("requests", "error"): """CASE WHEN error NOT NULL AND outcome != 'unfinished'
        THEN first_alike(error, document, task_id) ELSE error END""",
    ("events", "task_id"): "CASE WHEN task_id NOT NULL THEN digest(task_id) END",
}
_KEYS = ("id", "task_id")
_SAMPLES = ("processes", "health")  # most of a long run
_SINGLE = re.compile(r"status|(queue|work)_s|\w+_chars|own_\w+_pct")  # of requests; none of them is ever summed


def read_history(folder: Path, columns: Collection[str] = ()) -> History:
    """`columns` are those of ON_REQUEST that are wanted; the others stay empty.

    An `id` and a `task_id` are numbers, which are only good for joining, and a late `error` may stand in the words of
    an earlier one like it. `History.exact` gives them back for the rows that are quoted.
    """
    unread = {("requests", name) for name in ON_REQUEST if name not in columns}
    with database.read(folder) as store:
        refuse_search(store)
        if store.is_large:  # or glibc would keep each freed array of up to 32 MiB in its heap
            with contextlib.suppress(AttributeError):  # musl has no such call, nor that habit
                ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**20)
        store.db.create_function("digest", 1, lambda text: hash(text) >> 11)  # which a float holds exactly
        store.db.create_function("first_alike", 3, _FirstAlike())
        try:
            tables = {name: _columns(store, kind, unread) for name, kind in FRAMES.items()}
            _number_keys(tables["requests"], tables["events"])
            frames = {name: pd.DataFrame(tables.pop(name), copy=False) for name in FRAMES}
            history = History.of(store.meta(), **frames)
        except (sqlite3.Error, ValueError) as error:
            raise UsageError(
                _("the run in {folder} is damaged: {error}. Copy its whole folder again.", folder=folder, error=error)
            ) from error
    return dataclasses.replace(history, exact=functools.partial(_exact, folder))


def _exact(folder: Path, requests: pd.DataFrame) -> pd.DataFrame:
    with database.read(folder) as store:
        query = "SELECT id, task_id, error FROM requests WHERE rowid = ?"
        rows = [store.db.execute(query, [int(key)]).fetchone() or (None,) * 3 for key in requests["id"]]
        rows = [[text and store.worded(text) for text in row] for row in rows]
    texts = pd.DataFrame(rows, requests.index, ["id", "task_id", "error"], object)
    return requests.assign(id=texts["id"], task_id=texts["task_id"], error=texts["error"])


class _FirstAlike:
    """Gives the first errors as they are, and then for each the first that analysis cannot tell from it."""

    def __init__(self) -> None:
        self._count = 0
        self._firsts: dict[object, str] = {}

    def __call__(self, error: str, document: str | None, task_id: str | None) -> str:
        self._count += 1
        if self._count <= _EXACT_ERRORS:
            return error
        # Without its task, an error is nearly always one whose normal form is cached.
        words = error.replace(task_id, "0" * 8) if task_id and len(task_id) >= 8 else error
        named = document if document and document.rpartition("/")[2].rpartition(".")[0] in words else None
        worker = NAMES_WORKER.search(error)
        return self._firsts.setdefault((normal_words(words, named), named, worker and worker[1]), error)


def _columns(store: database.Store, kind: type[Record], unread: Collection[tuple[str, str]]) -> dict[str, Any]:
    """Each column is filled in place, text as the number of each distinct value. pandas.read_sql is far slower."""
    table, fields = TABLES[kind], {field.name: field for field in msgspec.structs.fields(kind)}
    counts = ", ".join(f"count({name})" for name in fields)
    size, *known = store.db.execute(f"SELECT count(*), {counts} FROM {table}").fetchone()
    names = [name for name, count in zip(fields, known, strict=True) if count and (table, name) not in unread]
    texts: dict[str, dict[Any, int]] = {
        name: defaultdict(itertools.count().__next__, {None: -1})
        for name, field in fields.items()
        if not is_numeric(field) and not (name in _KEYS and (table, name) in _STAND_INS)
    }
    # A column with no value is not read, and takes no memory.
    columns: dict[str, Any] = {name: np.broadcast_to(-1 if name in texts else np.nan, size) for name in fields}
    columns |= {name: np.empty(size, np.int32 if name in texts else float) for name in names}
    selected = ", ".join(_STAND_INS.get((table, name), name) for name in names)
    cursor = store.db.execute(f"SELECT {selected or 'NULL'} FROM {table}")
    for first in range(0, size, _PIECE_ROWS):
        for name, values in zip(names, zip(*cursor.fetchmany(_PIECE_ROWS), strict=True), strict=True):
            numbers = map(texts[name].__getitem__, values) if name in texts else values
            columns[name][first : first + _PIECE_ROWS] = np.fromiter(numbers, columns[name].dtype, len(values))
    for name in set(names) - texts.keys():
        columns[name] = _compact(columns[name], fields[name], table)
    for name in list(texts):
        categories = pd.Index([*map(store.worded, list(texts.pop(name))[1:])], dtype=object)
        columns[name] = pd.Categorical.from_codes(columns[name], categories)
    return columns


def _compact(values: NDArray[Any], field: msgspec.structs.FieldInfo, table: str) -> NDArray[Any]:
    """The same numbers in less memory: a constant takes none, and single precision holds small integers exactly."""
    if (values == values[0]).all():
        return np.broadcast_to(values[0], len(values))
    whole = {int, bool} & set(get_args(field.type) or [field.type])
    single = (table in _SAMPLES and whole) or (table == "requests" and _SINGLE.fullmatch(field.name))
    return values.astype(np.float32) if single and max(-np.nanmin(values), np.nanmax(values)) <= 2**24 else values


def _number_keys(requests: dict[str, Any], events: dict[str, Any]) -> None:
    """Turn keys into categories of a range, which takes no memory. Both tables number their tasks alike."""
    rows = requests["id"].astype(np.int32)
    requests["id"] = pd.Categorical.from_codes(rows, pd.RangeIndex(rows.max(initial=0) + 1))
    tasks = np.concatenate([each["task_id"][~np.isnan(each["task_id"])] for each in (requests, events)])
    tasks.sort()
    for each in (requests, events):
        codes = tasks.searchsorted(each["task_id"]).astype(np.int32)
        codes[codes == len(tasks)] = -1  # NaN sorts last
        each["task_id"] = pd.Categorical.from_codes(codes, pd.RangeIndex(len(tasks)))
