import numpy as np
import pandas as pd
import pytest

from soak.analysis.claims import assess
from soak.analysis.diagnose import diagnose
from soak.analysis.gate.faults import growth
from soak.analysis.gate.judge import judge
from soak.analysis.gate.samples import Run
from soak.scenario.gate import Gate
from tests.support.fleets import REFUSED, closed_loop, history, remarked, samples, told, url

HOUR, LENGTH = 3600, 48 * 3600


def watched(length=LENGTH, **frames):
    return diagnose(history(closed_loop(length=length, usual=length / 30), length=length, **frames))


def card(used):
    noise = np.random.default_rng(0).normal(0, 400, 2880)
    return samples(LENGTH, 2880, host="h", card=1, mem_total_mb=65536, mem_used_mb=lambda t: used(t / HOUR) + noise)


def test_a_leak_has_its_rate_and_the_time_left():
    diagnosis = watched(devices=card(lambda hours: 40000 - 8000 * np.exp(-hours / 4) + 150 * hours))
    assert told(diagnosis) == [("memory_leak", [2, 3])]
    found = diagnosis.findings[0].growth
    assert found.per_hour.low < 150 < found.per_hour.high
    assert found.left_s.value / HOUR == pytest.approx((65536 - 47200) / 150, rel=0.05)


def stairs(hours, *steps):
    return sum(mb * (hours > hour) for hour, mb in steps)


def daily(hours, phase=0):
    return 3000 * np.sin(2 * np.pi * (hours / 24 + phase))


