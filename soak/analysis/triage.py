"""Card or software? The clues are those of Huawei's own triage: ECC errors, repeats on one chip, and the same input.

A card's own report of a hardware fault outweighs all else. Next comes where the fault recurs, since a card's fault
stays on the card and software's goes wherever the software runs. The kind of error counts last.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from soak.analysis import evidence
from soak.analysis.detectors import Case
from soak.faults import ascend, explain
from soak.history import by_target
from soak.model import thresholds
from soak.model.card_health import card_condition
from soak.model.findings import Clue, Device, Finding, Side, Triage

# The first of these that has a clue gives the verdict, unless its clues disagree.
_RANKS = (
    ("hardware_code", "ecc_rose", "probe_failed", "card_vanished"),
    ("one_card", "several_cards", "document", "failed_together"),
    ("card_alarm",),
    ("kernel_error",),
)
_SOFTWARE = ("several_cards", "document", "kernel_error")
_RECORDS = 50  # of a fault that is logged over and over, the first say all that there is
_MIN_SLACK_S = 2.0


@dataclass
class _Occurrence:
    """A fault in one process, or in several at once."""

    time: float
    devices: set[Device]
    shared: bool = False  # by processes on one card


def triaged(case: Case) -> list[Finding]:
    """The findings, with a triage for those of a device and for any other at which a card reported a hardware fault."""
    judge, findings = _Judge(case), []
    for finding in case.findings:
        on_device = "device_fault" in (finding.kind, finding.evidence.cause)
        if on_device or (finding.devices and finding.kind in ("instance_failed", "hang", "outage", "wrong_output")):
            triage = judge.triage(finding)
            if on_device or any(clue.name in _RANKS[0] for clue in triage.clues):
                steps = {("card", "restart_instance"): "check_card", ("software", "check_card"): "restart_instance"}
                step = steps.get((triage.verdict, finding.next_step), finding.next_step)
                finding = replace(finding, triage=triage, next_step=step)
        findings.append(finding)
    return findings


def ecc_rise(samples: pd.DataFrame, until: float = math.inf) -> float | None:
    """Uncorrectable errors that may have come by then. None unless the count, which a reset clears, was read twice."""
    read = samples[samples["ecc_uncorrectable"].notna()]
    counts = read["ecc_uncorrectable"].to_numpy()[: read["time"].searchsorted(until) + 1]
    rise = float(np.diff(counts).clip(0).sum())
    return rise if rise or (len(counts) > 1 and (math.isinf(until) or read["time"].iloc[-1] >= until)) else None


class _Judge:
    def __init__(self, case: Case) -> None:
        self.case, self.history = case, case.history
        self.slack = max(thresholds.ON_A_CARD * self.history.length_s, _MIN_SLACK_S)
        self.faults = self.history.events["kind"] == "device_fault"
        self.placed = evidence.placed(self.history)
        self._occurrences: dict[str | None, list[_Occurrence]] = {}

    @functools.cached_property
    def samples(self) -> dict[Device, pd.DataFrame]:
        return evidence.by_device(self.history.devices)

    @functools.cached_property
    def faulty(self) -> set[Device]:
        """Cards that explain their own faults, which then say nothing of software."""
        findings = self.case.findings
        return {d for f in findings if any(c.name in _RANKS[0] for c in self._own_clues(f)) for d in f.devices}

    def triage(self, finding: Finding) -> Triage:
        clues = (*self._own_clues(finding), *self._recurrence(finding))
        names = {clue.name for clue in clues}
        # A kernel's error clears the card only if somebody was looking at the card.
        ranks = _RANKS[:-1] if "card_unseen" in names else _RANKS
        deciding = next(filter(None, map(names.intersection, ranks)), set())
        sides: set[Side] = {"software" if name in _SOFTWARE else "card" for name in deciding}
        side = sides.pop() if len(sides) == 1 else None
        if side == "card":
            experiment = "reset_card" if deciding & set(_RANKS[0]) else "stress_card"
        else:
            experiment = "other_card" if finding.evidence.told and "one_chip" not in names else "stress_card"
        ordered = sorted(clues, key=lambda clue: clue.name not in deciding)
        return Triage(side or "unknown", tuple(ordered), experiment, self._core_error(finding).chips)

    def _records(self, owners: list[str | None], time: float) -> pd.DataFrame:
        events, times = self.history.events, self.history.events["time"]
        near = slice(times.searchsorted(time - self.slack), times.searchsorted(time + self.slack, "right"))
        return events.iloc[near][self.faults.iloc[near] & events["target"].iloc[near].isin(owners)].head(_RECORDS)

    def _core_error(self, finding: Finding) -> ascend.CoreError:
        excerpt = finding.evidence.excerpt
        records = self._records([*finding.targets, *finding.parts], excerpt.time_s if excerpt else finding.onset_s)
        return ascend.core_error("\n".join([excerpt.text if excerpt else "", *records["text"].dropna()]))

    def _own_clues(self, finding: Finding) -> Iterator[Clue]:
        """What the log and the cards said at the onset."""
        shown = finding.evidence
        reported = [code for device in finding.devices for code in self._health_codes(device, finding)]
        reported += ascend.health_codes(shown.unhealthy.reason or "") if shown.unhealthy else []
        for code in dict.fromkeys([*finding.codes, *self._core_error(finding).bits, *reported]):
            side = known.points_to if (known := explain(code)) else None
            if side or (known and code not in finding.codes):
                yield Clue({"card": "hardware_code", "software": "kernel_error", None: "unclear_code"}[side], code)
        sampled = [self.samples[device] for device in finding.devices if device in self.samples]
        rises = [ecc_rise(samples, finding.onset_s + self.slack) for samples in sampled]
        if any(rises):
            yield Clue("ecc_rose", count=int(sum(filter(None, rises))))
        elif any(samples["time"].iloc[-1] >= finding.onset_s for samples in sampled):
            yield Clue("ecc_unread" if None in rises else "ecc_steady")
        elif "card_vanished" not in shown.patterns:
            yield Clue("card_unseen")
        yield from (
            Clue(name) for name in ("probe_failed", "card_vanished", "failed_together") if name in shown.patterns
        )
        if shown.unhealthy and card_condition(shown.unhealthy.health) == "fault" and not any(map(explain, reported)):
            yield Clue("card_alarm")

    def _health_codes(self, device: Device, finding: Finding) -> list[str]:
        """Those that came up around the onset. One that stood before it is not what happened then."""
        if (samples := self.samples.get(device)) is None:
            return []
        first, last = samples["time"].searchsorted([finding.onset_s - self.slack, finding.onset_s + self.slack])
        before, during = (
            ascend.health_codes(" ".join(samples["reason"].iloc[rows].dropna().unique()))
            for rows in (slice(max(first - 1, 0), first), slice(first, last + 1))
        )
        return [code for code in during if code not in before]

    def _recurrence(self, finding: Finding) -> Iterator[Clue]:
        suspect, patterns = self.case.suspect, finding.evidence.patterns
        if finding.kind == "poison_document" or (suspect and suspect.document in finding.evidence.in_flight):
            yield Clue("document")
        if finding.evidence.cause != "device_fault":
            return
        code = finding.codes[0] if finding.codes else None
        if code not in self._occurrences:
            self._occurrences[code] = self._occurred(code)
        known = set(self.placed.values())
        own = set(finding.devices) or {Device("", chip) for chip in self._core_error(finding).chips}
        # The loss of one process and that of a whole card are different faults, whatever their code.
        alike = [each for each in self._occurrences[code] if each.shared == ("failed_together" in patterns)]
        seen = [each.devices for each in alike if not each.devices & (self.faulty - own)]
        counts = Counter(device for devices in seen if len(devices) == 1 for device in devices)
        shares = Counter(self.placed.values()) if None not in known else Counter[Device | None]()
        # A binomial test of each card against its share of the instances, with a Bonferroni correction.
        singled = {
            device
            for device in counts.keys() & shares.keys()
            if len(shares) * stats.binom.sf(counts[device] - 1, len(seen), shares[device] / shares.total())
            < thresholds.ONE_CARD_CHANCE
        }
        here = [devices for devices in seen if devices & own]
        rest = [devices for devices in seen if not devices & singled]
        if own & singled:
            yield Clue("one_card", count=len(here), of=len(seen))
        elif any(not ours & other for ours in here for other in rest):
            yield Clue("several_cards", count=len(set().union(*rest)), of=len(rest))
        elif here:
            yield Clue("one_chip" if here[1:] else "once", count=len(here))

    def _occurred(self, code: str | None) -> list[_Occurrence]:
        """A broken process goes on logging its fault, so each process counts once."""
        history, found = self.history, list[_Occurrence]()
        codes = history.events["code"]
        faults = self.faults & (codes == code if code else codes.isna())
        firsts = []
        for target, events in by_target(history.events, "time"):
            times = events["time"][faults[events.index]]
            pids = history.processes[history.processes["target"] == target].dropna(subset="pid")
            # soak's own restarts show in the process samples too, a little later.
            starts = pids["time"][pids["pid"].diff().fillna(0) != 0]
            starts = starts if len(starts) else history.restarts.loc[history.restarts["target"] == target, "end"]
            lives = np.searchsorted(starts.dropna().to_numpy(), times.to_numpy())
            firsts += [(time, target) for time in times.groupby(lives).first()]
        for time, target in sorted(firsts):
            device = self.placed.get(target)
            text = "" if device else "\n".join(self._records([target], time)["text"].dropna())
            devices = {device} if device else {Device("", chip) for chip in ascend.core_error(text).chips}
            if found and time - found[-1].time <= self.slack:
                found[-1].shared |= bool(devices & found[-1].devices)
                found[-1].devices |= devices
            elif devices:
                found.append(_Occurrence(time, devices))
        return found
