"""Limits, predictions and plans, from modelled runs."""

import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from benchmarks.capacity import WORK_S, Server, plain_rate
from benchmarks.histories import Fault, World, generate
from benchmarks.histories.memory import restarts
from soak.analysis.capacity.plan import upkeep_of
from soak.analysis.capacity.study import study
from soak.analysis.capacity.throughput import StepRun, Timing, costs_of, measure
from soak.analysis.diagnose import diagnose
from soak.analysis.measures import serving_s
from soak.history import History
from soak.model.findings import Diagnosis
from soak.report.capacity import parts, plan, text
from soak.report.capacity.summary import summarize
from soak.report.context import ReportContext
from soak.report.language import Words
from soak.report.summary import to_json
from soak.scenario.capacity import Capacity

STEP_S = 4
FLEET = {"a": 0, "b": 0, "c": 1, "d": 1}  # instances, and their cards


def stepped(
    server,
    loads=(1, 2, 4, 8, 16),
    *,
    closing=None,
    later=(),
    timed=True,
    util=(50, 50),
    host_cpu=20,
    own_cpu=5,
    **frames,
):
    """A run whose documents have five pages.

    `closing` is the server that the return to one worker meets, and `later` holds that of each later round.
    """
    requests, spans, samples = [], [], []
    steps = [*((server, workers) for workers in loads), (closing or server, loads[0])]
    steps += itertools.product(later, loads)
    for number, (each, workers) in enumerate(steps):
        start = 100 * number
        spans.append({"start": start, "end": start + STEP_S, "step": number, "workers": workers})
        samples += [{"time": start + second, "host": "n1", "workers": workers} for second in (2, 3)]
        for answer, target in zip(each.step(workers, STEP_S).answers, itertools.cycle(list(FLEET)[:workers])):
            took = answer.end - answer.start
            work_s = (took if each.past_slots == "share" else WORK_S) if timed else None
            requests.append((start + answer.start, took, target, answer.document, answer.outcome, number, work_s))
    sampled = pd.DataFrame(samples)
    memory = {"mem_used_mb": 24_000, "mem_total_mb": 64_000}
    return History.of(
        {"capacity_steps": [n for n in range(len(steps)) if n != len(loads)], "closing_step": len(loads)},
        targets=pd.DataFrame({"target": list(FLEET), "position": range(4)}),
        placements=pd.DataFrame({"target": list(FLEET), "host": "n1", "card": list(FLEET.values()), "chip": 0}),
        documents=pd.DataFrame({"document": list("01234567"), "kind": "pdf", "pages": 5}),
        requests=pd.DataFrame(
            requests, columns=["start", "duration_s", "target", "document", "outcome", "step", "work_s"]
        ),
        spans=pd.DataFrame(spans),
        devices=pd.concat(
            [sampled.assign(card=card, util_pct=use, **memory) for card, use in enumerate(util)], ignore_index=True
        ),
        hosts=sampled.assign(cpu_pct=host_cpu),
        loads=sampled.assign(cpu_pct=own_cpu, lag_s=0.01),
        **frames,
    )


def slowed(factor, slots=4):
    server = Server(slots)
    server.works = [factor * work for work in server.works]
    return server


def told(history, found):
    """The English text, once both languages and the JSON have been made."""
    json.loads(to_json(summarize(found)))
    texts = [
        " ".join(
            [*text.lead(found, words), parts.terminal_text(found, ReportContext(history, Diagnosis(), words), None)]
        )
        for words in map(Words, ("zh", "en"))
    ]
    assert "{" not in "".join(texts).replace("{port}", "") and "nan" not in "".join(texts)
    return texts[-1]


