"""The load's requests as plain arrays, which the detectors slice many times."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.analysis.measures import Floats
from soak.history import History
from soak.model.records import OUTCOMES, DocumentKind, Outcome

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
KINDS: tuple[str, ...] = get_args(DocumentKind)


class Traffic:
    """Sorted by target, and then by start. The integers are narrow, so widen them before multiplying.

    A column is taken from those of the whole run only once it is asked for, since all would be hundreds of megabytes.
    """

    target: Ints  # its place in `History.targets`
    document: Ints  # its category in `History.requests`; -1 if it has none
    kind: Ints  # its place in KINDS; -1 if unknown
    outcome: Ints
    ok: Mask
    failed: Mask
    on_card: Mask
    start: Floats
    end: Floats  # NaN if unknown

    def __init__(self, whole: Mapping[str, NDArray[Any]], row: Ints) -> None:
        self._whole = whole
        self.row = row  # its place in `History.requests`

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]:
            if name.startswith("_") or name not in self._whole:
                raise AttributeError(name)
            column = vars(self)[name] = self._whole[name][self.row]
            return column

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Mask | Ints | slice) -> "Traffic":
        if isinstance(which, np.ndarray) and which.dtype == bool and len(which) == len(self) and which.all():
            return self
        part = Traffic(self._whole, self.row[which])
        if isinstance(which, slice):  # views cost nothing
            vars(part).update((name, column[which]) for name, column in vars(self).items() if name in self._whole)
        return part

    def had(self, outcome: Outcome) -> Mask:
        return np.asarray(self.outcome == OUTCOMES.index(outcome))

    @property
    def judged(self) -> Mask:
        return self.ok | self.failed

    @property
    def works(self) -> Mask:
        """Whether the request's instance passed any."""
        passed = np.zeros(self.target.max(initial=0) + 1, bool)
        passed[self.target[self.ok]] = True
        return passed[self.target]

    @property
    def duration(self) -> Floats:
        return self.end - self.start

    @cached_property
    def usual_s(self) -> float:
        """How long a success takes."""
        return float(np.median(self.duration[self.ok])) if self.ok.any() else 0.0

    @cached_property
    def longest_s(self) -> float:
        return float(np.nanmax(self.duration, initial=0))

    def place(self, target: int, since: float = -np.inf, until: float = np.inf) -> slice:
        """Where the requests lie that started on a target in a period of time."""
        first, last = np.searchsorted(self.target, np.array([target, target + 1], self.target.dtype))
        low, high = first + np.searchsorted(self.start[first:last], [since, until])
        return slice(int(low), int(high))

    def on(self, target: int, since: float = -np.inf, until: float = np.inf) -> "Traffic":
        return self[self.place(target, since, until)]

    def column(self, history: History, name: str) -> Floats:
        return history.requests[name].to_numpy()[self.row].astype(float)

    @classmethod
    def of(cls, history: History, phase: str = "load") -> "Traffic":
        requests = history.requests
        target = places(requests["target"], list(history.targets["target"]))
        row = np.flatnonzero((requests["phase"] == phase).to_numpy() & (target >= 0)).astype(np.int32)
        row = row[np.argsort(target[row], kind="stable")]
        columns = {
            "target": target,
            "document": requests["document"].cat.codes.to_numpy().astype(np.int32),
            "kind": places(requests["kind"], list(KINDS)).astype(np.int8),
            "outcome": places(requests["outcome"], list(OUTCOMES)).astype(np.int8),
            "ok": requests["passed"].to_numpy(),
            **{name: requests[name].to_numpy() for name in ("failed", "on_card", "start", "end")},
        }
        if (unended := np.isnan(columns["end"]) & requests["judged"].to_numpy()).any():
            columns["end"] = np.where(unended, columns["start"], columns["end"])
        return cls(columns, row)


def places(column: "pd.Series[str]", names: list[str]) -> Ints:
    """Where each value of a categorical column stands among `names`, or -1."""
    known = pd.Index(names, dtype=object).get_indexer(column.cat.categories)
    return np.append(known, -1).astype(np.int32)[column.cat.codes.to_numpy()]


def document_names(history: History, documents: Ints | list[int]) -> tuple[str, ...]:
    names = history.requests["document"].cat.categories
    return tuple(str(names[document]) for document in dict.fromkeys(documents) if document >= 0)


def target_names(history: History, targets: Ints | list[int]) -> tuple[str, ...]:
    return tuple(history.targets["target"].iloc[sorted(set(targets))])


def runs(mask: Mask) -> tuple[Ints, Ints]:
    """Where each unbroken run of True begins, and where the next False is."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]
