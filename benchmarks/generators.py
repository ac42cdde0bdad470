"""Each strategy's speed, and the validity, decided share and depth of its models."""

import argparse
import time

from diffbench.graphs.judge import Judge
from diffbench.graphs.metrics.corpus import Corpus
from diffbench.graphs.metrics.outline import Outline
from diffbench.graphs.serde import passes_full_check, to_model
from diffbench.graphs.settings import operator_set
from diffbench.graphs.strategies import STRATEGIES

_WARM_UP = 200


def is_valid(judge: Judge) -> bool:
    graph = judge.case.graph
    outputs = range(len(graph.outputs))
    return passes_full_check(to_model(graph)) and all(map(judge.expectation, outputs))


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
    corpus = Corpus()
    for index in range(options.count):
        start = time.process_time()
        case = source.generate(index)
        seconds += time.process_time() - start
        judge = Judge(case)
        decided += judge.decided * judge.elements
        elements += judge.elements
        valid += is_valid(judge)
        nodes += len(case.graph.nodes)
        corpus.add(Outline(case.leaves, case.graph.nodes, shapes={}))
    paths = corpus.metrics((), source.settings.max_inputs)
    print(f"{len(options.ops)} operators; {valid} of {options.count} models valid, shapes known")
    print(f"{decided / elements:.1%} decided; MLP {paths['MLP']:.2f}; ALP {paths['ALP']:.2f}")
    print(f"{1000 * seconds / nodes:.3f} ms of CPU a node")


if __name__ == "__main__":
    main()
