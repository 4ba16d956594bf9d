"""What the logs, the clients and the cards showed around a fault."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from soak.analysis.episodes import Episode
from soak.analysis.measures import Floats
from soak.analysis.traffic import KINDS, Traffic, places
from soak.history import History, columns_of
from soak.model.errors import quoted_form
from soak.model.findings import CardState, ClientError, Device, Excerpt, PassFail
from soak.model.records import FaultKind, Record

R = TypeVar("R", bound=Record)
_LASTING = ("device_fault", "engine_dead", "process_crash", "setup_error", "host_oom")
_CLOCK_S = 2.0  # many logs give whole seconds, and some no time at all
_EXAMINED = 2000  # failures, of which a broken instance supplies very many alike


@dataclass(frozen=True)
class Logged:
    cause: FaultKind | None = None
    excerpt: Excerpt | None = None
    codes: tuple[str, ...] = ()


class Log:
    """A run's events, by instance."""

    def __init__(self, history: History) -> None:
        self.history, self.events = history, history.events
        self.times = self.events["time"].to_numpy()
        names = list(dict.fromkeys([*history.targets["target"], *history.parts["part"]]))
        self.targets = places(self.events["target"], names)
        self._parts = places(history.parts["part"], names), places(history.parts["target"], names)

    def _with_parts(self, targets: list[int]) -> list[int]:
        parts, fronts = self._parts
        return [*targets, *parts[np.isin(fronts, targets)]]

    def lasting_faults(self) -> dict[int, Floats]:
        """When each instance logged something that instances seldom recover from."""
        lasting = self.events["kind"].isin(_LASTING).to_numpy()
        return {
            n: self.times[lasting & np.isin(self.targets, [*self._with_parts([n]), -1])]
            for n in range(len(self.history.targets))
        }

    def at(self, episodes: list[Episode], failures: Traffic) -> Logged:
        """The first cause that the instances logged as they began to fail, or else what they kept logging."""
        first, last = min(e.earliest for e in episodes), max(e.latest for e in episodes)
        slack = max(_CLOCK_S, self.history.length_s / 1000)
        targets = [episode.target for episode in episodes]
        for since, until in ((first - _CLOCK_S, last + slack), (first - 5 * slack, last + 5 * slack)):
            events = self._of(targets, since, until)
            if all(episode.hung for episode in episodes):
                events = events[events["kind"] != "bad_document"]  # that request was answered
            if len(events):
                return self._read(events[events["time"] <= max(last, events["time"].iloc[0]) + slack], failures)
        return self.since(targets, first, failures) if len(failures) > 10 else Logged()

    def about(self, request: Traffic) -> Logged:
        events = self._of([int(request.target[0])], request.start[0] - _CLOCK_S, request.end[0] + _CLOCK_S)
        return self._read(events, request) if len(events) else Logged()

    def since(self, targets: list[int], onset: float, failures: Traffic) -> Logged:
        """The fault that was logged most often after a gradual onset, if it goes with a fair share of the failures."""
        events = self._of(targets, onset, math.inf)
        if len(events) < max(len(failures) / 10, 1):
            return Logged()
        for column in ("kind", "code"):
            if events[column].notna().any():
                events = events[events[column] == events[column].mode().iloc[0]]
        return self._read(events, failures)

    def _of(self, targets: list[int], since: float, until: float) -> pd.DataFrame:
        """Their own events and their parts', or else those of no instance that could be theirs."""
        window = slice(np.searchsorted(self.times, since), np.searchsorted(self.times, until, "right"))
        events, owners = self.events.iloc[window], self.targets[window]
        if (own := np.isin(owners, self._with_parts(targets))).any():
            return events if own.all() else events[own]
        placed = self.history.targets.iloc[targets]
        could = owners < 0
        for column in ("host", "card"):
            if placed[column].notna().all():
                could &= (events[column].isna() | events[column].isin(list(placed[column]))).to_numpy()
        return events[could]

    def _read(self, events: pd.DataFrame, failures: Traffic) -> Logged:
        tasks = self.history.requests.iloc[failures.row[np.argsort(failures.start)[:_EXAMINED]]]
        tasks = tasks[tasks["task_id"].notna()]
        # A bad file's complaint is an everyday line, and should not stand in for what broke an instance.
        if (grave := ~events["kind"].isin(["none", "bad_document"])).any() and not grave.all():
            events = events[grave]
        record = events[events["time"] == events["time"].iloc[0]]
        place = int(np.argmax(record["family"] == "acl"))
        first = {name: record[name].iloc[place] for name in record}  # a whole row would list every category
        joined = tasks[tasks["task_id"] == first["task_id"]] if pd.notna(first["task_id"]) else tasks[:0]
        joined = self.history.exact(joined[:1])
        request = [known(joined[column].iloc[0]) if len(joined) else None for column in ("id", "document")]
        target, source, code, text = (known(first[column]) for column in ("target", "source", "code", "text"))
        excerpt = Excerpt(float(first["time"]), text or "", target, source, code, *request)
        codes = events["code"][acl] if (acl := events["family"] == "acl").any() else events["code"]
        cause = known(first["kind"]) if first["kind"] != "none" else None
        return Logged(cause, excerpt, tuple(codes.dropna().unique()))


