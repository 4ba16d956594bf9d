"""A run as DataFrames: all that analysis and reports may know."""

import functools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.model import known, outcomes
from soak.model import records as r
from soak.model.apis import Capabilities, capabilities_of
from soak.model.settings import Settings

TIMES = ("time", "start", "end", "planned", "broken_since")
_FEW_GROUPS = 64  # are picked out one by one, which takes a fraction of the memory of a sort
_UNREAD = (r.Capture, r.Cursor, r.Wording)
FRAMES: dict[str, type[r.Record]] = {name: kind for kind, name in r.TABLES.items() if kind not in _UNREAD}


@dataclass(frozen=True)
class History:
    """Each frame has the fields of its record as columns, and is sorted by time.

    Times are seconds from the start of the load, so the warm-up is negative. Numbers and booleans are floats, with NaN
    for what is unknown. Text is categorical: group it with `observed=True`.
    """

    origin: float  # the start of the load, in UTC seconds
    meta: dict[str, Any]
    targets: pd.DataFrame  # Target joined with Placement, in the scenario's order
    parts: pd.DataFrame
    documents: pd.DataFrame
    requests: pd.DataFrame  # every phase; with `end`, `kind`, and the boolean columns of `soak.model.outcomes`
    texts: pd.DataFrame
    known_answers: pd.DataFrame  # whose requests are not among `requests`
    events: pd.DataFrame
    log_errors: pd.DataFrame
    devices: pd.DataFrame
    processes: pd.DataFrame
    calls: pd.DataFrame
    profiles: pd.DataFrame
    hosts: pd.DataFrame
    disks: pd.DataFrame
    health: pd.DataFrame
    models: pd.DataFrame
    probes: pd.DataFrame
    loads: pd.DataFrame
    spans: pd.DataFrame
    gaps: pd.DataFrame
    restarts: pd.DataFrame
    versions: pd.DataFrame
    launches: pd.DataFrame
    notes: pd.DataFrame
    follows: pd.DataFrame
    # Failed requests, with their `id`, `task_id` and `error` as recorded. Whoever quotes one of these asks for it here.
    exact: Callable[[pd.DataFrame], pd.DataFrame]

    @property
    def load(self) -> pd.DataFrame:
        """The requests that count."""
        return self.requests[self.requests["phase"] == "load"]

    def load_of(self, *columns: str, where: "pd.Series[bool] | bool" = True) -> pd.DataFrame:
        """Only these columns and rows of `load`, since a copy of them all may take a gigabyte."""
        rows = np.flatnonzero((self.requests["phase"] == "load") & where)
        return columns_of(self.requests, rows, *columns)

    @property
    def length_s(self) -> float:
        """From the start of the load until sending stopped, with any gaps."""
        return float(self.spans["end"].max()) if len(self.spans) else 0.0

    @property
    def load_s(self) -> float:
        """For how long load was sent, without the gaps."""
        return float((self.spans["end"] - self.spans["start"]).sum())

    @property
    def simulated(self) -> bool:
        return bool(self.meta.get("simulated") or (self.targets["simulated"] == 1).any())

    @property
    def capabilities(self) -> list[Capabilities]:
        """Of each target."""
        servers = zip(self.targets["api"], self.targets["generation"].fillna(0), strict=True)
        return [capabilities_of(api, int(generation)) for api, generation in servers]

    @property
    def settings(self) -> dict[str, Settings]:
        """Of each instance and part whose process was found."""
        return {
            row[0]: Settings.read(*row[1:]) for row in self.launches[["target", "command", "environment"]].to_numpy()
        }

    def only(self, targets: Collection[str]) -> "History":
        """As if these targets alone had been watched, with their parts, and their cards where those are known."""
        others = set(self.targets["target"]) - set(targets)
        theirs = self.parts["target"].isin(others)
        others |= set(self.parts.loc[theirs, "part"]) - set(self.parts.loc[~theirs, "part"])
        frames = {}
        for name, frame in vars(self).items():
            for column in {"target", "owner"}.intersection(frame if name in FRAMES else ()):
                kept = frame[~frame[column].isin(others)].reset_index(drop=True)
                frames[name] = kept.assign(**{column: kept[column].cat.remove_unused_categories()})
        cards = frames["targets"][["host", "card"]].assign(chip=frames["targets"]["chip"].fillna(0))
        for name in ("devices", "probes") if cards["card"].notna().all() else ():
            frame = getattr(self, name)
            own = pd.MultiIndex.from_frame(frame[cards.columns]).isin(list(cards.itertuples(index=False)))
            frames[name] = frame[own].reset_index(drop=True)
        return replace(self, **frames)

    @classmethod
    def of(cls, meta: dict[str, Any] | None = None, **given: pd.DataFrame) -> "History":
        """Build one from frames named as in FRAMES, with times in UTC seconds. Any frame or column may be left out."""
        frames = {
            name: typed(given[name], kind) if name in given else _empty(kind).copy() for name, kind in FRAMES.items()
        }
        requests = frames["requests"]
        if (page := requests["document"] == known.DOCUMENT).any():
            requests = frames["requests"] = requests[~page].reset_index(drop=True)
        requests["end"] = requests["start"] + requests["duration_s"]
        kinds = dict(zip(frames["documents"]["document"], frames["documents"]["kind"], strict=True))
        named = requests["document"].cat.categories
        kind = [*(kinds.get(name) or outcomes.kind_of(name) for name in named), None]
        document = requests["document"].cat.codes.to_numpy()
        requests["kind"] = pd.Categorical(kind, get_args(r.DocumentKind))[document]
        requests["on_card"] = np.array([outcomes.touches_card(each) for each in kind])[document]
        requests["passed"] = requests["outcome"] == "ok"
        requests["failed"] = requests["outcome"].isin(outcomes.FAILURES)
        requests["judged"] = requests["passed"] | requests["failed"]
        events = frames["events"]  # a script may give an ACL code and no family
        six_digits = [code for code in events["code"].cat.categories if re.fullmatch(r"\d{6}", code)]
        if (unnamed := events["family"].isna() & events["code"].isin(six_digits)).any():
            events["family"] = events["family"].astype(object).mask(unnamed, "acl").astype("category")

        load = requests.loc[requests["phase"] == "load", ["start", "end"]]
        if frames["spans"].empty and len(load):
            whole = pd.DataFrame({"start": [load["start"].min()], "end": [load.max().max()]})
            frames["spans"] = typed(whole, r.Span)
        if frames["targets"].empty:
            names = sorted(requests["target"].dropna().unique())
            frames["targets"] = typed(pd.DataFrame({"target": names, "position": range(len(names))}), r.Target)
        joined = frames["targets"].merge(frames.pop("placements"), on="target", how="left")
        frames["targets"] = joined.astype({"target": "category"}).sort_values("position", ignore_index=True)

        starts = (frames["spans"]["start"].min(), requests["start"].max(), (meta or {}).get("created", 0.0))
        origin = float(next(start for start in starts if not np.isnan(start)))
        for name, frame in frames.items():
            times = [column for column in TIMES if column in frame and frame[column].notna().any()]
            for column in times:
                frame[column] = frame[column] - origin
            if times and not frame[times[0]].is_monotonic_increasing:
                frames[name] = _sorted(frame, times[0])
        return cls(origin=origin, meta=meta or {}, exact=pd.DataFrame.copy, **frames)


