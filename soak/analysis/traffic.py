"""The load's requests as plain arrays, which the detectors slice many times."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soak.analysis.measures import Floats
from soak.history import History
from soak.model.records import OUTCOMES, DocumentKind, Outcome

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
KINDS: tuple[str, ...] = get_args(DocumentKind)


@dataclass(frozen=True)
class Traffic:
    """Sorted by target, and then by start. The integers are narrow, so widen them before multiplying."""

    row: Ints  # its place in `History.requests`
    target: Ints  # its place in `History.targets`
    document: Ints  # its category in `History.requests`; -1 if it has none
    kind: Ints  # its place in KINDS; -1 if unknown
    outcome: Ints
    ok: Mask
    failed: Mask
    on_card: Mask
    start: Floats
    end: Floats  # NaN if unknown

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Mask | Ints | slice) -> "Traffic":
        if isinstance(which, np.ndarray) and which.dtype == bool and len(which) == len(self) and which.all():
            return self  # a copy may take hundreds of megabytes
        return Traffic(*(getattr(self, field.name)[which] for field in fields(self)))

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
        return history.requests[name].iloc[self.row].to_numpy(float)

    @classmethod
    def of(cls, history: History, phase: str = "load") -> "Traffic":
        requests = history.requests
        target = places(requests["target"], list(history.targets["target"]))
        row = np.flatnonzero((requests["phase"] == phase).to_numpy() & (target >= 0)).astype(np.int32)
        row = row[np.argsort(target[row], kind="stable")]
        document = requests["document"].cat.codes.to_numpy()[row].astype(np.int32)
        kind = places(requests["kind"], list(KINDS)).astype(np.int8)[row]
        outcome = places(requests["outcome"], list(OUTCOMES)).astype(np.int8)[row]
        ok, failed, on_card, start, end = (
            requests[name].to_numpy()[row] for name in ("passed", "failed", "on_card", "start", "end")
        )
        np.copyto(end, start, where=np.isnan(end) & (ok | failed))
        return cls(row, target[row], document, kind, outcome, ok, failed, on_card, start, end)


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