def known(value: Any) -> Any:
    if pd.isna(value):
        return None
    return value.item() if isinstance(value, np.generic) else value


def records(frame: pd.DataFrame, kind: type[R]) -> Iterator[R]:
    """A small frame's rows as the records that they were."""
    for row in frame[list(kind.__struct_fields__)].to_dict("records"):
        yield kind(**{str(name): known(value) for name, value in row.items()})


def client_errors(history: History, failures: Traffic) -> tuple[ClientError, ...]:
    """The commonest errors that clients got, each in the words of its first example."""
    columns = ["outcome", "status", "error", "document"]
    answers = columns_of(history.requests, failures.row, *columns)
    answers["row"] = failures.row
    groups = answers.groupby(columns, observed=True, dropna=False, sort=False)["row"].agg(["first", "size"])
    alike: dict[object, list[int]] = {}
    for (outcome, status, error, document), (row, count) in zip(groups.index, groups.to_numpy().tolist(), strict=True):
        alike.setdefault((known(status), quoted_form(outcome, known(error), known(document))), [row, 0])[1] += count
    commonest = sorted(alike.values(), key=lambda each: -each[1])[:3]
    examples = history.exact(history.requests.iloc[[row for row, _ in commonest]])[columns].to_numpy()
    return tuple(
        ClientError(outcome, int(status) if pd.notna(status) else None, known(error), count)
        for (outcome, status, error, _), (_, count) in zip(examples, commonest, strict=True)
    )


def in_flight(traffic: Traffic, episode: Episode) -> Traffic:
    """The requests open at some moment when the episode may have begun; those that did not pass come first."""
    near = traffic.on(episode.target, until=np.nextafter(episode.onset, np.inf))[-_EXAMINED:]
    open_ = near[~(near.end <= episode.earliest)]
    return open_[np.argsort(open_.ok, kind="stable")]


def kinds(requests: Traffic) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The kinds of file that fail and those that still pass, where there are both."""
    failing, passing = [], []
    for place, kind in enumerate(KINDS):
        passed, failed = (int((which & (requests.kind == place)).sum()) for which in (requests.ok, requests.failed))
        if failed > passed:
            failing.append(kind)
        elif passed >= 2:
            passing.append(kind)
    return (tuple(failing), tuple(passing)) if failing and passing else ((), ())


def placements(history: History) -> list[Device | None]:
    """Each instance's card. A host that is not named is the only one whose cards were sampled."""
    hosts = history.devices["host"].dropna().unique()
    default = str(hosts[0]) if len(hosts) == 1 else ""
    return [
        None if pd.isna(card) else Device(known(host) or default, int(card), int(known(chip) or 0))
        for host, card, chip in history.targets[["host", "card", "chip"]].itertuples(index=False)
    ]


def placed(history: History) -> dict[str, Device | None]:
    """`placements`, by target."""
    return dict(zip(history.targets["target"], placements(history), strict=True))


def cards_of(cards: list[Device | None], targets: Iterable[int]) -> tuple[Device, ...]:
    """Of these `placements`, the known cards of some instances."""
    return tuple(sorted({card for target in targets if (card := cards[target])}))


def by_device(samples: pd.DataFrame) -> dict[Device, pd.DataFrame]:
    if samples.empty:
        return {}
    samples = samples[samples["card"].notna()]
    keys = [samples["host"], samples["card"], samples["chip"].fillna(0)]
    groups: Iterable[tuple[Any, pd.DataFrame]] = samples.groupby(keys, observed=True, dropna=False)
    return {Device(known(host) or "", int(card), int(chip)): frame for (host, card, chip), frame in groups}


def card_state(device: Device, sample: "pd.Series[Any]") -> CardState:
    names = ("health", "reason", "util_pct", "mem_used_mb", "mem_total_mb", "mem_used_pct", "temp_c", "power_w")
    return CardState(device, float(sample["time"]), **{name: known(sample[name]) for name in names})


def cards_before(samples: dict[Device, pd.DataFrame], devices: Iterable[Device], time: float) -> tuple[CardState, ...]:
    found = ((device, int(samples[device]["time"].searchsorted(time))) for device in devices if device in samples)
    return tuple(card_state(device, samples[device].iloc[place - 1]) for device, place in found if place)


def pass_fail(passed: int, failed: int) -> PassFail | None:
    return PassFail(int(passed), int(failed)) if passed or failed else None
