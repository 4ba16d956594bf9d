"""How often a capacity plan's range holds the throughput of a later run, on a host whose speed drifts.

python -m benchmarks.plan [--trials 200]         SIMULATED servers and hosts, in simulated time
python -m benchmarks.plan --real 10 [--noise 2]  real MinerU 4.0.12: `soak capacity`, then the command that it prints
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

import pandas as pd
import psutil

from benchmarks.capacity import Server, plain_rate
from benchmarks.compare_real import make_corpus, other_work
from soak.analysis.capacity.search import Curve, closing_load, next_load, next_revisit
from soak.analysis.capacity.steps import Mix
from soak.analysis.capacity.study import speed_left
from soak.analysis.capacity.throughput import StepRun, by_load, costs_of
from soak.history import History
from soak.scenario.capacity import Capacity
from tests.support.real import mineru
from tests.support.runs import summary

STEP_S = 4
Speeds = Iterator[float]  # a host's, second by second


def wandering(rng: random.Random, size: float, memory_s: float) -> Speeds:
    """An autoregressive process of the logarithm."""
    kept, level = math.exp(-1 / memory_s), rng.gauss(0, size)
    while True:
        level = kept * level + rng.gauss(0, size * math.sqrt(1 - kept**2))
        yield math.exp(level)


def neighbour(rng: random.Random, speed: float, busy_s: float, idle_s: float) -> Speeds:
    """Other work that comes and goes."""
    busy = rng.random() < busy_s / (busy_s + idle_s)
    while True:
        yield speed if busy else 1.0
        busy ^= rng.random() < 1 / (busy_s if busy else idle_s)


HOSTS: dict[str, Callable[[random.Random], Speeds]] = {
    "quiet": lambda _: itertools.repeat(1.0),
    "wanders 15%, over a step": lambda rng: wandering(rng, 0.15, STEP_S),
    "wanders 15%, over a round": lambda rng: wandering(rng, 0.15, 5 * STEP_S),
    "wanders 15%, over the whole run": lambda rng: wandering(rng, 0.15, 15 * STEP_S),
    "30% slower half of the time": lambda rng: neighbour(rng, 0.7, 3 * STEP_S, 3 * STEP_S),
    "50% slower a tenth of the time": lambda rng: neighbour(rng, 0.5, STEP_S, 9 * STEP_S),
    "slows by 0.4% a second": lambda _: (0.996**second for second in itertools.count()),
}


@dataclass
class Host:
    """A server whose steps follow each other on one host."""

    server: Server
    speeds: Speeds
    trials: list[StepRun] = field(default_factory=list)

    def run(self, workers: int, seconds: float) -> StepRun:
        paces = list(itertools.islice(self.speeds, math.ceil(seconds) + 1))
        return self.server.step(workers, seconds, lambda now: paces[min(int(now), len(paces) - 1)])

    def measure(self, wanted: Capacity) -> Curve:
        while workers := next_load(self.trials, wanted, 1):
            self.trials.append(self.run(workers, STEP_S))
        closing = self.run(closing_load(self.trials, 1), STEP_S)
        while workers := next_revisit(self.trials, closing, wanted, 1, self.server.seed):
            self.trials.append(self.run(workers, STEP_S))
        return Curve.measured(self.trials)


def plan_then_check(host: str, rounds: int, seed: int) -> tuple[bool, float, bool] | None:
    """Whether the range held, its high end over its low one, and whether the knee was right. None with no plan."""
    rng = random.Random(seed)
    slots, documents = rng.choice((1, 2, 4)), rng.choice((8, 8, 1000))
    server = Server(slots, rng.choice(("queue", "share")), documents, spread=0.5, jitter=0.1, seed=seed)
    modelled = Host(server, HOSTS[host](rng))
    curve = modelled.measure(Capacity(steps=[1, 2, 4, 8, 16], rounds=rounds))
    if speed_left(modelled.trials):
        return None
    costs = costs_of(modelled.trials)
    corpus, met = (pd.DataFrame({"document": list(names)}) for names in (map(str, range(documents)), costs))
    mix = Mix.of(History.of(documents=corpus, requests=met), costs)
    place = curve.loads.index(curve.knee) if curve.knee else -1
    visits = by_load(modelled.trials)[place]
    predicted = mix.predicted(curve.points[place], curve.scatter, visits)
    modelled.run(1, 2 * STEP_S)  # the report is read
    rate = plain_rate(modelled.run(visits.workers, visits.length_s))
    return predicted.low <= rate <= predicted.high, predicted.high / predicted.low, curve.knee == slots


def modelled(trials: int, first_seed: int, rounds: int) -> None:
    print(f"{'simulated host':<34}{'no plan':>8}{'held':>7}{'high/low':>10}{'knee':>7}")
    for host in HOSTS:
        results = (plan_then_check(host, rounds, first_seed + seed) for seed in range(trials))
        held, widths, knees = zip(*filter(None, results), strict=True)
        print(
            f"{host:<34}{1 - len(held) / trials:>8.0%}{fmean(held):>7.0%}{median(widths):>10.2f}{fmean(knees):>7.0%}",
            flush=True,
        )


def real(tries: int, noise: int, step: str, out: Path | None) -> Iterator[dict]:
    """Each try plans afresh, and runs the command that its plan prints."""

    def run(name: str, *words: object) -> tuple[dict, float]:
        """Its summary, and the cores that everything but soak and the server kept busy meanwhile."""
        began, before = time.monotonic(), others_s()
        argv = [sys.executable, "-m", "soak", *map(str, words), f"--out={folder / name}"]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        return summary(folder / name), round((others_s() - before) / (time.monotonic() - began), 2)

    def others_s() -> float:
        host, ours = psutil.cpu_times(), [psutil.Process(), server, *server.children(recursive=True)]
        return host.user + host.nice + host.system - sum(sum(process.cpu_times()[:4]) for process in ours)

    with contextlib.ExitStack() as stack:
        folder = (out or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        make_corpus(folder / "corpus")
        url, process = stack.enter_context(mineru("4.0.12", folder, "--tier=flash"))
        server = psutil.Process(process.pid)
        for seed in range(noise):
            multiprocessing.get_context("fork").Process(target=other_work, args=[seed], daemon=True).start()
        flags = ["mineru4", f"--target={url}", f"--corpus={folder / 'corpus'}", "--device=none", f"--step={step}"]
        for number in range(tries):
            plan, before = run(f"plan-{number}", "capacity", *flags, "--steps=1,2,4", f"--seed={number}")
            if not (planned := plan["capacity"]["planned"]):
                yield {"result": "no plan", "speed_left_pct": plan["capacity"]["speed_left_pct"]}
                continue
            check, after = run(f"check-{number}", *shlex.split(planned["check"])[1:])
            said = {"workers": planned["workers"], "planned": planned["docs_per_s"], "other_cores": [before, after]}
            yield said | check["plan_check"]


def report(tries: Iterator[dict]) -> None:
    held, widths = 0, []
    for each in tries:
        print(json.dumps(each), flush=True)
        held += each["result"] == "inside"
        widths += [each["predicted"][1] / each["predicted"][0]] if "predicted" in each else []
    print(f"{held} of {len(widths)} held; high/low {min(widths):.2f} to {max(widths):.2f}, median {median(widths):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=10_000, help="of the first modelled trial")
    parser.add_argument("--rounds", type=int, default=3, help="of a modelled trial")
    parser.add_argument("--real", type=int, metavar="TRIES")
    parser.add_argument("--noise", type=int, default=0, help="processes of other work to start")
    parser.add_argument("--step", default="8s")
    parser.add_argument("--out", type=Path, help="keep the real runs here")
    arguments = parser.parse_args()
    if arguments.real:
        report(real(arguments.real, arguments.noise, arguments.step, arguments.out))
    else:
        modelled(arguments.trials, arguments.seed, arguments.rounds)
