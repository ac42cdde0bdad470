import numpy as np
import pytest

from diffbench.graphs import blame as blame_module
from diffbench.graphs.blame import blame
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge, judge_node

LAYERS = 12
DEEP = "(float[4,4] h0, float[4,4] w) => (float[4,4] h12) {{ {} }}".format(
    " ".join(
        f"m{n} = MatMul(h{n}, w)  s{n} = Sin(m{n})  h{n + 1} = Add(s{n}, h{n})"
        for n in range(LAYERS)
    )
)


class Tool:
    """Computes node by node, and is off by 1% in one tensor when `when(outputs)` holds."""

    def __init__(self, faulty, when=lambda outputs: True, refuses=lambda outputs: False):
        self.faulty, self.when, self.refuses = faulty, when, refuses
        self.requests = []

    def __call__(self, case: Case):
        outputs = [port.name for port in case.graph.outputs]
        self.requests.append(outputs)
        if self.refuses(outputs):
            return None
        values = case.leaves
        for node in case.graph.nodes:
            known = node._replace(op="Neg", domain="") if node.domain else node
            inputs = [values[name] for name in node.inputs]
            values |= judge_node(known, case.graph.opset, inputs).values
            if self.faulty in node.outputs and self.when(outputs):
                values[self.faulty] = values[self.faulty] * np.float32(1.01)
        return [values[name] for name in outputs]


@pytest.fixture
def deep(judge_of):
    rng = np.random.default_rng(0)
    return judge_of(DEEP, h0=rng.normal(size=(4, 4)), w=rng.normal(size=(4, 4)) / 4).case


def blamed(case, tool):
    return case.graph.nodes[blame(case, tool).position].outputs[0]


@pytest.mark.parametrize("faulty", ["m0", "s5", "h12"])
def test_one_run_names_a_faulty_node(deep, faulty):
    tool = Tool(faulty)
    found = blame(deep, tool)
    assert deep.graph.nodes[found.position].outputs == (faulty,)
    assert found.detail.startswith(f"{faulty}[")
    assert len(tool.requests) == 1


@pytest.mark.parametrize("layer", [0, 5, 11])
def test_a_fault_that_exposing_hides_is_found_by_bisection(deep, layer):
    tool = Tool(f"s{layer}", when=lambda outputs: f"m{layer}" not in outputs)
    assert blamed(deep, tool) == f"s{layer}"
    assert len(tool.requests) <= 8


def test_bisection_steps_round_variants_that_the_tool_refuses(deep):
    assert blamed(deep, Tool("s7", refuses=lambda outputs: "h6" in outputs)) == "s7"


def test_a_right_tool_is_not_blamed(deep):
    assert blame(deep, Tool(None)) is None


def test_a_tool_that_refuses_everything_is_not_blamed(deep):
    assert blame(deep, Tool("s5", refuses=lambda outputs: True)) is None


def test_large_results_are_exposed_a_few_at_a_time(deep, monkeypatch):
    monkeypatch.setattr(blame_module, "_EXPOSED_BYTES", 6 * 64)
    tool = Tool("s5")
    assert blamed(deep, tool) == "s5"
    assert [len(outputs) for outputs in tool.requests] == [6, 7, 7]


def test_a_node_behind_an_operator_that_the_judge_lacks(judge_of):
    text = """(float[2] x) => (float[2] y, float[2] a) { a = custom.Odd(x)  y = Sin(a) }"""
    assert blamed(judge_of(text, x=[1, 2]).case, Tool("y")) == "y"


def test_a_tool_that_cannot_return_shapes(judge_of):
    text = """(float[2] x) => (float[2] y) { s = Shape(x)  a = Reshape(x, s)  y = Sin(a) }"""
    tool = Tool("a", refuses=lambda outputs: "s" in outputs)
    assert blamed(judge_of(text, x=[1, 2]).case, tool) == "a"
    assert len(tool.requests) == 2


def test_a_tool_may_pass_on_a_wider_float_than_it_returns(judge_of):
    text = "(float16[1] x) => (float16[1] y) { a = Exp(x)  y = Sin(a) }"

    def wide(case):
        values = Judge(case).values
        return [values[port.name] for port in case.graph.outputs]

    assert blame(judge_of(text, x=[5.3]).case, wide) is None


def test_a_model_without_nodes_is_not_cut_down_to_no_outputs(judge_of):
    def wrong(case):
        assert case.graph.outputs, "a backend would refuse the call"
        return [case.feeds["x"] + 1]

    assert blame(judge_of("(float[2] x) => (float[2] x) { }", x=[1, 2]).case, wrong) is None


def test_a_node_that_reads_a_sequence_is_passed_over(judge_of):
    text = """(float[2] x, int64 i) => (seq(float[2]) s, float[2] a, float[2] y) {
        s = SequenceConstruct(x)  a = SequenceAt(s, i)  y = Relu(x) }"""
    case = judge_of(text, x=[1, 2], i=0).case
    x = case.feeds["x"]
    results = {"s": [x], "a": x, "y": -x}
    assert blamed(case, lambda part: [results[port.name] for port in part.graph.outputs]) == "y"
