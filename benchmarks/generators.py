"""Each strategy's speed, and the validity, decided share and depth of its models."""

import argparse
import time
from statistics import fmean

import onnx

from diffbench.graphs.ir import Graph
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import operator_set
from diffbench.graphs.strategies import STRATEGIES

_WARM_UP = 200


def path_lengths(graph: Graph) -> tuple[int, float]:
    """The longest and the mean path from a leaf to a sink, in operators."""
    # For each tensor: the paths that end in it, their total length, and the longest.
    paths: dict[str, tuple[int, int, int]] = {}
    for node in graph.nodes:
        before = [paths.get(name, (1, 0, 0)) for name in node.inputs if name] or [(1, 0, 0)]
        counts, totals, longest = zip(*before, strict=True)
        after = sum(counts), sum(totals) + sum(counts), max(longest) + 1
        paths.update(dict.fromkeys(node.outputs, after))
    read = {name for node in graph.nodes for name in node.inputs}
    counts, totals, longest = zip(*[paths[name] for name in paths.keys() - read], strict=True)
    return max(longest), sum(totals) / sum(counts)


def is_valid(judge: Judge) -> bool:
    graph = judge.case.graph
    try:
        onnx.checker.check_model(to_model(graph), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return all(judge.expectation(index) for index in range(len(graph.outputs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", choices=("dice", "guided"), default="guided")
    parser.add_argument("--ops", type=operator_set, default="all")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    strategy = STRATEGIES[options.strategy]
    source = strategy(strategy.default_settings(options.ops), options.seed)
    for index in range(-_WARM_UP, 0):
        source.generate(index)

    seconds = decided = 0.0
    nodes = elements = valid = 0
    lengths = []
    for index in range(options.count):
        start = time.process_time()
        case = source.generate(index)
        seconds += time.process_time() - start
        judge = Judge(case)
        decided += judge.decided * judge.elements
        elements += judge.elements
        valid += is_valid(judge)
        nodes += len(case.graph.nodes)
        lengths.append(path_lengths(case.graph))
    longest, mean = map(fmean, zip(*lengths, strict=True))
    print(f"{len(options.ops)} operators; {valid} of {options.count} models valid, shapes known")
    print(f"{decided / elements:.1%} decided; MLP {longest:.2f}; ALP {mean:.2f}")
    print(f"{1000 * seconds / nodes:.3f} ms of CPU a node")


if __name__ == "__main__":
    main()
