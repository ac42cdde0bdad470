import numpy as np

from diffbench.evals import backend
from diffbench.evals.backend import Backend
from diffbench.graphs.ir import Case, Graph, Node, Port
from diffbench.sdk.verdicts import Verdict


def test_a_variant_too_large_for_one_call_is_not_sent_and_accuses_nobody():
    weights = np.broadcast_to(np.float32(1), (2**15, 2**15))
    nodes = (Node("Relu", ("w",), ("y",), {}),)
    graph = Graph(18, (), {"w": weights}, nodes, (Port("y", weights.dtype, weights.shape),))
    seen = Backend(tool=None).run_case(Case(graph, {}))
    assert (seen.verdict, seen.outputs) == (Verdict.UNSUPPORTED, None)


def test_weights_and_inputs_share_the_room_in_a_call(monkeypatch):
    x = np.ones(4, np.float32)
    monkeypatch.setattr(backend, "MAX_TENSOR_BYTES", x.nbytes)
    given, result = (Port(name, x.dtype, x.shape) for name in "xy")
    graph = Graph(18, (given,), {"w": x}, (Node("Add", ("x", "w"), ("y",), {}),), (result,))
    assert Backend(tool=None).run_case(Case(graph, {"x": x})).verdict == Verdict.UNSUPPORTED
