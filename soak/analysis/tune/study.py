"""A search as far as it has come: how each setting stands, which can still win, and the verdict."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from soak.analysis.tune import confirmation
from soak.analysis.tune.confirmation import Gain
from soak.analysis.tune.trial import Rejection, Terms, Trial
from soak.history import History
from soak.model import thresholds
from soak.model.findings import Estimate
from soak.model.tuning import TODAY, Entry
from soak.scenario.gate import Gate
from soak.scenario.tune import Setting, Tune

TuneVerdict = Literal["better", "no_gain", "inconclusive"]


@dataclass
class Standing:
    place: int
    setting: Setting
    trials: list[Trial] = field(default_factory=list)  # of the search, each longer than the one before
    rejections: list[Rejection] = field(default_factory=list)  # one for each start that ended so
    runs: list[str] = field(default_factory=list)

    @property
    def sound(self) -> bool:
        return bool(self.trials) and not self.rejections

    @property
    def latest(self) -> Trial:
        return self.trials[-1]

    @property
    def speed(self) -> float:
        """By which it is ranked."""
        return self.latest.lasting.value

    @property
    def at_best(self) -> float:
        """A projection from one short trial is not trusted to drop a setting."""
        return (self.latest.lasting if self.trials[1:] else self.latest.speed).high


@dataclass
class Confirmation:
    challenger: Standing
    todays: list[Trial] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # the challenger's
    gain: Gain | None = None
    today_rejected: bool = False

    @property
    def passed(self) -> bool:
        return bool(self.trials) and self.challenger.sound and all(each.verdict.passed for each in self.trials)

    @property
    def rules_out_gain(self) -> bool:
        return bool(self.gain and not self.gain.is_real and self.gain.ratio.high < 1 + thresholds.TUNE_NO_GAIN)

    @property
    def fell(self) -> bool:
        """It failed for a fault of its own, and so says nothing of the other settings."""
        return not self.challenger.sound or bool(self.gain and self.gain.falling and not self.gain.is_real)


class Trials:
    """Reads and weighs each run once, however often the search is studied."""

    def __init__(self, read: Callable[[str], History]) -> None:
        self._read = read
        self._weighed: dict[str, tuple[Sequence[Trial], Gain | None]] = {}
        self.text_against = functools.cache(Trial.text_against)
        self.text_lost = functools.cache(Trial.text_lost)

    def of(self, entry: Entry, terms: Terms) -> tuple[Sequence[Trial], Gain | None]:
        if entry.name not in self._weighed:
            history = self._read(entry.name)
            if entry.settings[1:]:
                today, challenger, gain = confirmation.in_turns(entry.name, history, terms)
                self._weighed[entry.name] = (today, challenger), gain
            else:
                alone = Trial.alone(entry.name, history, terms, is_today=entry.settings == [TODAY])
                self._weighed[entry.name] = [alone], None
        return self._weighed[entry.name]


class Study:
    def __init__(self, meta: Mapping[str, Any], trials: Trials) -> None:
        scenario, self.meta, self._trials = meta["scenario"], meta, trials
        self.tune = Tune.model_validate(meta["tune"])
        self.terms = Terms(self.tune, meta["horizon_s"], Gate.model_validate(scenario.get("gate", {})))
        self.life_s: float = meta["life_s"]
        self.entries = [Entry(**each) for each in meta["trials"]]
        self.standings = [Standing(place, setting) for place, setting in enumerate(self.tune.grid())]
        self.today = self.standings[TODAY]
        self.confirmations: dict[int, Confirmation] = {}
        self.every: list[Trial] = []
        for entry in self.entries:
            if entry.confirms is None and not entry.failure:
                self.standings[entry.settings[0]].trials += trials.of(entry, self.terms)[0]
        for entry in self.entries:
            self._weigh(entry)

    def _weigh(self, entry: Entry) -> None:
        weighed: dict[int, Trial | Rejection] = {}
        gain = None
        if not entry.failure:
            trials, gain = self._trials.of(entry, self.terms)
            weighed |= zip(entry.settings, trials, strict=True)
            self.every += trials
        elif entry.blamed is not None:
            weighed[entry.blamed] = Rejection(entry.failure, entry.start_s + entry.load_s + entry.end_s, entry.words)
        for place, trial in weighed.items():
            standing, rejection = self.standings[place], self._rejection(trial) if isinstance(trial, Trial) else trial
            standing.runs.append(entry.name)
            standing.rejections += filter(None, [rejection])
            if entry.confirms is None or (entry.failure and entry.settings[1:] and place == TODAY):
                continue
            if entry.settings[1:] and place == TODAY:  # it replaces one that was too short
                self.confirmations.pop(entry.confirms, None)
            found = self.confirmations.setdefault(entry.confirms, Confirmation(self.standings[entry.confirms]))
            found.today_rejected |= bool(rejection) and place == TODAY
            if isinstance(trial, Trial) and trial.speed.value:
                (found.todays if place == TODAY else found.trials).append(trial)
            found.gain = gain if entry.settings[1:] else confirmation.apart(found.todays, found.trials)

    def _rejection(self, trial: Trial) -> Rejection | None:
        if trial.rejection or not self.reference or trial is self.reference:
            return trial.rejection
        return self._trials.text_against(trial, self.reference)

    @functools.cached_property
    def reference(self) -> Trial | None:
        """Whose text the others must give: today's, unless it is unsound or most settings give much more."""
        firsts = [each.trials[0] for each in self.standings if each.trials]
        firsts = [each for each in firsts if not each.rejection or each.rejection.kind in ("latency", "memory")]
        for trial in firsts:
            fuller = [each for each in firsts if each is not trial and self._trials.text_lost(trial, each)]
            if 2 * len(fuller) <= len(firsts):
                return trial
        return None

    @property
    def untried(self) -> list[Standing]:
        return [each for each in self.standings if not each.runs]

    @property
    def contenders(self) -> list[Standing]:
        """Those that can still be the fastest, the likeliest first."""
        sound = [each for each in self.standings if each.sound]
        least = max((each.speed for each in sound), default=0)
        return sorted((each for each in sound if each.at_best >= least), key=_promise, reverse=True)

    @property
    def challenger(self) -> Standing | None:
        """The next to confirm. The first need only have a chance; a later one must seem to beat all so far."""
        done = [each for each in self.confirmations.values() if not self._was_too_short(each)]
        tried, equal = {each.challenger.place for each in done}, 1 + thresholds.TUNE_GAIN
        if sum(not each.fell for each in done) >= thresholds.TUNE_CONFIRMATIONS:
            return None
        left = [each for each in self.standings[1:] if each.sound and each.place not in tried]
        if self.today.sound and all(each.fell for each in done):
            left = [each for each in left if each.at_best > self.today.speed * equal]
        elif self.winner or self.today.sound:
            left = [each for each in left if each.speed > self._to_beat() * equal]
        if not left:
            return None
        fastest = max(left, key=lambda each: each.speed)
        least = fastest.speed / equal
        if self.today.sound:
            least = max(least, min(self.today.speed * equal, fastest.speed))
        lightest = min((each for each in left if each.speed >= least), key=lambda each: each.latest.memory_mb)
        return lightest if lightest.latest.memory_mb * equal < fastest.latest.memory_mb else fastest

    def _was_too_short(self, found: Confirmation) -> bool:
        """Its turns gave no gain to judge, or a real one on too little load. More time may settle it."""
        in_turns = bool(found.trials) and not found.trials[-1].knee_steps
        settled = found.gain and (not found.gain.is_real or (found.passed and self.has_lasted(found.challenger)))
        return in_turns and found.challenger.sound and not (settled or self.winner)

    def _to_beat(self) -> float:
        if not (winner := self.winner):
            return self.today.speed
        falling = winner.gain and winner.gain.falling and self.today.trials
        return self.today.speed * winner.gain.ratio.value if winner.gain and falling else winner.challenger.speed

    @functools.cached_property
    def endurance(self) -> int:
        """The requests that each instance of a winner must have served: more than it took any setting's to slow."""
        fallen = [
            trial for each in self.confirmations.values() if each.gain and each.gain.falling for trial in each.trials
        ]
        aged = [trial for trial in self.every if trial.ageing]
        return round(thresholds.TUNE_OUTLAST * max((each.onset for each in (*fallen, *aged)), default=0))

    def has_lasted(self, standing: Standing) -> bool:
        found = self.confirmations.get(standing.place)
        trials = (*standing.trials, *(found.trials if found else ()))
        return any(each.served >= self.endurance and each.life_s >= self.life_s for each in trials)

    @property
    def winner(self) -> Confirmation | None:
        """Faster than today's setting, or sound where that was rejected twice, the second time beside it."""
        replaces = len(self.today.rejections) > 1
        won = [
            each
            for each in self.confirmations.values()
            if each.passed and self.has_lasted(each.challenger)
            if (each.gain and each.gain.is_real) or (replaces and each.today_rejected)
        ]
        return max(won, key=lambda each: each.gain.ratio.value if each.gain else 0, default=None)

    @property
    def verdict(self) -> TuneVerdict:
        """`no_gain` is earned too: every setting was tried, and each confirmation rules out a large gain."""
        if self.winner:
            return "better"
        done = self.confirmations.values()
        if self.untried or not self.today.sound or (self.challenger and all(each.fell for each in done)):
            return "inconclusive"
        return "no_gain" if all(each.fell or each.rules_out_gain for each in done) else "inconclusive"

    @property
    def best(self) -> Standing | None:
        """The setting to run with."""
        return self.winner.challenger if self.winner else self.today if self.today.sound else None

    @property
    def ranked(self) -> list[Standing]:
        best = self.best
        return sorted(
            self.standings, key=lambda each: (each is not best, not each.sound, -each.speed if each.trials else 0)
        )

    def entry_of(self, standing: Standing) -> Entry:
        return next(each for each in reversed(self.entries) if each.settings == [standing.place])

    def final(self, standing: Standing) -> Trial:
        """Its confirmation, which is free of the luck that picked it, or else its longest trial."""
        found = self.confirmations.get(standing.place)
        return found.trials[-1] if found and found.trials else standing.latest

    def expected(self, standing: Standing) -> Estimate:
        """Its pages a second in a later run as long as the horizon."""
        # Both can flatter it: luck picked its trial, and in turns it rested half of the time.
        trials = (standing.latest, self.final(standing))
        speeds, lows = [each.speed for each in trials], [each.lasting.low for each in trials]
        return Estimate(min(each.value for each in speeds), min(lows), max(each.high for each in speeds))


def _promise(standing: Standing) -> float:
    return math.sqrt(standing.speed * standing.at_best)