HEALTHY = {
    "allocator": lambda h: 50000 - 20000 * np.exp(-h / 12),
    "ramp and plateau": lambda h: 20000 + 500 * h.clip(max=33),
    "early steps": lambda h: 8000 + stairs(h, (0.2, 6000), (1.5, 6000), (4, 6000)),
    "one small allocation": lambda h: 40000 + stairs(h, (38, 2500)),
    "spikes": lambda h: 20000 + 25000 * ((h * 7.3) % 11 < 1) + 30000 * (h > 47.8),
    **{f"freed every {n} h": lambda h, n=n: 20000 + 12000 * ((h / n) % 1) for n in (1, 3, 6.01, 10, 16.1, 24.1, 31)},
    **{f"daily, phase {n}": lambda h, n=n: 40000 - 9000 * np.exp(-h / 6) + daily(h, n / 6) for n in range(6)},
}
LEAKS = {
    "stairs": lambda h: 20000 + 2000 * (h // 3),
    "three steps": lambda h: 20000 + stairs(h, (11, 9000), (19, 12000), (37, 7000)),
    "uneven steps": lambda h: 20000 + stairs(h, (8, 3000), (9, 1500), (21, 4000), (30, 900), (33, 5000), (44, 2000)),
    "rising floor": lambda h: 20000 + 300 * h + (20000 - 300 * h) * ((h / 6) % 1),
    "rising peaks": lambda h: 20000 + (4000 + 300 * h) * ((h / 6) % 1),
    "under a daily cycle": lambda h: 30000 + 150 * h + daily(h, 0.4),
    "reaches the limit": lambda h: (30000 + 1500 * h).clip(max=65400),
    "reaches the limit early": lambda h: (30000 + 7000 * h).clip(max=65400),
    "late": lambda h: 30000 + 300 * (h - 36).clip(0),
}


@pytest.mark.parametrize("shape", HEALTHY)
def test_memory_that_flattens_or_is_freed_is_no_leak(shape):
    assert told(watched(devices=card(HEALTHY[shape]))) == []


@pytest.mark.parametrize("shape", LEAKS)
def test_a_leak_is_found_in_any_shape(shape):
    diagnosis = watched(devices=card(LEAKS[shape]))
    assert told(diagnosis) == [("memory_leak", [2, 3])]
    assert diagnosis.findings[0].measure == "growth_per_hour"


@pytest.mark.parametrize("length", [HOUR, 24 * HOUR, 7 * 24 * HOUR])
@pytest.mark.parametrize("steps", [3, 4, 14])
def test_28_gb_in_steps_is_a_leak_in_a_run_of_any_length(length, steps):
    used = lambda t: 20000 + 28000 / steps * np.floor(t / length * (steps + 0.99))  # noqa: E731
    assert told(watched(length, devices=samples(length, host="h", card=0, mem_used_mb=used))) == [
        ("memory_leak", [0, 1])
    ]


def jumping(**columns):
    columns = {"pid": 1, "rss_mb": lambda t: np.where(t > 30 * HOUR, 20000, 8000)} | columns
    return samples(LENGTH, target=url(2), mem_limit_mb=64000, **columns)


def test_a_jump_has_its_size_and_time_but_no_time_left():
    (finding,) = watched(processes=jumping()).findings
    assert (finding.kind, finding.measure, finding.growth.left_s) == ("memory_leak", "jump", None)
    assert (finding.size.value, finding.onset_s) == pytest.approx((12000, 30 * HOUR), rel=0.02)


@pytest.mark.parametrize(
    "frames",
    [
        {"processes": jumping(pid=lambda t: 1 + (t > 30 * HOUR))},
        {"processes": jumping(pid=lambda t: np.where(abs(t / HOUR - 30) < 0.2, np.nan, 1))},
        {"processes": jumping(), "restarts": [{"start": 29.9 * HOUR, "target": url(2)}]},
    ],
    ids=["new pid", "went and came", "restart command"],
)
def test_a_restart_on_record_explains_a_jump_of_the_process_and_of_its_card(frames):
    assert told(watched(devices=card(lambda h: 20000 + stairs(h, (30, 12000))), **frames)) == []


@pytest.mark.parametrize("hour", [5, 9, 20])
def test_a_later_restart_does_not_turn_early_steps_into_a_jump(hour):
    restarts = [{"start": hour * HOUR, "target": url(2)}]
    assert told(watched(devices=card(HEALTHY["early steps"]), restarts=restarts)) == []


@pytest.mark.parametrize(("refusing", "leaks"), [(2, 0), (0, 1)], ids=["on the card", "on another"])
def test_an_imported_run_shows_a_restart_by_refused_connections(refusing, leaks):
    requests = closed_loop(
        lambda n, t, _: REFUSED if n == refusing and abs(t - 30 * HOUR) < 400 else None, length=LENGTH, usual=200
    )
    devices = card(lambda h: 20000 + stairs(h, (30, 12000)))
    findings = diagnose(history(requests, length=LENGTH, devices=devices)).findings
    assert [finding.kind for finding in findings].count("memory_leak") == leaks


def test_a_leak_goes_on_across_the_death_of_an_instance():
    gone = samples(LENGTH, target=url(2), pid=lambda t: np.where(t > 35 * HOUR, np.nan, 1))
    (finding,) = watched(devices=card(lambda h: 30000 + 150 * h - 6000 * (h > 35)), processes=gone).findings
    assert finding.size.value == pytest.approx(150, rel=0.1)


@pytest.mark.parametrize("life_s", [HOUR, 10 * HOUR])
def test_a_leak_that_restarts_reset_is_found_and_a_cache_that_refills_is_not(life_s):
    lives = {"count": 2880, "pid": lambda t: t // life_s}
    leaking = samples(LENGTH, target=url(0), rss_mb=lambda t: 3000 + 9000 * (t / life_s % 1), **lives)
    filling = samples(LENGTH, target=url(1), rss_mb=lambda t: 12000 - 9000 * np.exp(-3 * (t / life_s % 1)), **lives)
    diagnosis = watched(processes=pd.concat([leaking, filling]))
    assert told(diagnosis) == [("memory_leak", [0]), ("restart_loop", [1])]
    assert diagnosis.findings[0].size.value == pytest.approx(9000 * HOUR / life_s, rel=0.05)


def test_a_level_that_follows_the_load_is_no_leak():
    added = [closed_loop(length=LENGTH, usual=900, since=12 * HOUR * n, seed=n) for n in range(4)]
    devices = card(lambda h: 20000 + 7000 * (h // 12))
    assert "memory_leak" not in dict(told(diagnose(history(pd.concat(added), length=LENGTH, devices=devices))))
    assert told(watched(devices=devices)) == [("memory_leak", [2, 3])]


@pytest.mark.parametrize(
    ("generation", "hours", "free_mb", "found"),
    [(3, 12, 50_000, 0), (4, 12, 50_000, 0), (2, 12, 50_000, 1), (3, 12, 20_000, 1), (3, 48, 60_000, 1)],
    ids=["levels off after a day", "so does 4.x", "2.x keeps all", "full within the day", "grows on"],
)
def test_the_first_day_of_mineru_is_not_extended_to_a_full_disk(generation, hours, free_mb, found):
    targets = [{"target": url(n), "position": n, "generation": generation} for n in range(4)]
    disks = samples(hours * HOUR, host="h", path="/out", total_mb=1e6, free_mb=lambda t: free_mb - t / 3.6)
    assert len(watched(hours * HOUR, disks=disks, targets=targets).findings) == found


@pytest.mark.parametrize(
    ("used", "passes"),
    [(LEAKS[name], False) for name in ("stairs", "three steps", "rising peaks")]
    + [(HEALTHY[name], True) for name in ("freed every 6.01 h", "freed every 16.1 h", "daily, phase 0")],
)
def test_the_growth_rule_of_the_gate_agrees(used, passes):
    low, high = growth(history(closed_loop(length=LENGTH, usual=9000), length=LENGTH, devices=card(used)), 0.05).bounds(
        1
    )
    assert high < 100 if passes else low > 100


def test_a_card_that_gives_only_a_percentage():
    devices = samples(LENGTH, host="h", card=0, mem_used_pct=lambda t: (40 + t / HOUR / 4).round())
    (finding,) = watched(devices=devices).findings
    assert (finding.growth.resource, finding.size.value) == ("card_memory_pct", pytest.approx(0.25, abs=0.03))


def test_one_leak_seen_in_a_process_and_its_host_is_one_finding():
    processes = samples(LENGTH, target=url(1), pid=1, rss_mb=lambda t: 2000 + t / 10)
    hosts = samples(LENGTH, host="h", mem_total_mb=64000, mem_used_mb=lambda t: 9000 + t / 10)
    diagnosis = watched(processes=processes, hosts=hosts)
    assert told(diagnosis) == [("memory_leak", [1])]
    assert diagnosis.findings[0].growth.limit == 64000


@pytest.mark.parametrize(("free_mb", "kinds"), [(50_000, ["resource_growth"]), (5_000_000, [])])
def test_a_disk_matters_only_if_it_will_fill(free_mb, kinds):
    disks = samples(LENGTH, host="h", path="/out", total_mb=8e6, free_mb=lambda t: free_mb - t / 10)
    assert [finding.kind for finding in watched(disks=disks).findings] == kinds


def test_a_short_run_shows_only_large_and_steady_growth():
    steps = samples(600, 60, target=url(0), pid=1, rss_mb=lambda t: 900 + 300 * (t // 70))
    steady = samples(600, 60, target=url(1), pid=2, rss_mb=lambda t: 900 + 5 * t)
    diagnosis = watched(600, processes=pd.concat([steps, steady]))
    assert told(diagnosis) == [("memory_leak", [1])]
    assert "too_short" in remarked(diagnosis)


def test_a_cache_that_outlasts_a_short_run_is_no_leak():
    filling = samples(2 * HOUR, host="h", card=0, mem_used_mb=lambda t: 30000 - 9000 * np.exp(-t / (4 * HOUR)))
    leaking = samples(2 * HOUR, host="h", card=1, mem_used_mb=lambda t: 30000 - 3000 * np.exp(-t / 600) + t / 2)
    assert told(watched(2 * HOUR, devices=pd.concat([filling, leaking]))) == [("memory_leak", [2, 3])]


@pytest.mark.parametrize(
    ("noise_mb", "total_mb", "status", "verdict"),
    [(200, 65536, "not_shown", "inconclusive"), (2, 65536, "refuted", "fail"), (200, 9000, "refuted", "fail")],
)
def test_growth_refutes_a_run_only_if_no_cache_explains_it_or_its_limit_is_near(noise_mb, total_mb, status, verdict):
    length, rng = 7200, np.random.default_rng(0)
    used = samples(length, 120, host="h", card=0, mem_used_mb=lambda t: 3000 + t / 2 + rng.normal(0, noise_mb, 120))
    run = Run(history(closed_loop(length=length), length=length, devices=used.assign(mem_total_mb=total_mb)))
    (finding,) = run.diagnosis.findings
    assert (finding.kind, "may_level_off" in finding.evidence.patterns) == ("memory_leak", status == "not_shown")
    assert finding.next_step == ("run_longer" if status == "not_shown" else "schedule_restarts")
    assert {claim.name: claim.status for claim in assess(run)}["no_ageing"] == status
    assert judge(run, {}, Gate()).verdict == verdict


@pytest.mark.parametrize("since", [0.9, 0.96, 0.98, 1])
def test_growth_that_begins_at_the_very_end_is_no_pass(since):
    used = samples(LENGTH, 2000, host="h", card=0, mem_used_mb=lambda t: 3000 + 9e4 * np.maximum(t / LENGTH - since, 0))
    (claim,) = (
        each
        for each in assess(Run(history(closed_loop(length=LENGTH, usual=3000), length=LENGTH, devices=used)))
        if each.name == "no_ageing"
    )
    assert claim.blocks == (since < 1)