@pytest.mark.parametrize(
    ("past_slots", "facts", "kinds", "phrase"),
    [
        ("queue", {}, ["concurrency_limit"], "works on about 4 at a time"),
        ("queue", {"timed": False}, ["concurrency_limit"], "stops sharply by 4 workers"),
        ("refuse", {}, ["concurrency_limit"], "took about 4 at a time"),
        ("share", {"util": (97, 97)}, ["card"], "97% busy"),
        ("share", {"host_cpu": 99}, ["host_cpu"], "99% busy"),
        ("share", {"util": (97, 0)}, ["idle_card", "card"], "card 1 stayed at 0%"),
        ("share", {"own_cpu": 98}, ["soak"], "soak itself"),
        ("share", {}, [], "not clear"),
    ],
)
def test_it_names_the_limit(past_slots, facts, kinds, phrase):
    history = stepped(Server(4, past_slots), **facts)
    found = study(history, Capacity())
    assert [limit.kind for limit in found.limits] == kinds
    assert phrase in told(history, found)


def with_servers(history, *, cores="0-63", command=None, slots=None, **sample):
    """Each instance is MinerU 4.0.12, with this sample throughout."""
    each = history.hosts[["time"]].merge(pd.DataFrame({"target": list(FLEET)}), how="cross")
    known = History.of(
        {},
        processes=each.assign(pid=1, **sample),
        health=each.assign(healthy=True, slots=slots),
        launches=pd.DataFrame({"target": list(FLEET), "command": command})[: 4 * bool(command)],
    )
    targets = history.targets.assign(cores=cores, version="4.0.12")
    return replace(history, targets=targets, processes=known.processes, health=known.health, launches=known.launches)


@pytest.mark.parametrize(
    ("past_slots", "facts", "servers", "kinds", "phrase"),
    [
        ("queue", {}, {"command": "mineru-api"}, ["concurrency_limit"], "setting --concurrency of 1 is the limit"),
        ("share", {}, {"slots": 1}, ["concurrency_limit"], "Each instance has --concurrency at 1"),
        ("queue", {}, {"command": "mineru-api --concurrency 3"}, ["concurrency_limit"], "own concurrency is the limit"),
        ("share", {}, {"command": "mineru-api --concurrency 3"}, [], "the limit is not clear"),
        ("queue", {"util": (97, 97)}, {"slots": 1}, ["card", "concurrency_limit"], "the cards seem to be the limit"),
        ("share", {}, {"cores": "0-1,4-5", "cpu_pct": 96}, ["server_cpu"], "96% of the cores that they may run on (4)"),
        ("share", {}, {"cpu_pct": 101}, ["one_core"], "about one core (101%)"),
        ("share", {"host_cpu": 99}, {"cpu_pct": 3}, [], "the limit is not clear"),
        ("share", {"host_cpu": 99}, {"cpu_pct": 3, "cpu_wait_pct": 80}, ["host_cpu"], "host's CPU seems to be the"),
        ("share", {}, {"rss_mb": 950, "mem_limit_mb": 1000}, ["memory"], "the limit is not clear"),
    ],
)
def test_the_servers_samples_and_settings_name_a_limit_only_where_they_fit(past_slots, facts, servers, kinds, phrase):
    history = with_servers(stepped(Server(4, past_slots), **facts), **servers)
    found = study(history, Capacity(), diagnosis=Diagnosis())
    assert [limit.kind for limit in found.limits] == kinds
    assert phrase in (said := told(history, found))
    assert "soak tune --serve" in said


def test_with_no_knee_it_says_so_and_predicts_nothing_beyond():
    history = stepped(Server(100))
    found = study(history, Capacity(predict=[32]))
    assert summarize(found)["knee_workers"] is None
    assert (found.limits, found.predictions[0].basis) == ([], "unknown")
    assert "No knee was reached" in told(history, found)


@pytest.mark.parametrize("past_slots", ["queue", "share", "refuse"])
def test_predictions_come_true(past_slots):
    server = Server(5, past_slots, spread=0.5)
    for prediction in study(stepped(server), Capacity(predict=[3, 12, 20])).predictions:
        trial = server.step(prediction.workers, 20)
        rate = len(trial.passed) / (trial.end - trial.settled)
        assert prediction.docs_per_s.value == pytest.approx(rate, rel=0.05)
        assert prediction.p95_s == pytest.approx(trial.latency_s(0.95), rel=0.15)


