"""The same histories, fed to everything that says whether an instance or a card is broken."""

import contextlib
import itertools
import random
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest

from soak.analysis.gate.judge import judge
from soak.analysis.gate.samples import Run
from soak.clock import Clock
from soak.live import LiveStats
from soak.model.instance_health import Fleet, InstanceHealth
from soak.model.records import DeviceSample, HealthSample, Part, Placement, Probe, Request, Span, Target
from soak.replay.case import first_fault
from soak.report.language import Words
from soak.report.summary import summarize, to_json
from soak.report.write import read_context
from soak.run.progress import View
from soak.run.recovery import Recoverer
from soak.scenario.gate import Gate
from soak.scenario.model import Scenario
from soak.store import database
from soak.watch import metrics, notifier
from tests.support.agreement import BUSY, OPEN, TIMEOUT, judged, requests_of
from tests.support.fleets import BROKEN, PDFS, REFUSED, closed_loop, url
from tests.support.runs import free_port

LENGTH = 400
TARGETS = [Target(target=url(n), position=n) for n in range(4)]


def chance(time):
    return random.Random(time).random()


# How instance 1 answers at a time for a document, and card 1's health; then what each must say: the finding, whether
# the instance was ever seen broken, and its state and the card's at the end.
CASES = {
    "healthy": (lambda t, d: None, "OK", None, False, "ok", 1),
    "stray errors": (lambda t, d: t % 50 < 1 and BROKEN, "OK", None, False, "ok", 1),
    "two last failures": (lambda t, d: t > LENGTH - 2 and BROKEN, "OK", None, False, "ok", 1),
    "dies": (lambda t, d: t > 200 and BROKEN, "OK", "instance_failed", True, "failing", 1),
    "never works": (lambda t, d: REFUSED, "OK", "instance_failed", True, "failing", 1),
    "passes only Office": (lambda t, d: t > 200 and "pdf" in d and BROKEN, "OK", "instance_failed", True, "failing", 1),
    "fails only Office": (lambda t, d: "docx" in d and BROKEN, "OK", "instance_failed", True, "failing", 1),
    "fails 70%": (lambda t, d: t > 100 and chance(t) < 0.7 and BROKEN, "OK", "instance_failed", True, "failing", 1),
    "comes back": (lambda t, d: 100 < t < 160 and REFUSED, "OK", "outage", True, "ok", 1),
    "flaps": (lambda t, d: t % 80 > 20 and t % 80 < 45 and BROKEN, "OK", "outage", True, "ok", 1),
    "times out": (lambda t, d: t > 200 and TIMEOUT, "OK", "hang", True, "hung", 1),
    "falls silent": (lambda t, d: t > 200 and OPEN, "OK", "hang", True, "silent", 1),
    "card alarm": (lambda t, d: None, "Alarm", "device_fault", False, "ok", 0),
    "card unknown": (lambda t, d: None, "UNKNOWN", "device_fault", False, "ok", 0),
    "card vanishes": (lambda t, d: None, None, "device_fault", False, "ok", 0),
}


def timeline(answer, health):
    """Records, each with the time at which the supervisor would get it."""
    frame = closed_loop(lambda n, t, d: n == 1 and answer(t, d), length=LENGTH, documents=[*PDFS, "a.docx", "b.docx"])
    yield from requests_of(frame)
    for time, card in itertools.product(range(0, LENGTH, 10), (0, 1)):
        if word := health if card and time > 200 else "OK":
            yield time, DeviceSample(time=time, host="h", card=card, health=word)


