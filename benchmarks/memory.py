"""How often memory is judged rightly, on generated series alone: no requests are made, so it is quick.

python -m benchmarks.memory [healthy] [leaks] [smallest] [mechanisms] [short] [--each N] [--seed N] [--hours H]
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks.histories import CASES, Fault, World, mechanisms, samples
from benchmarks.histories.memory import kinds
from soak.analysis.detectors.resources import Gauge, gauges, may_level_off
from soak.history import History

_SIZES = {"card_leak": (100, 60, 30), "process_leak": (40, 20, 10), "descriptors": (5, 2, 1)}
_RESOURCES = {"card_leak": "card_memory_mb", "process_leak": "process_memory_mb", "descriptors": "descriptors"}


def growing(world: World, faults: Sequence[Fault], resources: Sequence[str]) -> Iterator[Gauge]:
    frames = {"devices": samples.devices(world, faults), "processes": samples.processes(world, faults)}
    for gauge in gauges(History.of(spans=pd.DataFrame({"start": [0.0], "end": world.length_s}), **frames)):
        if gauge.resource in resources and gauge.trend and (gauge.trend.leaks or gauge.trend.jump):
            yield gauge


def flagged(world: World, faults: Sequence[Fault], resources: Sequence[str]) -> Iterator[str]:
    return (gauge.resource for gauge in growing(world, faults, resources))


def outcome(seed: int, hours: float, *, leaks: bool) -> str:
    """What memory makes of a run: a healthy fleet, or one card that leaks 1 GB an hour."""
    world = World.varied(seed, hours=hours, instances=6 if leaks else 24)
    faults = CASES["card_leak"](np.random.default_rng([seed, 9]), world, size=1000) if leaks else []
    if not (found := list(growing(world, faults, ["card_memory_mb", *["process_memory_mb"] * (not leaks)]))):
        return "no finding"
    return "unsure" if all(may_level_off(gauge, world.length_s) for gauge in found) else "bad"


def leak(seed: int, case: str, hours: float, **size: float) -> tuple[str, bool]:
    """The shape of a leak on one card or process, and whether it was found. A leak of a given size is a plain ramp."""
    world = World.varied(seed, hours=hours, instances=6 if case == "card_leak" else 1, memory_shapes=not size)
    faults = CASES[case](np.random.default_rng([seed, 9]), world, **size)
    found = any(flagged(world, faults, [_RESOURCES[case]]))
    if not found and not size:
        print(f"    seed {seed}: missed {case}, {faults[0].shape} of {faults[0].size:.0f} over {kinds(world)}")
    return faults[0].shape, found


def mechanism(seed: int, name: str, hours: float) -> bool:
    """Whether a card that works in this way has a finding."""
    used = mechanisms.memory(np.random.default_rng([seed, 11]), name, int(60 * hours))
    rows = pd.DataFrame({"time": 60.0 * np.arange(len(used)), "used": used, "load": 1})
    trend = Gauge("card_memory_mb", rows, mechanisms.CARD_MB, np.empty(0)).trend
    return bool(trend and (trend.leaks or trend.jump))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["healthy", "leaks", "smallest", "mechanisms"])
    parser.add_argument("--each", type=int, default=200, help="histories of each case")
    parser.add_argument("--seed", type=int, default=100_000, help="the first; the detector was tuned below 100,000")
    parser.add_argument("--hours", type=float, default=48)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.each)
    if "healthy" in options.parts:
        alarms = 0
        for world in (World.varied(seed, hours=options.hours) for seed in seeds):
            if found := Counter(flagged(world, [], ["card_memory_mb", "process_memory_mb"])):
                alarms += 1
                print(f"    seed {world.seed}: {dict(found)} in {kinds(world)}", flush=True)
        print(f"healthy: {alarms}/{len(seeds)} histories of 4 cards and 24 processes with a finding")
    for case in ("card_leak", "process_leak") if "leaks" in options.parts else ():
        results = pd.DataFrame([leak(seed, case, options.hours) for seed in seeds], columns=["shape", "found"])
        shapes = ", ".join(f"{shape} {each.sum()}/{len(each)}" for shape, each in results.groupby("shape")["found"])
        print(f"{case}: {results['found'].sum()}/{len(results)} ({shapes})")
    for case, sizes in _SIZES.items() if "smallest" in options.parts else ():
        for size in sizes:
            hits = [leak(seed, case, options.hours, size=size)[1] for seed in seeds[::5]]
            print(f"{case} {size}: {sum(hits)}/{len(hits)}")
    for hours, leaks in itertools.product((1, 3, 6, 12), (True, False)) if "short" in options.parts else ():
        tally = Counter(outcome(seed, hours, leaks=leaks) for seed in seeds)
        print(f"{hours} h, {'leaking' if leaks else 'healthy'}: {dict(sorted(tally.items()))}", flush=True)
    for name in (*mechanisms.HEALTHY, *mechanisms.LEAKING) if "mechanisms" in options.parts else ():
        hits = [mechanism(seed, name, options.hours) for seed in seeds]
        print(f"{'healthy' if name in mechanisms.HEALTHY else 'leaking'}, {name}: {sum(hits)}/{len(hits)} found")


if __name__ == "__main__":
    main()
