"""Does the judge catch a small error planted in one node?

Multiplies a node's output by a factor, runs that on ONNX Runtime, and shows the result to the judge
of the unchanged model: each float32 operator alone, or each MatMul of the model given with --model.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
from benchmarks.validity import outcome, run

from diffbench.graphs.inputs import complete_feeds
from diffbench.graphs.ir import Case, Node
from diffbench.graphs.judge import Judge
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.serde import from_model
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.dice import generate

DRAWS = 30


def scaled(case: Case, position: int, factor: float) -> Case:
    graph, node = case.graph, case.graph.nodes[position]
    faulty = (
        node._replace(outputs=("unscaled", *node.outputs[1:])),
        Node("Mul", ("unscaled", "factor"), node.outputs[:1]),
    )
    nodes = (*graph.nodes[:position], *faulty, *graph.nodes[position + 1 :])
    constants = {**graph.constants, "factor": np.array(factor, np.float32)}
    return Case(graph._replace(nodes=nodes, constants=constants), case.feeds)


def is_caught(judge: Judge, position: int, factor: float) -> bool:
    return judge.compare(run(scaled(judge.case, position, factor))).verdict == "wrong-result"


def single_nodes(operator: str) -> Iterator[Judge]:
    """Those that the runtime gets right, and whose first output a factor would change."""
    with suppress(ValueError):  # The operator is newer than the runtime.
        settings = GeneratorSettings([operator], max_nodes=1)
        for index in range(DRAWS):
            judge = Judge(generate(settings, 0, index))
            first = judge.expectation(0)
            if first and first.value.dtype == np.float32 and outcome(judge)[0] == "ok":
                changing = first.value[np.isfinite(first.value)]
                if changing.any():
                    yield judge


def measure_operators(factor: float) -> None:
    results = {op: [is_caught(j, 0, factor) for j in single_nodes(op)] for op in OPERATORS}
    trials = [caught for outcomes in results.values() for caught in outcomes]
    print(f"caught {sum(trials)} of {len(trials)}, in {sum(map(bool, results.values()))} operators")
    for operator, outcomes in results.items():
        if not all(outcomes):
            print(f"  {operator}: missed {outcomes.count(False)} of {len(outcomes)}")


def measure_model(path: str, factor: float) -> None:
    model = onnx.load(path)
    judge = Judge(Case(from_model(model), complete_feeds(model, {})))
    start = time.process_time()
    print(f"decided {judge.decided:.1%} in {time.process_time() - start:.2f} CPU-seconds")
    print("unchanged:", outcome(judge)[0])
    products = [i for i, node in enumerate(judge.case.graph.nodes) if node.op == "MatMul"]
    print(f"caught {sum(is_caught(judge, i, factor) for i in products)} of {len(products)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a float32 .onnx file")
    parser.add_argument("--factor", type=float, default=1.001)
    args = parser.parse_args()
    if args.model:
        measure_model(args.model, args.factor)
    else:
        measure_operators(args.factor)


if __name__ == "__main__":
    main()
