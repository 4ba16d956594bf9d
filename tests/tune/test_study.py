"""Searches made of simulated histories: who is out, who leads, and what earns `better`."""

import heapq
import itertools
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from soak.analysis import heading
from soak.analysis.capacity.throughput import StepRun, Timing
from soak.analysis.tune import knee
from soak.analysis.tune.study import Study, Trials
from soak.history import History, typed
from soak.model.records import HostSample
from soak.model.tuning import Entry
from soak.report.language import Words
from soak.report.tune.wording import Wording
from soak.scenario.capacity import Capacity

DOCUMENTS = {f"{number}.png": 0.7 + 0.1 * number for number in range(7)}


@dataclass
class Server:
    work_s: float = 0.2
    slots: int = 1
    ages: object = None  # the factor of its time, from the requests served
    chars: int = 1000
    memory_mb: float = 500
    fails_every: int = 0
    served: int = 0

    def step(self, workers, start, seconds, noise):
        free, ready, answers = [start] * self.slots, [start] * workers, []
        names = itertools.cycle(DOCUMENTS)
        while (sent := heapq.heappop(ready)) < start + seconds:
            name = next(names)
            factor = (self.ages(self.served) if self.ages else 1) * noise()
            end = max(sent, heapq.heappop(free)) + self.work_s * DOCUMENTS[name] * factor
            self.served += 1
            failed = self.fails_every and not self.served % self.fails_every
            answers.append(Timing(sent, end, name, "server_error" if failed else "ok"))
            heapq.heappush(free, end)
            heapq.heappush(ready, end)
        return StepRun(workers, start, start + seconds, answers)


class Search:
    def __init__(self, *servers, seed=0, **limits):
        self.servers, self.histories, self.entries, self.draw = servers, {}, [], random.Random(seed)
        self.tune = {"vary": {"n": [str(place) for place in range(len(servers))]}, **limits}
        self.trials = Trials(self.histories.__getitem__)

    def _load(self, places, steps, meta, confirms, host=lambda: 1):
        fresh = {place: Server(**vars(self.servers[place])) for place in places}
        now, requests, spans = 1000.0, [], []
        for number, (place, workers, seconds) in enumerate(steps):
            server, busy = fresh[place], host()
            step = server.step(workers, now, seconds, lambda busy=busy: busy * self.draw.uniform(0.95, 1.05))
            common = {"target": f":{place}", "phase": "load", "step": number, "pages": 1, "text_chars": server.chars}
            requests += [
                common | {"start": sent, "duration_s": end - sent, "document": name, "outcome": outcome}
                for sent, end, name, outcome, _work in step.answers
            ]
            spans.append({"start": now, "end": step.end, "step": number, "workers": workers})
            now = max(each.end for each in step.answers) + 0.1
        samples = [
            {"time": time, "target": f":{place}", "pid": 1, "rss_mb": fresh[place].memory_mb}
            for time in np.arange(999, now + 1)
            for place in places
        ]
        name = f"{len(self.entries):02}"
        self.histories[name] = History.of(
            meta,
            requests=pd.DataFrame(requests),
            spans=pd.DataFrame(spans),
            processes=pd.DataFrame(samples),
            documents=pd.DataFrame({"document": list(DOCUMENTS), "pages": 1, "kind": "image"}),
        )
        self.entries.append(Entry(name, list(places), confirms, 1, now - 1000))
        return self

    def alone(self, place, seconds=15, confirms=None, workers=None):
        workers = workers or self.servers[place].slots
        steps = [(place, 1, 2), (place, 2 * workers, 2), (place, workers, seconds)]
        return self._load([place], steps, {"tune_steps": [0, 1, 2]}, confirms)

    def screened(self):
        for place in range(len(self.servers)):
            self.alone(place)
        return self

    def turns(self, place, rounds=16, **more):
        steps = [(side, self.servers[side].slots, 2) for _round in range(rounds) for side in (0, place)]
        meta = {"tune_sides": [[":0"], [f":{place}"]], "tune_rounds": [[2 * n, 2 * n + 1] for n in range(rounds)]}
        return self._load([0, place], steps, meta, place, **more)

    def failed(self, places, failure, blamed, confirms=None):
        self.entries.append(Entry(f"{len(self.entries):02}", places, confirms, failure=failure, blamed=blamed))
        return self

    @property
    def study(self):
        meta = {
            "scenario": {},
            "tune": self.tune,
            "horizon_s": 600,
            "life_s": 18,
            "trials": list(map(vars, self.entries)),
        }
        return Study(meta, self.trials)


