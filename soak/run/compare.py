"""Loading two sides with the same documents, until the gate's verdict on them is settled."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Iterable, Sequence

import msgspec

from soak.commands import own_module
from soak.i18n import _, joined
from soak.model.records import Part, Placement, Record, Target
from soak.model.thresholds import CORES_A_REQUEST, FIRST_LOOK_S, LOOK_GROWTH, UNEVEN_AGE_S, UNEVEN_WORK
from soak.protocols.client import make_client
from soak.protocols.detect import in_background, requests_served
from soak.report.gate.notes import NOTES
from soak.run.child import Child
from soak.run.judge_process import Look
from soak.run.supervisor import Supervisor
from soak.scenario.compare import SIDES, Compare
from soak.text import format_duration, parse_cores

_ASKING_S = 10.0


def load_in_pairs(run: Supervisor, sides: Compare) -> None:
    workers = run.scenario.workers
    interleave = _mode(run, sides) == "interleave"
    pairs = itertools.islice(zip(itertools.cycle(sides.baseline), itertools.cycle(sides.candidate)), workers)
    # In a duet, pairs that share no instance need not wait for each other.
    lanes = 1 if interleave else math.gcd(len(sides.baseline), len(sides.candidate))
    looks = Looks(run)
    run.watchers.append(looks)
    try:
        run.drive(
            run.left_s,
            [target for pair in pairs for target in pair],
            level=lambda _load_s: not looks.holding,
            lanes=lanes,
            interleave=interleave,
        )
    finally:
        run.watchers.remove(looks)
        looks.close()
    run.drain(until=looks.at_rest)


def _mode(run: Supervisor, sides: Compare) -> str:
    """Chosen once, and stored with the placement that it was chosen by."""
    run.recorder.commit()
    if stored := run.store.meta().get("pairing"):
        return str(stored["mode"])
    known, placed = {each.target: each for each in run.store.select(Placement)}, {}
    for side in SIDES:
        urls = getattr(sides, side)
        hosts = dict.fromkeys(urls) | {each.part: each.host for each in run.store.select(Part) if each.target in urls}
        placed[side] = [known.get(url) or Placement(target=url, host=host) for url, host in hosts.items()]
    shared = shared_hardware(placed["baseline"], placed["candidate"], run.scenario.workers)
    mode = sides.mode if sides.mode != "auto" else "interleave" if shared else "duet"
    places = {side: sorted(set(map(_place, placed[side]))) for side in SIDES}
    uneven = {
        "uneven_work": uneven_work(*_served(run, sides)),
        "uneven_ages": uneven_ages(placed["baseline"], placed["candidate"], run.clock.now()),
    }
    run.recorder.commit(pairing={"mode": mode, **uneven, **places})
    if work := uneven["uneven_work"]:
        run.display.say(_("Warning: {warning}", warning=NOTES["uneven_work"].fill(**work)))
    elif ages := uneven["uneven_ages"]:
        durations = {name: format_duration(round(age)) for name, age in ages.items()}
        run.display.say(_("Warning: {warning}", warning=NOTES["uneven_ages"].fill(**durations)))
    if mode == "interleave":
        run.display.say(
            _("The sides take turns, since they may compete for {shared}.", shared=shared)
            if shared
            else _("The sides take turns.")
        )
    elif shared:
        run.display.say(
            _(
                "Warning: the sides may compete for {shared}, so in a duet one side's cost slows the other.",
                shared=shared,
            )
        )
    else:
        run.display.say(_("The sides are loaded at once, since they compete for no card or core."))
    if places["baseline"] != places["candidate"] and not sides.swapped:
        baseline, candidate = (joined(places[side][:8], "; ") for side in SIDES)
        hardware = _(
            "the baseline on {baseline}, and the candidate on {candidate}", baseline=baseline, candidate=candidate
        )
        run.display.say(
            _(
                "Warning: the sides' hardware differs: {places}. Pairing cannot remove that. Afterwards start "
                "each build on the other's, and compare again with --swapped {folder}.",
                places=hardware,
                folder=run.store.folder,
            )
        )
    return mode


def shared_hardware(baseline: Iterable[Placement], candidate: Iterable[Placement], workers: int) -> str | None:
    """What the sides may compete for. What is not known is taken to be shared, since taking turns is always fair."""
    for one, other in itertools.product(baseline, candidate):
        if one.host and other.host and one.host != other.host:
            continue
        on_cards = one.card is not None and other.card is not None
        if on_cards and (one.card, one.chip) == (other.card, other.chip):
            return _("card {card}", card=one.card)
        if not (one.cores and other.cores):
            return _("one host's cores")
        ours, theirs = parse_cores(one.cores), parse_cores(other.cores)
        if ours & theirs and not (on_cards and len(ours | theirs) >= 2 * workers * CORES_A_REQUEST):
            return _("one host's cores")
    return None


def uneven_ages(baseline: Iterable[Placement], candidate: Iterable[Placement], now: float) -> dict[str, float] | None:
    """How long each side's usual instance has been up, if that is known and differs much."""
    known = [[now - each.started_unix for each in side if each.started_unix] for side in (baseline, candidate)]
    if not all(known):
        return None
    before, after = map(statistics.median, known)
    return {"baseline_s": before, "run_s": after} if abs(before - after) > UNEVEN_AGE_S else None


