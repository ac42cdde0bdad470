"""False alarms and found steps on simulated series. docs/alarms.md has the figures.

A run's logarithm is the sum of:
  noise   independent between runs: Student's t with 4 degrees of freedom, scaled so that its
          standard deviation is 3%
  drift   a random walk whose steps have a standard deviation of 0.2%
  a step  of 10%, up or down, at a uniformly drawn run with at least 8 runs on each side
Each run has 100 samples that scatter by only 1%, so they flatter whoever trusts them.
The harder settings change one of these each. Constants were tuned on seeds below 100.
"""

import argparse
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from diffbench.cli.output import say_table
from diffbench.history.statistics.changes import change_points
from diffbench.history.statistics.comparison import Change, Pair, compare
from diffbench.history.statistics.summary import Summary

STEP = math.log(1.1)
SUITE = 20


@dataclass(frozen=True)
class World:
    runs: int = 100
    noise: float = 0.03
    tail: int = 4
    drift: float = 0.002
    # Runs on each side of a step, at least.
    margin: int = 8
    # The share of runs in which every series is 20% to 40% slower.
    slow: float = 0

    def levels(self, rng, count):
        scale = self.noise * math.sqrt((self.tail - 2) / self.tail)
        noise = scale * rng.standard_t(self.tail, (count, self.runs))
        return noise + rng.normal(0, self.drift, (count, self.runs)).cumsum(axis=1)

    def host(self, rng, count):
        shape = (count, self.runs)
        return (rng.random(shape) < self.slow) * np.log(rng.uniform(1.2, 1.4, shape))


def summaries(levels):
    return [
        [Summary(100, x, x * 0.993, x * 1.007, run=str(run)) for run, x in enumerate(row)]
        for row in (1e6 * np.exp(levels)).tolist()
    ]


def history_row(world, rng, count):
    # Each series has a host of its own, or else one draw would decide for all of them.
    flat, stepped = (world.levels(rng, count) + world.host(rng, count) for _ in range(2))
    places = rng.integers(world.margin, world.runs - world.margin + 1, count)
    signs = rng.choice([-1, 1], count)
    stepped += STEP * signs[:, None] * (np.arange(world.runs) >= places[:, None])
    flat, stepped = summaries(flat), summaries(stepped)

    def alarms(results):
        return f"{np.mean([bool(result.points) for result in results]):.1%}"

    def found(results):
        hits = [
            any(abs(at - place) <= 2 and (ratio - 1) * sign > 0 for at, ratio in result.points)
            for result, place, sign in zip(results, places, signs, strict=False)
        ]
        return f"{np.mean(hits):.1%}"

    def singly(series):
        return [change_points([runs])[0] for runs in series]

    few = count // 10
    return [
        *(alarms(singly(flat)), found(singly(stepped))),
        *(alarms(change_points(flat)), found(change_points(stepped))),
        found(change_points(stepped[:few] + flat[few:])[:few]),
    ]


def comparison_row(world, side, earlier, size, rng, count):
    world = replace(world, runs=earlier + 2 * side)

    def changes(factor, changed):
        for _ in range(count):
            levels = world.levels(rng, size) + world.host(rng, 1)
            levels[:changed, -side:] += math.log(factor)
            pairs = [Pair(s[earlier:-side], s[-side:], s[:earlier]) for s in summaries(levels)]
            yield [result.change for result in compare(pairs)]

    def found(factor, changed):
        return f"{np.mean([each[0] == Change.SLOWER for each in changes(factor, changed)]):.1%}"

    alarms = np.mean([Change.SLOWER in each for each in changes(1, 0)])
    return [f"{alarms:.1%}", found(1.1, 1), found(1.1, size), found(2, 1), found(2, size)]


def seconds(series):
    start = time.process_time()
    change_points(series)
    return time.process_time() - start


HISTORIES = {
    "30 runs": World(runs=30),
    "100 runs": World(),
    "300 runs": World(runs=300),
    "Harder: 16 runs": World(runs=16),
    "Harder: a step 4 runs from the end": World(runs=30, margin=4),
    "Harder: t with 3 degrees, of scale 3%": World(tail=3, noise=0.03 * math.sqrt(3)),
    "Harder: nearly normal noise": World(tail=100),
    "Harder: drift of 0.5% a run": World(drift=0.005),
    "Harder: a fifth of runs slow": World(slow=0.2),
}
# The world, the runs a side, the earlier runs, and the series compared at once.
COMPARISONS = {
    "1 v 1": (World(), 1, 0, SUITE),
    "1 v 1, one series": (World(), 1, 0, 1),
    "1 v 1, a fifth of runs slow": (World(slow=0.2), 1, 0, SUITE),
    "1 v 1, 30 earlier runs": (World(), 1, 30, SUITE),
    "1 v 1, 30 earlier runs, 1% noise": (World(noise=0.01), 1, 30, SUITE),
    "1 v 1, 30 earlier runs, 1% noise, a fifth slow": (World(noise=0.01, slow=0.2), 1, 30, SUITE),
    "3 v 3, 1% noise": (World(noise=0.01), 3, 0, SUITE),
    "5 v 5": (World(), 5, 0, SUITE),
    "5 v 5, one series": (World(), 5, 0, 1),
    "8 v 8": (World(), 8, 0, SUITE),
    "8 v 8, a fifth of runs slow": (World(slow=0.2), 8, 0, SUITE),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--series", type=int, default=1000, help="of each kind, in each setting")
    parser.add_argument("--comparisons", type=int, default=200, help="for each figure")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    if count := arguments.series:
        header = ["change_points", "singly: alarms", "found", "at once: alarms", "found"]
        rows = ([name, *history_row(world, rng, count)] for name, world in HISTORIES.items())
        say_table([*header, "found, if a tenth have a step"], rows)
        long, many = World(runs=10_000).levels(rng, 1), World().levels(rng, 1000)
        print(f"CPU time for 1 series of 10,000 runs: {seconds(summaries(long)):.2f} s")
        print(f"CPU time for 1,000 series of 100 runs: {seconds(summaries(many)):.2f} s")
    if count := arguments.comparisons:
        header = ["compare", "any alarm", "10% in one", "10% in all", "2x in one", "2x in all"]
        rows = ([name, *comparison_row(*how, rng, count)] for name, how in COMPARISONS.items())
        say_table(header, rows)


if __name__ == "__main__":
    main()
