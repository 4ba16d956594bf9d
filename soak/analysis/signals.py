"""Faults that soak saw directly: cards that left OK or failed a probe, crashes and restarts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from soak.analysis import evidence
from soak.analysis.episodes import Episode
from soak.analysis.traffic import Traffic, places
from soak.history import History, by_target
from soak.model.card_health import CardHealth, CardOutage


def card_outages(history: History) -> list[CardOutage]:
    cards, found = CardHealth(), []
    for time, device, health, source in _rows(history.devices, "health", "source"):
        found += cards.sample(time, device, health, source)
    for time, device, ok in _rows(history.probes.dropna(subset=["card", "ok"]), "ok"):
        found += cards.probe(time, device, ok)
    return [replace(s, earliest=max(s.earliest, 0), onset=max(s.onset, 0)) for s in found if s.until > 0]


def _rows(samples: pd.DataFrame, *columns: str) -> Iterator[tuple[Any, ...]]:
    devices = np.empty(len(samples), object)
    for device, frame in evidence.by_device(samples.reset_index(drop=True)).items():
        devices[frame.index] = device
    values = (samples[name].astype(object).where(samples[name].notna(), None) for name in columns)
    return (row for row in zip(samples["time"].tolist(), devices, *values, strict=True) if row[1])


def replacements(history: History) -> Iterator[tuple[int, float, float]]:
    """Each time that an instance's process was replaced, not by soak: the instance, and the samples on either side."""
    replaced, targets = [], list(history.targets["target"])
    for name, rows in by_target(history.processes, "time", "pid", "restarts"):
        times, pids, counts = rows.dropna(subset="pid").to_numpy(float).T
        changes = np.flatnonzero((np.diff(pids) != 0) | (np.diff(counts) > 0)) if name in targets else ()
        replaced += [(targets.index(name), times[place], times[place + 1]) for place in changes]
    ours = history.restarts.fillna({"end": math.inf})
    ours_on = places(ours["target"], targets)
    began, ended = ours["start"].to_numpy(), ours["end"].to_numpy()
    afresh = history.notes.loc[history.notes["kind"] == "servers_started", "time"]  # as a served run is resumed
    for target, before, after in sorted(replaced):
        restarted = ((ours_on == target) & (began <= after) & (ended >= before)).any()
        if not (restarted or afresh.between(before, after).any()):
            yield target, before, after


def crashes(history: History, traffic: Traffic) -> list[Episode]:
    """The replacements for which requests failed."""
    found = []
    for target, before, after in replacements(history):
        near = traffic.on(target, until=after)
        hit = near[near.failed & (near.end >= before - traffic.usual_s - 2) & (near.end <= after)]
        later = traffic.on(target, since=hit.start.max(initial=-np.inf))
        if len(hit) and later.ok.any():
            onset = float(hit.end.min())
            until = max(onset, float(later.start[later.ok][0]))
            found.append(Episode(target, min(float(before), onset), onset, onset, until, crashes=1))
    return found


def restarted(history: History, traffic: Traffic, known: list[Episode]) -> Iterator[Episode]:
    """Breakdowns that soak cut short with a restart, however few their failures. A good PDF failed first."""
    restarts = history.restarts
    owners = places(restarts["target"], list(history.targets["target"]))
    times = restarts[["broken_since", "start", "end", "cured"]].to_numpy(float).tolist()
    for target, (since, start, end, cured) in zip(owners.tolist(), times, strict=True):
        if target < 0:  # a part
            continue
        if same := [each for each in known if each.target == target and each.onset <= start and since <= each.until]:
            yield replace(same[-1], crashes=0, restarted=cured == 1)
            continue
        mine = traffic.on(target)
        failures = mine[mine.failed & (mine.end >= since) & (mine.start <= start)]
        if len(failures):
            passes = mine.start[mine.ok & (mine.start > start) & (mine.on_card | ~mine.on_card.any())]
            until = end if cured == 1 else float(passes.min(initial=math.inf))
            earliest = float(mine.start[mine.start < since].max(initial=0))
            hung = bool(failures.had("timeout")[0])
            yield Episode(
                target, min(earliest, since), since, float(failures.end.min()), until, hung, restarted=cured == 1
            )