@pytest.mark.parametrize("past_slots", ["queue", "share", "refuse"])
def test_a_long_step_has_the_throughput_that_a_soak_would_state(past_slots):
    step = Server(3, past_slots, spread=0.5).step(5, 60)
    requests = pd.DataFrame(step.answers).assign(target="a", duration_s=lambda each: each["end"] - each["start"])
    spans = pd.DataFrame({"start": [step.start], "end": step.end})
    history = History.of(requests=requests.drop(columns="end"), spans=spans)
    stated = history.load["passed"].sum() / serving_s(history)
    assert plain_rate(step) == pytest.approx(stated)
    assert measure(step, costs_of([step])).rate == pytest.approx(stated, rel=0.01)


def test_a_step_whose_work_all_came_after_its_end_predicts_nothing():
    late = SimpleNamespace(past_slots="queue")
    late.step = lambda workers, seconds: (
        Server(2).step(workers, seconds) if workers < 4 else StepRun(workers, 0, seconds, [Timing(0, 50, "0", "ok")])
    )
    assert study(stepped(late, (1, 2, 4)), Capacity(predict=[8])).predictions[0].basis == "unknown"


def test_a_service_that_stays_slow_has_not_recovered():
    assert study(stepped(Server(4)), Capacity()).closing.recovered
    history = stepped(Server(4), closing=slowed(2))
    said = told(history, study(history, Capacity()))
    assert "did not recover: back at one worker it gave 50%" in said
    assert "in doubt" in said


@pytest.mark.parametrize(("later", "recovered"), [((2, 2), False), ((2, 1), None)])
def test_a_slow_period_that_passes_is_not_a_failure_to_recover(later, recovered):
    history = stepped(Server(4), closing=slowed(2), later=map(slowed, later))
    assert study(history, Capacity()).closing.recovered is recovered


def ageing(pct_a_step):
    """A server that is so much slower at each step than at the one before."""
    steps = itertools.count()
    server = SimpleNamespace(past_slots="queue")
    server.step = lambda workers, seconds: slowed((1 + pct_a_step / 100) ** next(steps)).step(workers, seconds)
    return server


@pytest.mark.parametrize(("pct_a_step", "planned"), [(0, True), (-3, True), (3, False), (8, False)])
def test_a_service_that_goes_on_slowing_gets_no_plan(pct_a_step, planned):
    server = ageing(pct_a_step)
    history = stepped(server, later=[server, server])
    found = study(history, Capacity(pages_per_day=1e8, predict=[3]))
    stored, said = summarize(found), told(history, found)
    assert [bool(stored[key]) for key in ("planned", "plan")] == [planned, planned]
    assert ("plan on" in said, "slows as it serves" in said) == (planned, not planned)
    if not planned:
        assert stored["speed_left_pct"] == pytest.approx(100 / (1 + pct_a_step / 100) ** 11, rel=0.1)
        assert (found.predictions[0].basis, "soak tune" in said) == ("unknown", True)
        assert parts.ruling(found) != "pass"


def test_the_plan_answers_first_with_a_range_that_drift_widens():
    wanted = Capacity(pages_per_day=1e8)
    steady, drifting = (stepped(Server(4), later=map(slowed, later)) for later in ((1, 1), (1.2, 0.9)))
    narrow, wide = (study(history, wanted) for history in (steady, drifting))
    assert narrow.curve.knee == wide.curve.knee == 4
    assert text.lead(narrow, Words())[0] == (
        "For 100,000,000 pages a day, plan on 59 instances on 30 cards (95% range: 57–61 instances on 29–31 cards), "
        "at one worker each; the server's own concurrency is the limit."
    )
    low, high = wide.sizing.ranges["instances"]
    assert low < 59 / 1.2 and high > 59 * 1.2
    # A later run drifts too, so its range is wider than the interval of the mean.
    assert wide.planned.predicted.low < wide.planned.docs_per_s.low
    assert "differed by about 14" in told(drifting, wide)
    assert "rough guide" in told(drifting, wide) and "rough guide" not in told(steady, narrow)


