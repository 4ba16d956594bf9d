"""A search from wherever it stands to its result. What is left to do follows from the store, and so it resumes."""

import contextlib
import gc
import itertools
import math
import shlex
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from soak.corpus.index import Corpus
from soak.errors import Exit, SoakError, UsageError
from soak.i18n import _
from soak.model import thresholds, tuning
from soak.model.settings import Settings
from soak.model.tuning import TODAY, Entry
from soak.run import preflight
from soak.run.lifecycle import first_meta, logging_to
from soak.run.progress import Display
from soak.run.serving import command
from soak.run.serving.containers import GRACE_S
from soak.run.serving.layout import Served, layout
from soak.run.stopping import Stopping, forget_stops
from soak.run.supervisor import Supervisor
from soak.run.tune import load, trial
from soak.run.tune.budget import KEPT, LEAST_START_S, LONGER, Budget
from soak.scenario.capacity import Capacity
from soak.scenario.model import Scenario
from soak.scenario.tune import Tune
from soak.store import database
from soak.store.schema import scenario_meta
from soak.text import emit, format_duration

if TYPE_CHECKING:
    from soak.analysis.tune.study import Standing, Study
    from soak.report.tune.write import TuneReport

_USUAL_PORT = 8000  # of the command to paste
_PROPOSED = 6  # settings that are allowed for until the server's version is known
_SLOW_START, _LEAST_START_LIMIT_S = 4, 20.0  # times the slowest start so far, after which one is given up
_LAST_REVIEWS = 6  # the confirmation's review and the page take as long as so many others
_FIRST_START = 0.6  # of the time left: even a start that is too slow is worth timing, to say what would fit
_WITH_RUNNER_UP = 2 / 3  # of the time left, for a confirmation that another may have to follow


def start(scenario: Scenario, tune: Tune, folder: Path) -> Exit:
    database.refuse_existing(folder)
    preflight.check_usage(scenario)
    preflight.check_descriptors(scenario)
    count = len(tune.grid())
    Budget(count, tune.startup or LEAST_START_S).check(_load_ends_s(scenario.duration, 0), count, scenario.duration)
    corpus = preflight.check_corpus(scenario)
    for warning in preflight.check_folder(scenario, folder):
        emit(_("Warning: {warning}", warning=warning))
    with database.create(folder) as store:
        store.write(
            **first_meta(scenario, corpus, only_given=True),
            tune=tune.model_dump(mode="json", exclude_none=True),
            horizon_s=max(thresholds.TUNE_HORIZON_S, scenario.duration / 2),
            life_s=min(thresholds.TUNE_LIFE * scenario.duration, thresholds.TUNE_HORIZON_S),
            trials=[],
            used_s=0.0,
        )
        return carry_out(scenario, store, corpus)


def carry_out(scenario: Scenario, store: database.Writer, corpus: Corpus) -> Exit:
    stopping = Stopping(store.folder)
    stopping.listen()
    with logging_to(store.folder / "soak.log"), ThreadPoolExecutor(1) as pool:
        with contextlib.closing(Display(min(max(scenario.duration / 20, 10), 60))) as display:
            search, error = _Search(scenario, store, corpus, stopping, display, pool), None
            try:
                search.run()
            except SoakError as failure:
                error = failure
            search.meanwhile.exception()
            state = "failed" if error else stopping.ending or "done"
            search.save(state=state, reason=error and error.args[0])
            forget_stops(store.folder)
        report = search.report()
        report.write_summary()
        text, code = report.terminal_text(), report.exit_code
        if not _done_within(search.last_s, report.write_page):
            emit(_("The time is over, so the page is left for `soak report {folder}` to write.", folder=store.folder))
    if error:
        raise error
    emit(f"\n{text}", as_is=True)
    return Exit.INTERRUPTED if state == "interrupted" else Exit.DONE if state == "stopped" else code


def conclude(folder: Path) -> Exit:
    """Of a search that has ended."""
    from soak.report.language import Words
    from soak.report.tune.write import TuneReport

    report = TuneReport(folder, Words.choose())
    emit(f"\n{report.write()}", as_is=True)
    return report.exit_code


class _Late(BaseException):
    pass