def fed(records, tmp_path):
    """Stores the records, and gives them in order to all that follows a live run."""
    records = sorted(records, key=lambda pair: pair[0])
    with database.create(tmp_path) as store:
        placed = [Placement(target=each.target, host="h", card=each.position // 2, chip=0) for each in TARGETS]
        store.write([*TARGETS, *placed, Span(start=0, end=LENGTH), *(record for _, record in records)], state="done")

    clock, stats, posted = SimpleNamespace(now=lambda: 0.0), LiveStats.new(TARGETS, 20), []
    run = mock.Mock(scenario=Scenario(), stats=stats, clock=clock, **{"store.select.return_value": []})
    run.loader.result.return_value = None
    with (
        mock.patch.object(notifier, "BURST", 100),
        contextlib.closing(metrics.Metrics(f"127.0.0.1:{free_port()}", "run", stats, Clock(), False, float)) as page,
        contextlib.closing(
            notifier.Notifier(SimpleNamespace(post=posted.append), tmp_path, stats, clock, False, print)
        ) as webhook,
    ):
        recovery = Recoverer(run)
        for second, pairs in itertools.groupby(records, lambda pair: int(pair[0]) + 1):
            clock.now = lambda second=second: second
            stats.add(record for _, record in pairs)
            webhook.observe([])
            if webhook._delivery:
                webhook._delivery.join()
            recovery.observe([])
        page._refresh(LENGTH)
        gauge = page._endpoint.registry.get_sample_value
    return stats, gauge, posted, run


@pytest.mark.parametrize("case", CASES)
def test_all_agree(case, tmp_path):
    answer, health, kind, broke, state, card_well = CASES[case]
    stats, gauge, posted, run = fed(timeline(answer, health), tmp_path)
    report = read_context(tmp_path, Words())
    summary, replayed = summarize(report), first_fault(report.history)
    instance, card = [url(1)] * broke, [1] * (not card_well)

    assert [(f["kind"], list(f["targets"])) for f in summary["findings"]] == [
        (kind, instance or [url(2), url(3)])
    ] * bool(kind)
    with database.read(tmp_path) as store:
        for shown in (stats, LiveStats.of(store, LENGTH)):  # progress, and `soak status`
            view = View.of(shown, LENGTH, "", 0)
            assert list(view.states.values()) == ["ok", state, "ok", "ok"]
            assert any("h card 1" in line for line in view.news) == bool(card)
    assert gauge("soak_instance_state", {"target": url(1), "state": state}) == 1
    assert [gauge("soak_card_healthy", {"host": "h", "card": n, "chip": "0"}) for n in "01"] == [1, card_well]
    faults = [message for message in posted if message["event"] == "fault"]
    assert sorted({target for message in faults for target in message["targets"]}) == instance
    assert [device["card"] for message in faults for device in message["devices"]] == card
    assert any(message["event"] == "recovery" for message in posted) == (kind == "outage")
    # An instance is not restarted before its request's deadline.
    assert [call.args[0] for call in run.sidecars.capture.call_args_list] == instance * (state != "silent")
    assert ([replayed.target] if replayed else []) == instance
    gate = Gate(no_findings=["instance_failed", "outage", "hang", "device_fault"])
    assert judge(Run(report.history), {}, gate).verdict == ("fail" if kind else "pass")
    assert stats.success_pct() == pytest.approx(summary["success_pct"]["by_requests"])


@pytest.mark.parametrize("seed", [*range(8), 25, 36])
def test_the_live_state_is_the_reports_under_random_faults(seed):
    _, live, reported = judged(seed)
    assert [state != "ok" for state in live] == [status not in ("ok", "recovered") for status in reported]


@pytest.mark.parametrize("held", [OPEN, {"outcome": "timeout", "duration_s": 5}])
def test_a_hung_request_does_not_excuse_the_refusals_beside_it(held, tmp_path):
    hung = closed_loop(lambda n, t, d: n == 1 and t > 200 and held, length=LENGTH)
    others = closed_loop(lambda n, t, d: n == 1 and t > 202 and BUSY, length=LENGTH, seed=1)
    stats, gauge, posted, run = fed(requests_of(pd.concat([hung, others])), tmp_path)
    [finding] = summarize(read_context(tmp_path, Words()))["findings"]
    assert (finding["targets"], finding["recovered_s"]) == ((url(1),), None)
    assert [each.broken_since for each in stats.instances.values()] == [None, pytest.approx(202, abs=3), None, None]
    assert gauge("soak_instance_state", {"target": url(1), "state": "ok"}) == 0
    assert [message["targets"] for message in posted if message["event"] == "fault"] == [[url(1)]]
    run.sidecars.capture.assert_called_once_with(url(1))


def test_refusals_beside_work_that_passes_are_no_fault(tmp_path):
    work = closed_loop(usual=8, length=LENGTH)
    refused = closed_loop(lambda n, t, d: BUSY, length=LENGTH, since=1)
    _, _, posted, _ = fed(requests_of(pd.concat([work, refused])), tmp_path)
    assert not [message for message in posted if message["event"] == "fault"]
    assert not {"failing", "hung"} & {each["status"] for each in summarize(read_context(tmp_path, Words()))["targets"]}


def test_an_instance_that_passed_nothing_is_failing_live_whatever_kinds_its_peers_passed():
    fleet = Fleet(kinds={"pdf"})
    dead, working = InstanceHealth(fleet), InstanceHealth(fleet)
    working.add(Request(id="", start=0, duration_s=1, target="", document="a.pdf", outcome="ok"))
    for start, each in itertools.product(range(1, 20), (dead, working)):
        each.add(Request(id="", start=start, duration_s=1, target="", document="a.png", outcome="server_error"))
    assert (dead.state(20), working.state(20)) == ("failing", "ok")


def test_recovery_tries_the_kind_of_document_that_fails(tmp_path):
    *_, run = fed(timeline(CASES["fails only Office"][0], "OK"), tmp_path)
    assert run.loader.send.call_args.args[2].endswith(".docx")


def test_an_instance_that_only_hindsight_finds_degraded_is_so_live_after_a_report(tmp_path):
    stats, *_ = fed(requests_of(closed_loop(lambda n, t, d: n == 1 and {"slower": 3}, length=LENGTH)), tmp_path)
    (tmp_path / "summary.json").write_text(to_json(summarize(read_context(tmp_path, Words()))))
    stats.read_findings(tmp_path)
    assert [each.state(LENGTH) for each in stats.instances.values()] == ["ok", "degraded", "ok", "ok"]


@pytest.mark.parametrize(
    ("healths", "probe", "well"),
    [
        (["Warning"] * 9, None, 1),
        (["OK"] * 8 + ["Warning"], None, 1),
        (["OK"] * 5 + ["Warning"] * 4, None, 0),
        (["OK"] * 5 + ["Alarm", None, None], None, 0),
        ([None] * 9, False, 0),
        ([None] * 9, True, 1),
        ([None] * 9, None, None),
        (["UNKNOWN"] * 9, None, None),
    ],
)
def test_all_agree_about_a_card(healths, probe, well, tmp_path):
    records = [DeviceSample(time=300 + 10 * n, host="h", card=1, health=word) for n, word in enumerate(healths)]
    records += [Probe(time=390, host="h", card=1, ok=probe)]
    _, gauge, posted, _ = fed(
        [*((each.time, each) for each in records), *requests_of(closed_loop(length=LENGTH))], tmp_path
    )
    assert gauge("soak_card_healthy", {"host": "h", "card": "1", "chip": "0"}) == well
    assert any(message["event"] == "fault" for message in posted) == (well == 0)
    assert [each["kind"] for each in summarize(read_context(tmp_path, Words()))["findings"]] == ["device_fault"] * (
        well == 0
    )


PART, LOST = "http://h:9000", BROKEN | {"status": 502, "error": "Upstream remote-2 is unavailable"}


def asked(up):
    return lambda t: {"target": PART, "healthy": up(t), "status": 200 if up(t) else None}


def listed(**fields):
    return lambda t: (
        {"target": url(1), "worker": "remote-2", "status": 200, "healthy": True}
        | {name: value(t) for name, value in fields.items()}
    )


# The kind of instance 1's part, its health sample at a time, and how the instance answers; then the finding, and the
# instance's state at the end.
PART_CASES = {
    "model well": ("model", asked(lambda t: True), lambda t: None, None, "ok"),
    "model misses one check": ("model", asked(lambda t: t != 200), lambda t: None, None, "ok"),
    "model dies": ("model", asked(lambda t: t < 200), lambda t: t > 199 and BROKEN, "instance_failed", "failing"),
    "model comes back": ("model", asked(lambda t: not 99 < t < 160), lambda t: 99 < t < 160 and BROKEN, "outage", "ok"),
    "upstream dies": (
        "worker",
        asked(lambda t: t < 200),
        lambda t: 195 < t < 198 and LOST,
        "instance_failed",
        "degraded",
    ),
    "listed worker dies": ("worker", listed(healthy=lambda t: t < 200), lambda t: None, "instance_failed", "degraded"),
    "listed worker fails": (
        "worker",
        listed(failed=lambda t: max(t - 200, 0)),
        lambda t: None,
        "instance_failed",
        "degraded",
    ),
}


@pytest.mark.parametrize("case", PART_CASES)
def test_all_agree_about_a_part(case, tmp_path):
    role, sample, answer, kind, state = PART_CASES[case]
    records = [(-1, Part(part=PART, target=url(1), kind=role, worker="remote-2" if role == "worker" else None))]
    records += [(-1, Part(part="http://h:9001", target=url(1)))]
    records += [(time, HealthSample(time=time, **sample(time))) for time in range(0, LENGTH, 10)]
    stats, gauge, posted, run = fed([*records, *timeline(lambda t, _: answer(t), "OK")], tmp_path)
    report = read_context(tmp_path, Words())
    summary, down = summarize(report), kind == "instance_failed"

    assert [(f["kind"], f["parts"]) for f in summary["findings"]] == [(kind, (PART,))] * bool(kind)
    assert ("h:9000" in summary["headline"]) == bool(kind)
    with database.read(tmp_path) as store:
        for shown in (stats, LiveStats.of(store, LENGTH)):
            view = View.of(shown, LENGTH, "", 0)
            assert list(view.states.values()) == ["ok", state, "ok", "ok"]
            assert any("h:9000" in line for line in view.news) == down
    assert gauge("soak_part_up", {"part": PART}) == (not down)
    told = [(message["event"], part) for message in posted for part in message.get("parts", [])]
    assert told == [("fault", PART)] * bool(kind) + [("recovery", PART)] * (kind == "outage")
    assert any(call.args[0] == PART for call in run.sidecars.capture.call_args_list) == bool(kind)
    gate = Gate(no_findings=["instance_failed", "outage"])
    assert judge(Run(report.history), {}, gate).verdict == ("fail" if kind else "pass")
