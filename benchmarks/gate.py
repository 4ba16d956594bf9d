"""How often the gate is right, wrong and inconclusive on simulated runs whose truth is known.

python -m benchmarks.gate [--trials 200] [--run-noise 1.2] [--minute-noise 2] [--cache-hours 0.1]
"""

import argparse
import dataclasses
import math
from collections import Counter, defaultdict

import numpy as np

from benchmarks.histories import World, generate
from soak.analysis.gate.judge import judge
from soak.analysis.gate.samples import Run
from soak.scenario.gate import Gate

TOLERANCE = 5
# Each instance of a generated run has a speed of its own, which gives this much of the noise between whole runs.
INSTANCE_NOISE = 0.04 / math.sqrt(24)
# How many times as long a document takes, the error rate, and the right verdict.
CASES = {
    "identical": (1.0, 0.002, "pass"),
    "10% slower": (1.1, 0.002, "fail"),
    "errors 0.2% to 2%": (1.0, 0.02, "fail"),
}


def p95(run: Run) -> float:
    return float(run.finished.loc[run.finished["passed"], "duration_s"].quantile(0.95))


def trial(world: World, run_noise: float) -> dict[tuple[str, str], str]:
    """The verdicts on one set of three baselines and a run of each case."""
    rng = np.random.default_rng([world.corpus_seed, 2])

    def run(slowness: float, error_rate: float) -> Run:
        mean_s = world.mean_s * slowness * float(np.exp(rng.normal(0, run_noise)))
        seed = int(rng.integers(2**31))
        return Run(generate(dataclasses.replace(world, seed=seed, mean_s=mean_s, error_rate=error_rate)))

    baselines = {name: run(1.0, 0.002) for name in "abc"}
    gate = Gate(max_slowdown=TOLERANCE)
    verdicts = {}
    for case, (slowness, error_rate, _) in CASES.items():
        candidate = run(slowness, error_rate)
        verdicts[case, "gate, 1 baseline"] = str(judge(candidate, {"a": baselines["a"]}, gate).verdict)
        verdicts[case, "gate, 3 baselines"] = judge(candidate, baselines, gate).verdict
        slower = p95(candidate) > p95(baselines["a"]) * (1 + TOLERANCE / 100)
        verdicts[case, "plain p95"] = "fail" if slower else "pass"
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--run-noise", type=float, default=1.2, help="percent by which whole runs differ, above 0.82")
    parser.add_argument("--minute-noise", type=float, default=2, help="percent by which the fleet's speed wanders")
    parser.add_argument("--cache-hours", type=float, default=0.1, help="time constant of the cache; a run has 2 hours")
    args = parser.parse_args()
    tallies: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for seed in range(args.first_seed, args.first_seed + args.trials):
        world = World(hours=2, instances=24, corpus_seed=seed, sample_s=300, fleet_noise=args.minute_noise / 100)
        world = dataclasses.replace(world, allocator_hours=args.cache_hours)
        for key, verdict in trial(world, math.sqrt((args.run_noise / 100) ** 2 - INSTANCE_NOISE**2)).items():
            tallies[key][verdict] += 1
    print("| Case | Judge | Right | Inconclusive | Wrong |\n| --- | --- | --: | --: | --: |")
    for (case, method), tally in tallies.items():
        right, unsure = tally[CASES[case][2]], tally["inconclusive"]
        shares = " | ".join(f"{count / args.trials:.1%}" for count in (right, unsure, args.trials - right - unsure))
        print(f"| {case} | {method} | {shares} |")


if __name__ == "__main__":
    main()