def _done_within(seconds: float, work: Callable[[], None]) -> bool:
    def give_up(*_unused: object) -> None:
        raise _Late

    signal.signal(signal.SIGALRM, give_up)
    with contextlib.suppress(_Late):
        try:
            signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
            work()
            return True
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return False


def _load_ends_s(duration_s: float, review_s: float) -> float:
    """Time is kept to end the servers and write the result. How long a review takes says how busy the host is."""
    return duration_s - min(GRACE_S + 0.02 * duration_s + _LAST_REVIEWS * review_s, duration_s / 4)


class _Search:
    def __init__(
        self,
        scenario: Scenario,
        store: database.Writer,
        corpus: Corpus,
        stopping: Stopping,
        display: Display,
        pool: ThreadPoolExecutor,
    ) -> None:
        self._scenario, self._store, self._corpus = scenario, store, corpus
        self._stopping, self._display, self._pool = stopping, display, pool
        self._meta = store.meta()
        self._tune = Tune.model_validate(self._meta["tune"])
        self._entries = [Entry(**each) for each in self._meta["trials"]][: self._meta.get("resume_at")]
        alive_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())
        self._began: float = time.monotonic() - min(max(alive_s, 0), scenario.duration / 4) - self._meta["used_s"]
        self._reviews_s = [0.0]
        self._told = len(self._entries)
        self._report: TuneReport | None = None
        self._announced = False
        self.meanwhile: Future[None] = pool.submit(lambda: None)

    def run(self) -> None:
        self.save(state="running", reason=None, resume_at=None)
        self.meanwhile = self._pool.submit(self._review)
        self._display.say(
            _(
                "Searching for at most {duration}, stored in {folder}.",
                duration=format_duration(self._scenario.duration - self._meta["used_s"]),
                folder=self._store.folder,
            )
        )
        if self._tune.startup and self._untried:
            self._announce(self._budget())
        while not self._stopping.ending and self._left_s > 0 and self._go_on():
            self._stopping.poll()

    def _go_on(self) -> bool:
        if self._entries and not (self._tune.vary or self._meta.get("proposed")):
            self._propose()
        if untried := self._untried:
            if len(self._entries) == 1:  # a request has now been timed
                self._budget().check(self._left_s, len(untried), self._scenario.duration)
            return self._alone(untried[0], self._first_trial_s)
        return self._race() or self._confirm()

    # The record, and what it shows

    def save(self, **facts: Any) -> None:
        facts |= {"trials": [vars(each) for each in self._entries], "used_s": time.monotonic() - self._began}
        self._store.write(**facts)
        self._meta = self._store.meta()

    def _serve_with(self, template: str, **facts: Any) -> None:
        assert self._scenario.serve
        serve = self._scenario.serve.model_copy(update={"command": template})
        self._scenario = self._scenario.model_copy(update={"serve": serve})
        stored = self._scenario.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        self.save(**facts, **scenario_meta(stored))

    def report(self) -> "TuneReport":
        from soak.report.language import Words
        from soak.report.tune.write import TuneReport

        return TuneReport(self._store.folder, Words.choose(), self._meta, self._report)

    def _review(self) -> None:
        """Weigh the newest trial. It is done beside the next start, whose wait it fills."""
        from soak.report.tune import write  # noqa: F401 (its imports are no part of the time)

        if not self._report:
            gc.freeze()  # scanning those modules would slow every review, and the exit most of all
        began = time.monotonic()
        self._report = report = self.report()
        report.write_summary()
        for entry in report.study.entries[self._told :]:
            self._display.say(report.wording.news(entry))
        if weighed := sum(not each.failure for each in report.study.entries[self._told :]):
            self._reviews_s.append((time.monotonic() - began) / weighed)
        self._told = len(report.study.entries)

    def _study(self) -> "Study":
        self.meanwhile.result()
        assert self._report
        return self._report.study

    @property
    def _untried(self) -> list[int]:
        tried = {place for each in self._entries for place in each.settings}
        return [place for place in range(len(self._tune.grid())) if place not in tried]

    # Time

    @property
    def _pace_s(self) -> float:
        return statistics.median_low([each.pace_s for each in self._entries if each.pace_s] or [0])

    @property
    def _review_s(self) -> float:
        """Of one trial, lately. The first also loads code."""
        return statistics.median_low(self._reviews_s[-3:])

    @property
    def last_s(self) -> float:
        """What is left of the whole duration, less the time to exit."""
        return self._began + self._scenario.duration - time.monotonic() - 2 - self._review_s

    def _due(self) -> float:
        return self._began + _load_ends_s(self._scenario.duration, self._review_s)

    @property
    def _left_s(self) -> float:
        return self._due() - time.monotonic()

    def _budget(self, start_s: float | None = None) -> Budget:
        """`start_s` is that of a trial that is not yet among the entries."""
        starts = [each.start_s + each.end_s for each in self._entries if not each.failure]
        usual_s = statistics.median_low(starts) if starts else start_s or self._tune.startup or LEAST_START_S
        return Budget(len(self._tune.grid()), usual_s, self._pace_s)

    def _announce(self, budget: Budget, started_s: float = 0) -> None:
        self._announced = True
        self._display.say(budget.describe(self._left_s + started_s, len(self._untried)))

    def _first_trial_s(self, started_s: float) -> float:
        budget, untried = self._budget(started_s), len(self._untried)
        left_s = self._left_s + budget.start_s
        if all(each.failure for each in self._entries):
            budget.check(left_s, untried, self._scenario.duration)
        if not (self._tune.vary or self._meta.get("proposed")):
            return replace(budget, settings=_PROPOSED * untried).first_trial_s(left_s, _PROPOSED * untried)
        if not self._announced:
            self._announce(budget, budget.start_s)
        return budget.first_trial_s(left_s, untried)

    def _start_limit_s(self) -> float:
        if starts := [each.start_s for each in self._entries if each.start_s]:
            limit_s = max(_SLOW_START * max(starts), _LEAST_START_LIMIT_S, self._scenario.duration / 20)
        else:
            limit_s = max(_FIRST_START * self._left_s, 2 * (self._tune.startup or 0))
        return min(limit_s, self._scenario.warmup_timeout)

    # The stages

    def _propose(self) -> None:
        """What matters for the version that today's trial met, as far as the time allows."""
        from soak.analysis import causes

        today, serve = self._study().today, self._scenario.serve
        assert serve
        found, vary, template = [], dict[str, list[str]](), serve.command
        if today.trials:
            server = causes.servers(today.latest.history)[0]
            typed = Settings(tuple(template.split()))
            found = list(tuning.proposals(replace(server, settings=server.settings or typed)))
        for each in found:
            wider = vary | {each.name: list(each.values)}
            count = len(self._tune.model_copy(update={"vary": wider}).grid())
            if not vary or replace(self._budget(), settings=count).least_s(count - 1) < self._left_s:
                vary, template = wider, each.put_in(template)
        if not vary and not self._tune.instances[1:] and today.trials:
            raise UsageError(
                _(
                    "soak knows of no setting to vary for this server. Name some, like "
                    "--serve 'server --port {port} --slots {n}' --vary n=1,2,4."
                )
            )
        self._tune = self._tune.model_copy(update={"vary": vary})
        self._serve_with(template, proposed=True, tune=self._tune.model_dump(mode="json", exclude_none=True))
        self.meanwhile = self._pool.submit(self._review)
        if vary:
            flags = [word for name, values in vary.items() for word in ("--vary", f"{name}={','.join(values)}")]
            text = _("With no --vary, it tries what matters for this version: {flags}")
            self._display.say(text.fill(flags=shlex.join(["--serve", template, *flags])))

    def _race(self) -> bool:
        """Give a longer trial to one of those that can still win. False once it is time to confirm."""
        study, budget = self._study(), self._budget()
        firsts = [each.load_s for each in self._entries[: budget.settings] if not each.failure]
        if study.confirmations or not (budget.longer and firsts) or sum(each.sound for each in study.standings) < 2:
            return False
        # A clear lead is soon confirmed, and the time is better spent on whether it lasts.
        clear = study.today not in study.contenders
        spare_s = self._left_s - budget.confirmation_s(statistics.median(firsts) / (1 + clear))
        for rung in itertools.count(1):
            kept = math.ceil(budget.settings / KEPT**rung)
            if (due := [each for each in study.contenders[:kept] if len(each.trials) <= rung]) or kept == 1:
                break
        if not due:
            return False
        least_s = LONGER * max(each.load_s for each in self._entries if each.settings == [due[0].place])
        if not study.has_lasted(due[0]):
            last = due[0].latest
            request_s = last.instances * last.pages / last.speed.value
            least_s = max(least_s, 1.1 * study.life_s, LONGER * study.endurance * request_s)
        # The likeliest gets most: only a long trial shows whether it lasts, and one that falls ends early.
        seconds = max(spare_s * 2 / (len(due) + 2) - budget.start_s, least_s)
        return seconds + budget.start_s <= spare_s and self._alone(due[0].place, lambda _started_s: seconds)

    def _confirm(self) -> bool:
        study, budget = self._study(), self._budget()
        if not (challenger := study.challenger) or self._left_s < budget.start_s + budget.least_confirmation_s / 2:
            return False
        today, allowed_s = study.today, self._left_s
        earlier = study.confirmations.get(challenger.place)
        if earlier and earlier.gain and allowed_s - budget.start_s < 2 * earlier.trials[-1].life_s:
            return False  # a shorter one would take its place, and show less
        others = [each for each in study.standings[1:] if each.sound and each.place not in study.confirmations]
        rivals = [each for each in others if not today.sound or each.speed > today.speed * (1 + thresholds.TUNE_GAIN)]
        if rivals[1:] and study.has_lasted(challenger) and allowed_s * (1 - _WITH_RUNNER_UP) > budget.least_s(0):
            allowed_s *= _WITH_RUNNER_UP
        due = time.monotonic() + allowed_s
        if today.trials and self._fit_together(today, challenger):
            return self._in_turns(today, challenger, due)
        # Each side before and after the other, so that a steady drift of the host cancels.
        order = [challenger.place, TODAY, TODAY, challenger.place]
        if not today.trials or allowed_s < len(order) * (2 * budget.start_s + budget.least_confirmation_s / 2):
            order = [TODAY, challenger.place]
        self._display.say(_("The two are confirmed one after the other."))
        self.save(resume_at=len(self._entries))  # a part of it compares nothing
        for done, place in enumerate(order):

            def seconds(_started_s: float, more: int = len(order) - done - 1) -> float:
                return 0.9 * (due - time.monotonic() - more * budget.start_s) / (more + 1)

            if not self._alone(place, seconds, confirms=challenger.place):
                return False
            if not self._study().standings[challenger.place].sound:
                break
        self.save(resume_at=None)
        return True

    def _fit_together(self, *sides: "Standing") -> bool:
        trials = [each.latest for each in sides]
        crowded = any(each.failure and each.settings[1:] and each.blamed in (None, TODAY) for each in self._entries)
        free_mb, share = psutil.virtual_memory().available / 2**20, thresholds.CARD_MEMORY_SHARE
        too_big = sum(each.process_mb for each in trials) > share * free_mb
        return not (crowded or too_big or sum(each.card_share for each in trials) > share)

    # Trials

    def _wanted(self) -> Capacity:
        scenario = self._scenario
        success_pct = scenario.gate.min_success if scenario.gate and scenario.gate.min_success else None
        most = scenario.workers if "workers" in scenario.model_fields_set else None
        given = {"slo_p95": self._tune.slo_p95, "max_workers": most, "slo_success": success_pct}
        return Capacity().model_copy(update={key: value for key, value in given.items() if value})

    def _layout(self, place: int, first_index: int = 0, targets: list[str] | None = None) -> list[Served]:
        serve, setting = self._scenario.serve, self._tune.grid()[place]
        assert serve
        values = serve.settings | setting.values
        return layout(
            serve.command, setting.instances, serve.cards, values, targets=targets or (), first_index=first_index
        )

    def _side(self, place: int, served: list[Served]) -> load.Side:
        targets = [each.target for each in served]
        if place in self._untried or not (standing := self._study().standings[place]).trials:
            return load.Side(targets, latency_s=self._pace_s)
        step = standing.latest.step
        return load.Side(targets, step.workers, step.trial.mean_s if step.trial.passed else 0)

    def _alone(self, place: int, seconds: Callable[[float], float], confirms: int | None = None) -> bool:
        served = self._layout(place)
        side, budget = self._side(place, served), self._budget()
        first = place in self._untried
        expected_s = budget.first_trial_s(self._left_s, len(self._untried)) if first else seconds(0)

        def send(run: Supervisor, load_s: float) -> dict[str, Any] | None:
            return load.at_knee(run, side, load_s, self._wanted())

        return self._carry_out({place: served}, confirms, expected_s, seconds, send)

    def _in_turns(self, today: "Standing", challenger: "Standing", due: float) -> bool:
        served = {TODAY: (first := self._layout(TODAY)), challenger.place: self._layout(challenger.place, len(first))}
        sides = [self._side(place, own) for place, own in served.items()]

        def send(run: Supervisor, load_s: float) -> dict[str, Any] | None:
            return load.in_turns(run, sides[0], sides[1], load_s, self._wanted())

        def seconds(_started_s: float) -> float:
            return 0.98 * (due - time.monotonic())

        return self._carry_out(served, challenger.place, seconds(0), seconds, send)

    def _carry_out(
        self,
        served: dict[int, list[Served]],
        confirms: int | None,
        expected_s: float,
        seconds: Callable[[float], float],
        send: Callable[[Supervisor, float], dict[str, Any] | None],
    ) -> bool:
        """False if the search is to end."""
        began, grid, serve = time.monotonic(), self._tune.grid(), self._scenario.serve
        assert serve
        root = self._store.folder / tuning.TRIALS
        name = next(name for number in itertools.count(1) if not (root / (name := f"{number:02}")).exists())
        *__, place = served
        label = tuning.label(place, grid[place].values, grid[place].instances, self._tune.instances)
        doing = _("Trying {setting}") if confirms is None else _("Confirming {setting}")
        self._display.say(
            _("{doing} ({left} left)", doing=doing.fill(setting=label), left=format_duration(self._left_s))
        )
        every = [each for own in served.values() for each in own]
        order = trial.Order(
            root / name,
            str(label)[:100],
            every,
            self._start_limit_s(),
            seconds,
            send,
            expected_s,
            self._due,
            self.meanwhile,
        )
        outcome = trial.carry_out(order, self._scenario, self._corpus, self._stopping, self._display)
        wall_s = time.monotonic() - began
        if outcome.cut_short or self._stopping.ending:
            return False
        if outcome.lacked_folder and (template := tuning.with_own_uploads(serve.command)) != serve.command:
            self._display.say(
                _("Each server needs an upload folder of its own. The command is now: {command}", command=template)
            )
            self._serve_with(template)
            serve = serve.model_copy(update={"command": template})
            if outcome.failure:
                return True  # with no entry, so it is tried again
        if outcome.failure == "silent" and not any(each.start_s for each in self._entries):
            self._refuse_slow_start(wall_s)
        # Side by side, a server may have lacked only room: a port, a name or memory.
        alone = len(served) == 1
        own_fault = alone or (outcome.failure in ("died", "stalled") and not outcome.lacked_memory)
        blamed = [at for at, own in served.items() if alone or outcome.target in [each.target for each in own]]
        ports = [f"http://{command.HOST}:{_USUAL_PORT + index}" for index in range(len(served[place]))]
        entry = Entry(
            name,
            list(served),
            confirms,
            outcome.start_s,
            outcome.load_s,
            wall_s - outcome.start_s - outcome.load_s - outcome.held_s,
            outcome.pace_s,
            outcome.failure,
            blamed[0] if blamed and own_fault and outcome.failure else None,
            outcome.words,
            command.fill(serve.command, serve.settings | grid[place].values),
            [each.command for each in self._layout(place, targets=ports)],
        )
        self._entries.append(entry)
        self.save()
        self.meanwhile = self._pool.submit(self._review)
        return True

    def _refuse_slow_start(self, waited_s: float) -> None:
        """Once may be a setting that hangs. Twice, with none started, it is the start-up that does not fit."""
        if any(each.failure == "silent" for each in self._entries) or not self._untried[1:]:
            count = len(self._tune.grid())
            raise UsageError(
                _(
                    "no server was ready within {waited}, so {n:,} settings do not fit in {duration}. Check that it "
                    "listens on {port}. If it is only slow to start, give --duration of at least {starts} times its "
                    "start-up, and that as --startup.",
                    waited=format_duration(waited_s),
                    n=count,
                    duration=format_duration(self._scenario.duration),
                    starts=math.ceil(1.5 * (count + 2)),
                )
            )