def _sorted(frame: pd.DataFrame, by: str) -> pd.DataFrame:
    """It empties `frame` as it goes, so that only one column is ever held twice. A constant one stays as it is."""
    order, columns = np.argsort(frame[by].to_numpy(), kind="stable"), {}
    for name in frame.columns.tolist():
        column = frame.pop(name)
        constant = column.dtype.kind == "f" and column.to_numpy().strides == (0,)
        columns[name] = column if constant else pd.Series(column.array[order], copy=False)
    return pd.DataFrame(columns, copy=False)


def places_by(frame: pd.DataFrame, keys: list[str]) -> list[NDArray[np.int32]]:
    """The places of each group's rows, so that a long run can be worked through a group at a time.

    A groupby would take several times the memory. Groups come in the order of their keys, with unknown ones last.
    """
    groups = [np.arange(len(frame), dtype=np.int32)] if len(frame) else []
    for key in keys:
        column = frame[key] if isinstance(frame[key].dtype, pd.CategoricalDtype) else frame[key].astype("category")
        codes = column.cat.codes.to_numpy()
        groups = [part for rows in groups for part in _split(rows, codes[rows])]
    return groups


def _split(rows: NDArray[np.int32], codes: NDArray[Any]) -> list[NDArray[np.int32]]:
    if len(present := np.unique(codes := codes.view(f"u{codes.itemsize}"))) <= _FEW_GROUPS:
        return [rows[codes == each] for each in present]
    order = np.argsort(codes, kind="stable")
    return np.split(rows[order], np.searchsorted(codes[order], present[1:]))


def by_target(frame: pd.DataFrame, *columns: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each target's rows, with only these columns if any are named."""
    for places in places_by(frame, ["target"]):
        if isinstance(target := frame["target"].iloc[places[0]], str):
            yield target, columns_of(frame, places, *columns or frame.columns)


def columns_of(frame: pd.DataFrame, places: NDArray[Any], *columns: str) -> pd.DataFrame:
    """Some rows of some columns. pandas would first copy either the whole rows or the whole columns."""
    return pd.DataFrame({name: frame[name].array[places] for name in columns}, frame.index[places], copy=False)


def typed(frame: pd.DataFrame, kind: type[r.Record]) -> pd.DataFrame:
    """A frame with exactly a record's fields, as floats and categories."""
    columns = {}
    for field in msgspec.structs.fields(kind):
        default = None if field.required else field.default
        column = frame[field.name] if field.name in frame else pd.Series(default, index=frame.index, dtype=object)
        if is_numeric(field):
            columns[field.name] = column if column.dtype == np.float32 else column.astype(float)
        elif isinstance(column.dtype, pd.CategoricalDtype):
            columns[field.name] = column
        else:
            codes, names = pd.factorize(column)
            values = pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))
            columns[field.name] = pd.Series(values, index=frame.index)
    return pd.DataFrame(columns, copy=False).reset_index(drop=True)


@functools.cache
def _empty(kind: type[r.Record]) -> pd.DataFrame:
    return typed(pd.DataFrame(), kind)


def is_numeric(field: msgspec.structs.FieldInfo) -> bool:
    return bool({int, float, bool} & set(get_args(field.type) or [field.type]))
