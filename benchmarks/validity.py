"""Are generated models valid, and does the judge accuse a correct runtime?

Runs generated models through ONNX's full check and unoptimized ONNX Runtime. Each one that does not
come out clean is put down to the first node that fails alone, to be read against the text.
"""

import argparse
import os
import re
import time
from collections import Counter, defaultdict

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.ir import Array, Case, Port
from diffbench.graphs.judge import Judge, judge_node
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import operator_set
from diffbench.graphs.strategies import STRATEGIES

REFUSAL = re.compile(r"NOT_IMPLEMENTED|not supported|unsupported", re.IGNORECASE)


def run(case: Case) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(to_model(case.graph).SerializeToString(), options)
    # Copies, because feeds are slices of a pool that every later model shares.
    return list(session.run(None, {name: x.copy() for name, x in case.feeds.items()}))


def outcome(judge: Judge) -> tuple[str, str]:
    try:
        outputs = run(judge.case)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        return "refused" if REFUSAL.search(str(error)) else "error", str(error).strip()[-160:]
    verdict, _, detail = judge.compare(outputs)
    return verdict, detail


def first_faulty_node(case: Case) -> tuple[str, str]:
    """Runs the nodes one by one, each on the runtime's own earlier results."""
    values, tensors = case.leaves, Judge(case).values
    for node in case.graph.nodes:
        inputs = [values.get(name) for name in node.inputs]
        graph, feeds = judge_node(node, case.graph.opset, inputs).case
        names = [port.name for port in graph.outputs]
        if not tensors.keys() >= set(names):
            return f"at or after a {node.op} of open shape", outcome(Judge(case))[1]
        ports = tuple(
            Port(name, tensors[name].dtype, (None,) * tensors[name].ndim) for name in names
        )
        alone = Case(graph._replace(outputs=ports), feeds)
        verdict, detail = outcome(Judge(alone))
        if verdict not in ("ok", "undecided"):
            dilated = max(node.attrs.get("dilations", (1,))) > 1
            same = node.attrs.get("auto_pad", "").startswith("SAME")
            kind = f"{verdict}: {node.op}{' with SAME padding and dilation' * (same and dilated)}"
            operands = [f"{x.dtype}{list(x.shape)}" for x in inputs if x is not None]
            return kind, f"opset {graph.opset} {operands} {node.attrs} {detail}"
        values.update(zip(names, run(alone), strict=True))
    return "no single node: suspect the judge", outcome(Judge(case))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ops", default="gendice")
    parser.add_argument("--strategy", default="dice", choices=("dice", "guided"))
    parser.add_argument("--dtypes", default="float32", help="a list, or all")
    parser.add_argument("--max-nodes", type=int, default=30)
    parser.add_argument("--examples", type=int, default=2, help="to print for each kind of fault")
    args = parser.parse_args()
    dtypes = [dtype.name for dtype in NATIVE] if args.dtypes == "all" else args.dtypes.split(",")
    kind_of_strategy = STRATEGIES[args.strategy]
    settings = kind_of_strategy.default_settings(
        operator_set(args.ops), max_nodes=args.max_nodes, dtypes=dtypes
    )
    strategy = kind_of_strategy(settings, args.seed)

    outcomes: Counter[str] = Counter()
    faults = defaultdict(list)
    shares, sizes, generating, judging = [], [], 0.0, 0.0
    for index in range(args.count):
        start = time.process_time()
        case = strategy.generate(index)
        model = to_model(case.graph).SerializeToString()
        generating += time.process_time() - start
        onnx.checker.check_model(model, full_check=True)
        judge = Judge(case)
        start = time.process_time()
        shares.append(judge.decided)
        judging += time.process_time() - start
        sizes.append(judge.elements)
        verdict = "invalid" if judge.invalid else outcome(judge)[0]
        outcomes[verdict] += 1
        if verdict not in ("ok", "undecided", "refused"):
            kind, example = (verdict, judge.invalid) if judge.invalid else first_faulty_node(case)
            faults[kind].append(f"model {index}: {example}")

    print(f"{args.count} models pass ONNX's full check")
    print(f"generated and serialized: {args.count / generating:.0f} models per CPU-second")
    print(f"judged, with perturbed runs: {1000 * judging / args.count:.1f} CPU-ms per model")
    print(f"output elements decided: {np.average(shares, weights=sizes):.1%}")
    print("ONNX Runtime:", ", ".join(f"{n} {verdict}" for verdict, n in outcomes.most_common()))
    for kind, examples in sorted(faults.items()):
        print(f"{len(examples):6} {kind}")
        for example in examples[: args.examples]:
            print(f"         {example}")


if __name__ == "__main__":
    main()
