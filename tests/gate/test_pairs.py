"""The verdict on a comparison, on small histories."""

import numpy as np
import pandas as pd
import pytest

from soak.analysis.estimates import SequentialMean
from soak.analysis.gate.pairs import Sides, judge_pairs
from soak.model.records import Placement
from soak.run.compare import shared_hardware, uneven_ages, uneven_work
from soak.scenario.gate import Gate
from tests.support.gate import rule
from tests.support.pairs import BASELINE, CANDIDATE, compared, rounds


def judged(history, swapped=None, **rules):
    return judge_pairs(Sides.of(history), Gate(**rules), {"first": Sides.of(swapped)} if swapped else {})


def outcome(judgement):
    return judgement.verdict, judgement.settled


def test_the_sequence_holds_however_often_it_is_looked_at():
    """A t interval at each of these looks is wrong at some point in about a quarter of the trials."""
    rng, wrong = np.random.default_rng(0), 0
    for values in rng.standard_t(3, (300, 400)):
        means = (SequentialMean.of(values[:n], np.ones(n), 0) for n in range(8, 400, 8))
        wrong += any(mean.value > mean.margin(0.05) for mean in means)
    assert wrong <= 15


@pytest.mark.parametrize(("slower", "verdict"), [(1.0, "pass"), (0.7, "pass"), (1.15, "fail")])
def test_the_hosts_noise_falls_on_both_sides(slower, verdict):
    frame = rounds(300, slower=slower, host=lambda time: 1 + (time % 90 > 50))
    judgement = judged(compared(frame))
    assert outcome(judgement) == (verdict, True)
    assert rule(judgement, "max_slowdown").measured.value == pytest.approx(100 * (slower - 1), abs=4)


def test_a_pass_ends_the_run_only_once_rare_faults_could_have_shown():
    assert outcome(judged(compared(rounds(5)))) == ("inconclusive", False)
    assert outcome(judged(compared(rounds(70, jitter=0.01)))) == ("pass", False)
    assert outcome(judged(compared(rounds(20, slower=2)))) == ("fail", True)


def test_a_few_much_slower_documents_count_in_full():
    frame = rounds(600)
    frame.loc[frame.eval("target == @CANDIDATE and turn % 10 == 0"), "duration_s"] *= 4
    assert judged(compared(frame)).verdict == "fail"


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        ("target == @CANDIDATE and turn % 8 == 0", ("fail", True)),
        ("target == @CANDIDATE and turn % 50 == 0", ("inconclusive", False)),
        ("target == @BASELINE and turn % 8 == 0", ("pass", True)),
        ("document == 'd3.pdf'", ("pass", True)),
        ("turn % 2 == 0", ("fail", True)),
    ],
)
def test_failures_count_against_the_candidate_where_the_baseline_passes_or_they_are_many(failing, expected):
    frame = rounds(200)
    frame.loc[frame.eval(failing), "outcome"] = "server_error"
    assert outcome(judged(compared(frame))) == expected


@pytest.mark.parametrize(("side", "verdict"), [(CANDIDATE, "fail"), (BASELINE, "inconclusive")])
def test_a_side_that_hangs(side, verdict):
    frame = rounds(21)
    frame.loc[frame.eval("target == @side and turn == 20"), ["outcome", "duration_s"]] = "unfinished", 60
    assert judged(compared(frame)).verdict == verdict


def test_rounds_after_an_open_one_do_not_count_yet():
    frame = rounds(200)
    frame.loc[frame.eval("target == @CANDIDATE and turn == 10"), ["outcome", "duration_s"]] = "unfinished", np.nan
    judgement = judged(compared(frame, state="running"))
    assert (judgement.pairing.values["n"], judgement.settled) == (10, False)


def test_lost_text_and_more_memory_fail():
    frame = rounds(150)
    frame.loc[frame["target"] == CANDIDATE, "text_chars"] = 800
    samples = [
        {"time": t, "target": url, "pid": 1, "rss_mb": mb}
        for t in range(400)
        for url, mb in ((BASELINE, 500), (CANDIDATE, 700))
    ]
    judgement = judged(compared(frame, processes=pd.DataFrame(samples)))
    values = {each.name: each.measured.value for each in judgement.rules if each.verdict == "fail"}
    assert values == pytest.approx({"max_output_loss": 20, "max_memory_rise_process": 40}, abs=0.1)