@pytest.mark.parametrize(("server_cpu_pct", "widened"), [(100, True), (1, False)])
def test_steady_other_work_widens_the_range_of_a_service_that_needs_the_cores(server_cpu_pct, widened):
    processes = pd.DataFrame({"time": 2, "target": list(FLEET), "cpu_pct": server_cpu_pct})
    alone = stepped(Server(4), later=[Server(4)], processes=processes)
    shared = replace(alone, hosts=alone.hosts.assign(other_cpu_pct=90))
    before, after = (study(history, Capacity()) for history in (alone, shared))
    assert after.planned.predicted.value == before.planned.predicted.value
    assert (after.planned.predicted.low < 0.9 * before.planned.predicted.low) == widened
    assert ("Other work took 90%" in told(shared, after)) == widened


def test_at_least_is_the_low_end_of_the_interval():
    history = stepped(Server(100), (1, 2), later=[slowed(1.3, 100), slowed(0.9, 100)])
    found = study(history, Capacity())
    ceiling = summarize(found)["ceiling"]
    low = ceiling["intervals"]["pages_per_s"][0]
    assert low < 0.8 * ceiling["pages_per_s"]
    assert f"at least {low:.3g} pages" in told(history, found)


def test_the_plan_is_made_at_the_knee_though_more_workers_gain_a_little():
    gradual = SimpleNamespace(past_slots="queue")
    gradual.step = lambda workers, seconds: slowed(1.07 if workers <= 4 else 1).step(workers, seconds)
    found = study(stepped(gradual), Capacity(pages_per_day=1e6))
    assert found.steps[3].point.rate > 1.05 * found.steps[2].point.rate
    assert found.curve.knee == found.sizing.workers == 4


def test_a_latency_target_below_the_knee_is_the_limit():
    gradual = SimpleNamespace(past_slots="share")
    gradual.step = lambda workers, seconds: slowed(1 + min(workers, 4) / 10).step(workers, seconds)
    found = study(stepped(gradual), Capacity(slo_p95="250ms"))
    assert (found.curve.knee, found.planned.workers, found.limited_by) == (4, 2, "target")


@pytest.mark.parametrize("given", [{}, {"headroom": 20, "peak_factor": 1, "slo_success": 99}])
def test_a_default_is_not_labelled_as_given_once_stored(given):
    stored = Capacity(pages_per_day=1e6, **given).model_dump(mode="json")
    rows = plan.plan_table(study(stepped(Server(4)), Capacity(**stored)), Words()).rows
    bases = {basis for item, _, basis in rows if item in ("Headroom", "Peak", "Success target")}
    assert bases == {"given" if given else "default"}


@pytest.mark.parametrize(
    ("server", "targets", "verdict"),
    [
        (slowed(3, 1), {}, "unproven"),
        (slowed(3, 1), {"slo_success": 10, "slo_p95": "1m"}, "unproven"),
        (slowed(0.02, 1), {"slo_p95": "1m"}, "met"),
    ],
)
def test_a_few_requests_do_not_show_that_a_target_is_met(server, targets, verdict):
    history = stepped(server, (1,))
    found = study(history, Capacity(**targets))
    assert summarize(found)["slo"]["verdict"] == verdict
    assert ("met the target" in told(history, found)) == (verdict == "met")


def test_the_plan_covers_the_peak_with_headroom_and_a_card_lost():
    # Four instances on two cards do 100 pages a second. The peak is 294, or 368 with headroom.
    found = study(stepped(Server(4)), Capacity(pages_per_day=140 * 86400, peak_factor=2.1, headroom=20))
    sizing = found.sizing
    assert sizing.pages_per_s == pytest.approx(100, rel=0.02)
    assert (sizing.instances, sizing.cards, sizing.total_instances, sizing.total_cards) == (15, 8, 17, 9)


def test_the_plan_rests_on_a_step_that_meets_the_targets():
    history = stepped(Server(4, "refuse"))
    found = study(history, Capacity(pages_per_day=1e6))
    assert found.most.workers == found.sizing.workers == 4
    found = study(history, Capacity(pages_per_day=1e6, slo_p95="100ms"))
    assert found.sizing is None
    assert "No step met" in told(history, found)


