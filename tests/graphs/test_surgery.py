import numpy as np
import onnx
import pytest

from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GENDICE, GeneratorSettings
from diffbench.graphs.strategies.dice import generate
from diffbench.graphs.surgery import Uncuttable, cone, extract

DIAMOND = """(float[2] x, float[2] z) => (float[2] y) <float[2] c = {1, 2}> {
    k = Neg(c)  a = Abs(x)  b = Add(a, k)  d = Mul(a, z)  y = Sub(b, d) }"""
BRANCHING = """(float[2] x, bool p) => (float[2] y) { a = Neg(x)  b = Abs(x)
    i = If(p) <then_branch = t () => (float[2] u) { u = Relu(a) },
               else_branch = e () => (float[2] v) { v = Identity(x) }>
    y = Add(i, b) }"""


def names(ports):
    return [port.name for port in ports]


@pytest.mark.parametrize(
    ("keep", "expose", "inputs", "constants", "outputs"),
    [
        ([2], [], ["a"], ["k"], ["b"]),
        ([1, 2], [], ["x"], ["k"], ["b"]),
        ([1, 2], ["a"], ["x"], ["k"], ["a", "b"]),
        ([0, 1, 2, 4], [], ["x", "d"], ["c"], ["y"]),
        ([0, 3], [], ["z", "a"], ["c"], ["k", "d"]),
    ],
)
def test_leaves_and_outputs_follow_the_cut(judge_of, keep, expose, inputs, constants, outputs):
    judge = judge_of(DIAMOND, x=[-1, 2], z=[3, 4])
    part = extract(judge.case, keep, judge.values, expose=expose)
    assert names(part.graph.inputs) == list(part.feeds) == inputs
    assert list(part.graph.constants) == constants
    assert names(part.graph.outputs) == outputs


@pytest.mark.parametrize("index", range(20))
def test_a_part_is_valid_and_computes_what_it_did_in_the_whole(index):
    case = generate(GeneratorSettings(GENDICE, min_nodes=6), 0, index)
    values = Judge(case).values
    part = extract(case, range(index % 2, len(case.graph.nodes), 2), values)
    onnx.checker.check_model(to_model(part.graph), full_check=True)
    judge = Judge(part)
    assert judge.compare([values[name] for name in names(part.graph.outputs)]).verdict in (
        "ok",
        "undecided",
    )


def test_symbolic_lengths_survive_a_cut(judge_of):
    text = """(float[N,3] x) => (float[3,N] y) { a = Transpose(x)  b = Neg(a)  y = Abs(b) }"""
    judge = judge_of(text, x=np.ones((3, 3)))
    graph = extract(judge.case, [1], judge.values).graph
    assert [port.shape for port in (*graph.inputs, *graph.outputs)] == [(3, "N"), (None, None)]


def test_a_subgraph_keeps_the_outer_tensors_that_it_reads(judge_of):
    judge = judge_of(BRANCHING, x=[1, -2], p=True)
    assert cone(judge.case.graph, [2]) == {0, 2}
    part = extract(judge.case, [2], judge.values)
    assert names(part.graph.inputs) == ["x", "p", "a"]
    onnx.checker.check_model(to_model(part.graph), full_check=True)


@pytest.mark.parametrize(("keep", "reason"), [([0], "type of 'a'"), ([1], "value of 'a'")])
def test_no_cut_is_made_behind_an_unknown_operator(judge_of, keep, reason):
    judge = judge_of("(float[1] x) => (float[1] y) { a = custom.Odd(x)  y = Neg(a) }", x=[1])
    with pytest.raises(Uncuttable, match=reason):
        extract(judge.case, keep, judge.values)


def test_dead_code_alone_gets_an_output(judge_of):
    judge = judge_of("(float[1] x) => (float[1] y) { dead = Abs(x)  y = Neg(x) }", x=[1])
    assert names(extract(judge.case, [0], judge.values).graph.outputs) == ["dead"]


def test_what_a_subgraph_computes_from_an_input_is_no_constant(judge_of):
    text = """(float[1] x) => (float[1] y) <bool c = {1}> {
        i = If(c) <then_branch = t () => (float[1] u) { u = Relu(x) },
                   else_branch = e () => (float[1] v) { v = Neg(x) }>
        y = Sin(i) }"""
    case = judge_of(text, x=[1]).case
    assert case.graph.downstream(["x"]) == {"x", "i", "y"}
    assert list(extract(case, [1], {"i": np.float32([1])}).feeds) == ["i"]