def test_a_swapped_run_cancels_the_cards():
    first = compared(rounds(150, slower=1.25), cards=(0, 1))
    alone = judged(first)
    assert (alone.verdict, alone.remarks[0].kind) == ("fail", "placed_apart")
    assert not judged(compared(rounds(40, slower=1.25), cards=(0, 1))).settled  # too imprecise to be combined
    assert judged(compared(rounds(150, 1, slower=1 / 1.25), cards=(1, 0)), first).verdict == "pass"
    slower = compared(rounds(150, slower=1.15 * 1.25), cards=(0, 1))
    assert judged(compared(rounds(150, 1, slower=1.15 / 1.25), cards=(1, 0)), slower).verdict == "fail"


@pytest.mark.parametrize(
    ("second", "reason"), [({"cards": (0, 1)}, "not_swapped"), ({"cards": (1, 0), "pids": (8, 7)}, "same_process")]
)
def test_runs_in_which_the_builds_did_not_move_are_not_combined(second, reason):
    first = compared(rounds(150, slower=1.25), cards=(0, 1), pids=(7, 8))
    judgement = judged(compared(rounds(150, slower=0.8), **second), first)
    assert (judgement.verdict, [each.kind for each in judgement.not_comparable["first"]]) == ("inconclusive", [reason])


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ({"host": "a"}, {"host": "b"}, False),
        ({"host": "a"}, {"host": "a"}, True),
        ({}, {"host": "a", "cores": "0"}, True),
        ({"cores": "0-3"}, {"cores": "4-7,9"}, False),
        ({"cores": "0-63"}, {"cores": "0-63"}, True),
        ({"cores": "0-63", "card": 0}, {"cores": "0-63", "card": 1}, False),
        ({"cores": "0-1", "card": 0}, {"cores": "0-1", "card": 1}, True),
        ({"cores": "0-31", "card": 2}, {"cores": "32-63", "card": 2}, True),
    ],
)
def test_sides_take_turns_unless_they_are_known_to_be_apart(one, other, shared):
    assert bool(shared_hardware([Placement(target="b", **one)], [Placement(target="c", **other)], 2)) == shared


def test_sides_of_uneven_age_are_remarked_on():
    def up(*hours):
        return [Placement(target="t", started_unix=each and round(1e6 - 3600 * each)) for each in hours]

    assert uneven_ages(up(0.5), up(0.1), 1e6) is uneven_ages(up(72), up(None), 1e6) is None
    history = compared(rounds(20))
    history.meta["pairing"]["uneven_ages"] = uneven_ages(up(72, 72, 1), up(0.5), 1e6)
    assert judged(history).remarks[0].values == {"baseline_s": 72 * 3600, "run_s": 1800}


OLD_BASELINE = {"uneven_ages": {"baseline_s": 72 * 3600, "run_s": 60}}
USED_BASELINE, USED_CANDIDATE = ({"uneven_work": uneven_work(*each)} for each in (([600], [3]), ([3], [600])))


@pytest.mark.parametrize(
    ("uneven", "flags", "slower", "verdict"),
    [
        (OLD_BASELINE, "", 1, "inconclusive"),
        (OLD_BASELINE, "", 1.3, "fail"),
        (OLD_BASELINE, "--retention-seconds 30", 1, "pass"),
        (USED_BASELINE, "", 1, "inconclusive"),
        (USED_CANDIDATE, "", 1, "pass"),
        (USED_CANDIDATE, "", 1.3, "inconclusive"),
        ({"uneven_work": uneven_work([600], [550])}, "", 1, "pass"),
    ],
)
def test_beating_a_server_that_has_slowed_with_use_shows_nothing(uneven, flags, slower, verdict):
    targets = pd.DataFrame({"target": [BASELINE, CANDIDATE], "position": [0, 1], "version": "4.0.12"})
    launches = targets[["target"]].assign(command=f"mineru-api {flags}", environment="")
    history = compared(rounds(200, slower=slower), targets=targets, launches=launches)
    history.meta["pairing"] |= uneven
    assert rule(judged(history), "max_slowdown").verdict == verdict