def test_instances_fit_by_their_own_memory_or_else_by_the_card_s():
    assert study(stepped(Server(4)), Capacity()).fit.instances == 4  # 57,600 MB at 12,000 each
    processes = pd.DataFrame({"time": 1, "target": list(FLEET), "card_mem_mb": 10_000})
    assert study(stepped(Server(4), processes=processes), Capacity()).fit.instances == 5  # 53,600 at 10,000


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ([], None),
        ([Fault("die", 2000, instances=(1,))], "failures"),
        ([Fault("card_leak", card=0, size=800)], "memory_leak"),
    ],
)
def test_a_soak_run_gives_restarts_and_spares(faults, reason):
    soak, history = generate(World(hours=24, instances=4), faults), stepped(Server(4))
    diagnosis, wanted = diagnose(soak), Capacity(pages_per_day=1e8, soak_run="results/soak")
    upkeep = upkeep_of(soak, diagnosis, history, wanted)
    assert upkeep.restart_for == reason
    if reason:
        first = diagnosis.findings[0]
        trouble_s = soak.length_s + first.growth.left_s.value if first.growth else first.onset_s
        assert trouble_s / 4 < upkeep.restart_every_s < 0.6 * trouble_s
    found = study(history, wanted, upkeep)
    assert found.sizing.total_instances == found.sizing.instances + found.sizing.spare_instances + 2
    assert 0 < upkeep.spares(100) < upkeep.spares(1000)
    assert "Planned restarts" in told(history, found)


@pytest.mark.parametrize(("shape", "limit_at"), [("reset", None), ("reset", 1), ("reset", 3), ("ramp", 1)])
def test_the_restart_interval_goes_by_an_instance_s_age_and_not_the_run_s(shape, limit_at):
    """The limit is what the leak has reached after so many of the lives between restarts."""
    world, leak = World(hours=24, instances=2), Fault("process_leak", instances=(0, 1), size=1000, shape="reset")
    life_s, soak = restarts(world, leak)[0], generate(world, [replace(leak, shape=shape)])
    if limit_at:
        memory = soak.processes["rss_mb"]
        limit = memory[soak.processes["time"] < life_s].max() + (limit_at - 1) * life_s / 3600 * leak.size
        soak = replace(soak, processes=soak.processes.assign(mem_limit_mb=limit, rss_mb=memory.clip(upper=limit)))
    upkeep = upkeep_of(soak, diagnose(soak), soak, Capacity())
    assert life_s < soak.length_s / 2
    assert upkeep.restart_for == "memory_leak"
    assert upkeep.restart_every_s == pytest.approx((limit_at or 1) * life_s / 2, rel=0.15)


def test_a_short_soak_run_gives_no_count_of_spares():
    soak, history = generate(World(hours=0.2, instances=6)), stepped(Server(4))
    wanted = Capacity(pages_per_day=1e8, soak_run="results/soak")
    found = study(history, wanted, upkeep_of(soak, diagnose(soak), history, wanted))
    assert found.sizing.spare_instances is None
    assert "too short" in told(history, found)


@pytest.mark.parametrize(("wrong_steps", "planned"), [((3, 4), 4), ((4,), 8), ((0, 1, 2, 3, 4, 5), None)])
def test_no_plan_rests_on_a_step_whose_text_is_wrong(wrong_steps, planned):
    history = stepped(Server(8))
    wrong = history.load[history.load["step"].isin(wrong_steps)]
    found = study(history, Capacity(), diagnosis=Diagnosis(wrong_at={"a": list(wrong["start"])}))
    steps = {step["workers"]: step["verdict"] for step in summarize(found)["steps"]}
    assert [workers for workers, verdict in steps.items() if verdict == "unsound"] == [2**n for n in wrong_steps[:5]]
    assert (found.planned and found.planned.workers) == planned
    assert "No plan rests on the steps with" in told(history, found)
    assert parts.ruling(found) != "pass"
