import numpy as np

from diffbench.evals.backend import Backend
from diffbench.graphs.ir import Case, Graph, Node, Port
from diffbench.sdk.verdicts import Verdict


def test_a_variant_too_large_for_one_call_is_not_sent_and_accuses_nobody():
    weights = np.broadcast_to(np.float32(1), (2**15, 2**15))
    nodes = (Node("Relu", ("w",), ("y",), {}),)
    graph = Graph(18, (), {"w": weights}, nodes, (Port("y", weights.dtype, weights.shape),))
    seen = Backend(tool=None).run_case(Case(graph, {}))
    assert (seen.verdict, seen.outputs) == (Verdict.UNSUPPORTED, None)