def test_the_fastest_setting_that_is_sound_and_lasts_wins():
    search = Search(
        Server(),
        Server(0.05, chars=500),
        Server(0.05, ages=lambda served: 1 + served / 400),
        Server(0.05, fails_every=5),
        Server(slots=2),
    ).screened()
    study = search.study
    assert [each.rejections and each.rejections[0].kind for each in study.standings] == [
        [],
        "less_text",
        [],
        "unsound",
        [],
    ]
    fading = study.standings[2]
    assert fading.latest.speed.value > study.challenger.speed > fading.speed
    assert (study.challenger.place, study.verdict) == (4, "inconclusive")

    study = search.turns(4).study
    gain = study.winner.gain.ratio
    assert (study.verdict, study.best.place) == ("better", 4)
    assert 1.8 < gain.low < 2 < gain.high < 2.2
    reasons = [Wording(study, Words(), Path(), "done").reason(each) for each in study.standings]
    assert "50% slower than #5" in reasons[0]
    assert "cuts the text: 50% less than #1" in reasons[1]
    assert "slows as it serves" in reasons[2]


def test_a_leader_that_has_had_little_load_does_not_win():
    study = Search(Server(), Server(0.1)).alone(0).alone(1, seconds=5).turns(1, rounds=6).study
    assert (study.confirmations[1].gain.is_real, study.verdict) == (True, "inconclusive")


def test_the_load_that_shows_lasting_is_counted_for_each_instance():
    search = Search(Server(), Server(0.1), Server(0.02, ages=lambda served: 1 + 2 * (served > 550))).screened()
    search.turns(1, rounds=24)
    assert (search.study.endurance, search.study.verdict) == (pytest.approx(1.25 * 550, rel=0.1), "inconclusive")

    history = search.histories["02"]
    requests = history.requests.assign(target=[f":2{number % 2}" for number in range(len(history.requests))])
    search.histories["02"] = History.of(
        history.meta, requests=requests, spans=history.spans, documents=history.documents
    )
    search.trials = Trials(search.histories.__getitem__)
    assert (search.study.endurance, search.study.verdict) == (pytest.approx(1.25 * 275, rel=0.1), "better")


def test_what_is_expected_spans_a_trial_that_had_no_rests():
    search = Search(Server(), Server(0.1)).screened()
    search.servers[1].work_s = 0.07  # as a server is that clears its tables while it waits
    study = search.turns(1).study
    expected = study.expected(study.standings[1])
    assert expected.low < 10 < 1 / 0.07 < expected.high
    assert expected.value == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("others_pct", "ages"), [((10, 10), True), ((10, 50), False)])
def test_other_work_that_grows_is_not_ageing(others_pct, ages):
    search = Search(Server(), Server(0.05, ages=lambda served: 1 + max(served - 200, 0) / 300)).screened()
    history = search.histories["01"]
    times = history.processes["time"]
    hosts = pd.DataFrame({"time": times, "host": "n1", "other_cpu_pct": np.interp(times, (10, 19), others_pct)})
    busy = history.processes.assign(cpu_pct=100.0)
    search.histories["01"] = replace(history, hosts=typed(hosts, HostSample), processes=busy)
    assert bool(heading._by_time(search.study.standings[1].latest.run)) == ages


def test_luck_in_the_search_is_no_gain():
    search = Search(Server(), Server(0.15)).screened()
    search.servers[1].work_s = 0.2
    study = search.turns(1).study
    assert (study.verdict, study.best.place, study.challenger) == ("no_gain", 0, None)


def test_a_noisy_confirmation_is_inconclusive():
    search = Search(Server(), Server()).screened()
    assert search.turns(1, 8, host=lambda: search.draw.choice([1, 3])).study.verdict == "inconclusive"


def test_a_leader_that_falls_in_its_confirmation_gives_way():
    search = Search(Server(), Server(0.1, ages=lambda served: 1 if served < 220 else 4), Server(0.15)).screened()
    assert search.study.challenger.place == 1
    study = search.turns(1).study
    assert (study.verdict, study.challenger.place) == ("inconclusive", 2)
    assert search.turns(2, rounds=6).study.verdict == "inconclusive"  # it has not served as many as the leader had
    assert search.study.challenger.place == 2
    assert search.turns(2, rounds=20).study.best.place == 2


