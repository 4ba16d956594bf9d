"""Failures grouped by cause: what clients were told, joined to what the server's log said."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.history import History, columns_of
from soak.model.errors import normal_words

# A server logs a fault just before it answers, and the sidecar may read the record just after.
_LOG_SLACK_S = 3.0
_PIECE_ROWS = 200_000
_TELLING = ("id", "end", "target", "document", "outcome", "status", "error", "task_id")


def failed_of(history: History, columns: Sequence[str] = _TELLING) -> pd.DataFrame:
    """With only these columns, since there may be millions.

    A run that never got to its load has only the warm-up to explain why.
    """
    requests, load = history.requests, history.requests["phase"] == "load"
    failed = requests["failed"] & (load if load.any() else requests["phase"] == "warmup")
    return columns_of(requests, np.flatnonzero(failed), *columns)


def causes(failed: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """A row for each `outcome`, `status` and like `error`, the commonest first.

    Each has its `count`, its `first` and `last` time, how many `instances` it touched, and `codes`: for each code, how
    many of its requests were joined to it. `id` and `error` are its first request's, for `History.exact`.
    """
    records = logged_records(failed, events)["record"].to_numpy()
    code = np.append(events["code"].cat.codes, np.int8(-1))[records]
    # Counted a piece at a time, since grouping takes several times the memory of its rows.
    parts = pd.concat(
        _tallies(failed[first : first + _PIECE_ROWS], code[first : first + _PIECE_ROWS])
        for first in range(0, len(failed) + 1, _PIECE_ROWS)
    ).sort_values("row", ignore_index=True)
    alike = parts.groupby(["outcome", "status", "form"], observed=True, dropna=False)
    groups = alike.agg(
        count=("count", "sum"),
        first=("first", "min"),
        last=("last", "max"),
        instances=("target", "nunique"),
        row=("row", "first"),
    )
    codes: list[Counter[str]] = [Counter() for _ in range(len(groups))]
    for group, place, count in zip(alike.ngroup(), parts["code"], parts["count"], strict=True):
        if place >= 0:
            codes[group][events["code"].cat.categories[place]] += count
    examples = {name: failed.loc[groups["row"], name].array for name in ("id", "error")}
    groups = groups.assign(codes=np.array(codes, object), **examples).reset_index()
    return groups.sort_values("count", ascending=False, kind="stable")


def _tallies(failed: pd.DataFrame, code: NDArray[Any]) -> pd.DataFrame:
    rows = failed[["end", "target", "outcome", "status"]].assign(form=_forms(failed), code=code, row=failed.index)
    alike = rows.groupby(["outcome", "status", "form", "target", "code"], observed=True, dropna=False)
    return alike.agg(count=("row", "size"), first=("end", "min"), last=("end", "max"), row=("row", "min")).reset_index()


def logged_records(failed: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """For each failure, the place of its log `record` or -1, and whether that names its task (`by_task`).

    Failing that, it is one that its instance logged as it ended. An ACL code is preferred, and then any code.
    """
    rank = 2 - events["code"].notna().to_numpy(np.int8)
    rank[(events["family"] == "acl").to_numpy()] = 0
    named, tasks = events["task_id"].cat, failed["task_id"].cat
    task, of_task = named.codes.to_numpy(), np.full(len(named.categories) + 1, -1, np.int32)
    for each in (2, 1, 0):  # the last to be assigned stands, so the worst and latest go first
        rows = np.flatnonzero((rank == each) & (task >= 0))[::-1]
        of_task[task[rows]] = rows
    records = np.append(of_task[named.categories.get_indexer(tasks.categories)], np.int32(-1))[tasks.codes]
    by_task, ends = records >= 0, failed["end"].to_numpy()
    # A record that names another request's task is that request's.
    taken = np.zeros(len(of_task), bool)
    taken[task[records[by_task]]] = True
    free = ~taken[task]
    for (_, target), logged in events.loc[free, ["time", "target"]].groupby([rank[free], "target"], observed=True):
        rows, times = np.flatnonzero((records < 0) & (failed["target"] == target)), logged["time"].to_numpy()
        following = times.searchsorted(ends[rows] - _LOG_SLACK_S).clip(max=len(times) - 1)
        near = np.abs(times[following] - ends[rows]) <= _LOG_SLACK_S
        records[rows[near]] = logged.index[following[near]]
    return pd.DataFrame({"record": records, "by_task": by_task}, failed.index, copy=False)


def _forms(failed: pd.DataFrame) -> NDArray[Any]:
    """The normal form of each error. A client's words count too: a refusal is no reset."""
    pairs = failed.groupby(["error", "document"], observed=True, dropna=False, sort=False).ngroup()
    examples = failed.loc[~pairs.duplicated(), ["error", "document"]].astype(object)
    forms = [normal_words(*pair) for pair in examples.where(examples.notna(), "").itertuples(index=False)]
    return pd.Series(forms, pairs[examples.index], object).loc[pairs].to_numpy()