def uneven_work(baseline: Sequence[int], candidate: Sequence[int]) -> dict[str, float] | None:
    """How many requests each side's usual instance has served, if that is known and differs much."""
    if not (baseline and candidate):
        return None
    before, after = statistics.median(baseline), statistics.median(candidate)
    return {"baseline": before, "run": after} if abs(before - after) > UNEVEN_WORK else None


def _served(run: Supervisor, sides: Compare) -> list[list[int]]:
    """Of each side, the counts of those instances that give one in time."""
    scenario, due = run.scenario, time.monotonic() + _ASKING_S

    def ask(target: Target) -> int | None:
        with make_client(scenario.api_key, scenario.ca_file) as client:
            return requests_served(client, target, run.job.settings[target.target], _ASKING_S)

    asked = {
        each.target: in_background(functools.partial(ask, each)) for each in run.job.targets if each.capabilities.usage
    }
    run.wait(lambda: time.monotonic() > due or all(each.done() for each in asked.values()))
    counts = {url: each.result() for url, each in asked.items() if each.done()}
    return [[count for url in getattr(sides, side) if (count := counts.get(url)) is not None] for side in SIDES]


def _place(placement: Placement) -> str:
    card = None if placement.card is None else _("card {card}:{chip}", card=placement.card, chip=placement.chip or 0)
    return joined(filter(None, [placement.host or "?", card, placement.cores and f"cpu {placement.cores}"]))


class Looks:
    """Judges the run at growing intervals, and ends it once the verdict is settled.

    The load goes on during a look. So one that finds it settled holds the load, and is made again on all the answers.
    """

    def __init__(self, run: Supervisor) -> None:
        self.holding = False
        self._run = run
        self._due_s = run.driven_s + FIRST_LOOK_S
        self._asked = False
        self._judge = self._start()

    def _start(self) -> Child[Look]:
        argv = [*own_module("soak.run.judge_process"), str(self._run.store.folder)]
        return Child("judge", argv, msgspec.json.Decoder(Look))

    def observe(self, records: Sequence[Record]) -> None:
        run = self._run
        if not self._asked:
            if self.at_rest() if self.holding else run.driven_s >= self._due_s:
                run.recorder.commit()
                self._judge.tell(Look())
                self._asked = True
        elif (answers := self._judge.poll()) or self._judge.ended:
            settled = bool(answers) and answers[0].settled
            if not answers:
                run.note("look_failed", _("the comparison could not be judged this time; soak.log has the details"))
                self._judge.kill()
                self._judge = self._start()
            elif not settled:
                run.display.say(answers[0].progress)
            elif self.holding:
                run.stopping.ask("done", abandon=True)
            self._asked, self.holding, self._due_s = False, settled, run.driven_s * LOOK_GROWTH

    def at_rest(self) -> bool:
        """No answer is to be expected: nothing is open, or a round waits only for instances that have hung."""
        run, now = self._run, self._run.clock.now()
        if run.loader.status and not run.loader.status.open:
            return True
        waiting = [instance.state(now) for instance in run.stats.instances.values() if instance.open]
        return bool(waiting) and set(waiting) <= {"silent", "hung"}

    def close(self) -> None:
        self._judge.kill()