def test_of_equals_the_one_with_less_memory_is_confirmed():
    search = Search(Server(), Server(0.1, memory_mb=900), Server(0.102, memory_mb=600), Server(0.15, memory_mb=100))
    assert search.screened().study.challenger.place == 2


def test_limits_reject_a_setting_or_lower_its_load():
    search = Search(Server(0.1), Server(0.4, slots=8), Server(0.05, memory_mb=2000), slo_p95="300ms", max_memory="1GiB")
    study = search.alone(0, workers=4).alone(1).alone(2).study
    assert [each.rejections[0].kind for each in study.standings[1:]] == ["latency", "memory"]
    assert (study.today.latest.step.workers, study.verdict) == (1, "no_gain")


def test_todays_setting_is_replaced_only_once_it_has_failed_twice():
    search = Search(Server(), Server()).failed([0], "start", 0).alone(1)
    assert search.study.verdict == "inconclusive"
    assert search.failed([0], "start", 0, confirms=1).alone(1, confirms=1).study.verdict == "better"

    search.entries[-2:] = []
    search.trials = Trials(search.histories.__getitem__)
    assert search.alone(0, confirms=1).alone(1, confirms=1).study.verdict == "inconclusive"


def test_a_server_that_lacked_room_beside_the_other_is_confirmed_apart():
    search = Search(Server(), Server(0.1)).screened().failed([0, 1], "start", None, confirms=1)
    assert search.study.challenger.place == 1
    study = search.alone(0, confirms=1).alone(1, confirms=1).study
    assert (study.verdict, study.winner.gain.rounds) == ("better", 0)


def test_a_challenger_that_exits_in_its_confirmation_is_out():
    study = Search(Server(), Server(0.1)).screened().failed([0, 1], "died", 1, confirms=1).study
    assert (study.verdict, study.standings[1].rejections[0].kind) == ("no_gain", "died")


def test_where_today_cuts_the_text_most_settings_outvote_it():
    study = Search(Server(chars=500), Server(), Server()).screened().study
    assert [each.sound for each in study.standings] == [False, True, True]


@pytest.mark.parametrize(
    ("costs", "kept"),
    [
        (np.ones(12), None),
        (np.r_[np.linspace(0.5, 1, 5), np.ones(7)], None),  # a cache that has filled
        (np.linspace(1.3, 1, 12), None),
        (np.r_[np.ones(5), 3, 3, np.ones(5)], None),
        (np.r_[np.ones(8), np.full(4, 3)], 5 / 7),  # a step stays, and is not extrapolated
        (np.linspace(0.9, 1.1, 12), 0.27),
    ],
)
def test_where_costs_are_heading(costs, kept):
    found = heading.fit(costs * np.random.default_rng(0).normal(1, 0.005, 12), load_s=17)
    assert (found and found.kept(600).value) == (kept and pytest.approx(kept, rel=0.1))


@pytest.mark.parametrize(("slots", "slo_p95", "load"), [(1, None, 1), (3, None, 4), (16, None, 16), (6, 0.3, 6)])
def test_each_setting_is_loaded_to_its_own_knee(slots, slo_p95, load):
    server, steps, workers = Server(slots=slots), [], 1
    wanted = Capacity().model_copy(update={"slo_p95": slo_p95})
    while workers:
        steps.append(server.step(workers, 0, 5, lambda: 1))
        workers = knee.next_load(steps, wanted, 1)
    assert knee.best_load(steps, wanted) == load


@pytest.mark.parametrize(("later_rate", "ends_at"), [(10, None), (7, None), (2, 36)])
def test_a_trial_ends_early_once_most_of_its_speed_is_gone(later_rate, ends_at):
    fall, counts = knee.Fall(), itertools.accumulate([0, *[10] * 30, *[later_rate] * 60])
    ended = next((now for now, passed in enumerate(counts) if fall.after(now, passed)), None)
    assert ended == (ends_at and pytest.approx(ends_at, abs=3))


def test_a_knee_that_was_found_too_low_is_not_held_against_todays_setting():
    def steps(workers):
        return [Server(slots=4).step(workers, 0, 5, lambda: 1)]

    assert knee.todays_load(steps(4), steps(2), Capacity()) == 4
    assert knee.todays_load(steps(2), steps(4), Capacity()) == 4
