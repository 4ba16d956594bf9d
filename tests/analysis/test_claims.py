"""Each claim stands on its own evidence: most of these take the detectors' findings away before they ask."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.histories import World, generate
from soak.analysis.claims import Tolerance, assess
from soak.analysis.diagnose import diagnose
from soak.analysis.gate.samples import Run
from soak.model.claims import decide
from soak.model.findings import PassFail, Remark
from soak.report.context import ReportContext
from soak.report.language import Words
from soak.report.summary import summarize
from tests.support.gate import failing, hung, requests, run

LENGTH = 2000
TARGETS = ["t0", "t1"]


def sound(seconds=LENGTH, **how):
    frame = requests(seconds=seconds, targets=2, **how).assign(own_words_pct=100.0, status=200)
    return frame.replace({"document": {"d0.pdf": "d0.docx"}})


def watched(frame, **frames):
    length = frame["start"].max()
    times = np.arange(0, length + 10, 10)
    whole = {
        "spans": pd.DataFrame({"start": [0], "end": length, "workers": 2}),
        "follows": pd.DataFrame({"target": TARGETS, "source": "a", "start": -5, "end": length + 9, "quiet_s": 1}),
        "processes": pd.concat(pd.DataFrame({"time": times, "target": t, "pid": 1, "rss_mb": 9}) for t in TARGETS),
    }
    return run(frame, {"state": "done"}, **whole | frames)


def undetected(history, **facts):
    return replace(diagnose(history), findings=(), **facts)


def verdict_of(history, tolerance=None, **facts):
    return decide(assess(Run(history, undetected(history, **facts)), tolerance))


def open_claims(verdict):
    return {claim.name: claim.status for claim in verdict.claims if claim.status != "proved"}


def slower(frame, where, factor):
    return frame.assign(duration_s=frame["duration_s"].mask(frame.eval(where), frame["duration_s"] * factor))


def test_a_sound_run_proves_all_five_though_its_host_has_no_card():
    verdict = verdict_of(watched(sound(errors=0.003)))
    assert (verdict.value, verdict.passed, len(verdict.claims), open_claims(verdict)) == ("good", True, 5, {})


def test_a_short_run_with_no_sources_passes_and_says_what_would_show_the_rest():
    history = run(requests(seconds=60, targets=2))
    summary = summarize(ReportContext(history, diagnose(history), Words()))
    assert (summary["verdict"], summary["passed"]) == ("unsure", True)
    assert "too little load" in summary["headline"]
    remedies = {each["claim"]: each["remedy"] for each in summary["claims"] if each["status"] == "not_shown"}
    assert "at least 30 min" in remedies["no_ageing"]
    assert "--log" in remedies["nothing_unexplained"]
    assert "text layer" in remedies["text_right"]


def test_a_handful_of_requests_is_no_pass():
    verdict = verdict_of(run(requests(seconds=12, targets=2)))
    assert (verdict.value, verdict.passed) == ("unsure", False)


@pytest.mark.parametrize(
    ("damage", "claim"),
    [
        (lambda f: failing(f, "target == 't1' and start > 1970"), "everyone_served"),
        (lambda f: failing(f, "target == 't1' and document == 'd0.docx' and start > 1200"), "everyone_served"),
        (lambda f: failing(f, "index % 30 == 0"), "nothing_unexplained"),
        (lambda f: hung(f, "t0", 1000, timeout_s=300), "nothing_unexplained"),  # few requests, but much time
        (lambda f: slower(f, "start > 1000", 2), "no_ageing"),
        (lambda f: slower(f, "start > 1000 and target == 't0'", 2), "no_ageing"),
    ],
)
def test_damage_refutes_a_claim_with_no_detector(damage, claim):
    verdict = verdict_of(watched(damage(sound())))
    assert (verdict.value, verdict.passed, open_claims(verdict).get(claim)) == ("bad", False, "refuted")


def test_wrong_answers_refute_the_text_past_the_tolerance_that_applies():
    facts = {"answers": PassFail(950, 50), "wrong_at": {"t0": [7.0] * 50}}
    assert open_claims(verdict_of(watched(sound()), **facts)) == {"text_right": "refuted"}
    assert verdict_of(watched(sound()), Tolerance(wrong_pct=10), **facts).value == "good"


def test_documents_that_always_miss_their_own_text_keep_a_run_from_passing():
    facts = {
        "answers": PassFail(950, 0),
        "remarks": (Remark("misfits", {"count": 1, "answers": 50}, names=("a.pdf",)),),
    }
    verdict = verdict_of(watched(sound()), **facts)
    assert open_claims(verdict) == {"text_right": "not_shown"} and not verdict.passed
    assert "--max-wrong-output 6" in verdict.checks("not_shown")[0][1].remedy
    assert verdict_of(watched(sound()), Tolerance(wrong_pct=6), **facts).value == "good"


def test_a_restart_and_a_code_that_nothing_explains_refute():
    history = watched(sound())
    restarted = history.processes.assign(pid=1 + (history.processes["time"] > 900))
    coded = pd.DataFrame({"time": [9], "code": "107002", "family": "acl"})
    for frames in ({"processes": restarted}, {"events": coded}):
        assert open_claims(verdict_of(watched(sound(), **frames))) == {"nothing_unexplained": "refuted"}
    assert verdict_of(watched(sound(), events=coded), Tolerance(codes=("107002",))).value == "good"


def test_what_may_hide_a_fault_is_not_shown_and_does_not_pass():
    frame = sound()
    left = frame.query("target == 't1' or start < 1500")
    waiting = pd.concat([left, pd.DataFrame({"start": [1506], "target": "t0", "outcome": "unfinished"})])
    unknown_load = pd.DataFrame({"start": [0], "end": LENGTH})
    for verdict, claim in (
        (verdict_of(watched(slower(frame, "start > 1000", 2), spans=unknown_load)), "no_ageing"),
        (verdict_of(watched(left)), "everyone_served"),
        (verdict_of(watched(waiting)), "everyone_served"),
        (verdict_of(watched(frame), remarks=(Remark("cached_answers"),)), "load_arrived"),
    ):
        assert (verdict.value, verdict.passed, open_claims(verdict)[claim]) == ("unsure", False, "not_shown")


@pytest.mark.parametrize(("errors", "kinds"), [(0.04, []), (0.2, ["claim_refuted"])])
def test_a_refutation_that_nothing_explains_is_the_finding_unless_the_failures_are_stray(errors, kinds):
    history = watched(sound(errors=errors))
    for lang, says in (("en", "it must be 99%"), ("zh", "而要求为 99%")):
        summary = summarize(ReportContext(history, undetected(history), Words(lang)))
        assert (summary["verdict"], [each["kind"] for each in summary["findings"]]) == ("bad", kinds)
        assert says in summary["headline"]


@pytest.mark.parametrize("seed", [7004, 7007, 7009])
def test_one_instance_of_many_whose_cpu_rose_by_chance_holds_back_no_run(seed):
    world = World(2 * seed, seed, hours=2, sample_s=300, fleet_noise=0.02, error_rate=0.002, allocator_hours=0.1)
    sound = Run(generate(world))
    assert max(each.ratio.value for each in sound.diagnosis.cpu) > 1.35
    assert decide(assess(sound)).passed
