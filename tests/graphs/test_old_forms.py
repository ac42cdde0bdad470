"""Opsets 7 to 10, which the ONNX Model Zoo's files have."""

import numpy as np
import pytest
from benchmarks.validity import run

from diffbench.graphs.inference import infer
from diffbench.graphs.reduction import reduce

X = [[[[-3, 0.5, 7], [2, -1, 4]]]]
IMAGE = "(float[1,1,2,3] x) => (float[?,?,?,?] y)"
VECTORS = "<float[1] s = {2}, float[1] b = {1}, float[1] m = {0.5}, float[1] v = {4}>"
KERNEL = "<float[1,1,2,2] w = {1, 2, 3, 4}>"
RANKED = "(float[1,1,2,3] x) => (float[?,?,?,?] y, int64[?,?,?,?] i)"
WHOLE = "<float[4] s = {1, 1, 2, 4}>"


def scattered(index):
    constants = f"<int64[1,1,1,1] i = {{{index}}}, float[1,1,1,1] u = {{9}}>"
    return f"{IMAGE} {constants} {{ y = Scatter<axis=3>(x, i, u) }}"


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (7, f"{IMAGE} {{ y = Clip<min=0.0, max=6.0>(x) }}"),
        (10, f"{IMAGE} {{ y = Clip<max=0.1>(x) }}"),
        (7, f"{IMAGE} {{ y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x) }}"),
        (10, f'{IMAGE} {{ y = Pad<pads=[0,0,1,2,0,0,0,1], mode="reflect">(x) }}'),
        (7, f"{IMAGE} {{ y = Slice<starts=[1], ends=[1000], axes=[3]>(x) }}"),
        (9, f"{IMAGE} {{ y = Slice<starts=[0,0,-1], ends=[1,1,2]>(x) }}"),
        (9, f"{RANKED} {{ y, i = TopK<k=2>(x) }}"),
        (10, f"{RANKED} <int64[1] k = {{1}}> {{ y, i = TopK<axis=2>(x, k) }}"),
        (9, scattered(1)),
        (7, f"{IMAGE} {VECTORS} {{ y = BatchNormalization<spatial=1, epsilon=0.5>(x,s,b,m,v) }}"),
        (7, f"{IMAGE} {KERNEL} {{ y = ConvTranspose<strides=[2,2], pads=[1,0,0,1]>(x, w) }}"),
        (7, f"{IMAGE} {{ y = Upsample<scales=[1.0, 1.0, 2.0, 4.0]>(x) }}"),
        (9, f"{IMAGE} {WHOLE} {{ y = Upsample(x, s) }}"),
        (10, f"{IMAGE} {WHOLE} {{ y = Resize(x, s) }}"),
        (9, f"{IMAGE} {{ y, mask = Dropout<ratio=0.5>(x) }}"),
    ],
)
def test_a_real_runtime_is_right_and_an_error_is_seen(judge_of, opset, text):
    judge = judge_of(text, opset, x=X)
    outputs = run(judge.case)
    assert (judge.compare(outputs).verdict, judge.decided) == ("ok", 1)
    assert infer(judge.case)["y"].shape == outputs[0].shape
    assert judge.compare([outputs[0] * np.float32(1.001), *outputs[1:]]).verdict == "wrong-result"


@pytest.mark.parametrize("dtype", [np.float32, bool])
def test_the_old_mask_may_have_either_type(judge_of, dtype):
    judge = judge_of("(float[2] x) => (float[2] y, float[2] m) { y, m = Dropout(x) }", 9, x=[1, 2])
    outputs = [np.float32([1, 2]), np.ones(2, dtype)]
    assert (judge.compare(outputs).verdict, judge.decided) == ("ok", 0.5)


def test_a_bound_beyond_float16_is_none(judge_of):
    text = "(float16[2] x) => (float16[2] y) { y = Clip<min=0.0, max=3.4e38>(x) }"
    assert judge_of(text, 9, x=[-1, 60000]).values["y"].tolist() == [0, 60000]


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (9, f'{IMAGE} {WHOLE} {{ y = Upsample<mode="linear">(x, s) }}'),
        (7, f"{IMAGE} {{ y = Upsample<scales=[1.0, 1.0, 1.5, 2.0]>(x) }}"),
        (10, f"{IMAGE} <float[4] s = {{1, 1, 0.5, 1}}> {{ y = Resize(x, s) }}"),
        (9, f'{IMAGE} {KERNEL} {{ y = ConvTranspose<auto_pad="SAME_UPPER">(x, w) }}'),
        (9, f"{IMAGE} {KERNEL} {{ y = ConvTranspose<output_shape=[2, 3]>(x, w) }}"),
        (7, f"{IMAGE} {VECTORS} {{ y = BatchNormalization<spatial=0>(x, s, b, m, v) }}"),
        (9, scattered(-1)),
        (9, "(double[1,1,2,3] x) => (double[1,1,2,3] y) { y = Clip<min=0.0>(x) }"),
    ],
)
def test_what_the_old_text_leaves_open_is_not_guessed(judge_of, opset, text):
    judge = judge_of(text, opset, x=X)
    assert (judge.unknown_operators, judge.decided) == ([judge.case.graph.nodes[0].op], 0)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Pad(x)", "attribute pads is missing"),
        ("Clip(x, x)", "it cannot take 2 inputs"),
        ("Upsample<scales=[2.0]>(x)", "each axis needs one scale"),
        ("Upsample<scales=[1.0, 1.0, 0.5, 1.0]>(x)", "scales must be at least 1"),
        ('Upsample<scales=[1.0, 1.0, 2.0, 2.0], mode="cubic">(x)', "there is no mode 'cubic'"),
        ('Upsample<scales=["a"]>(x)', "attribute scales has the wrong type"),
        ('Slice<starts=["a"], ends=[1]>(x)', "attribute starts has the wrong type"),
        ('MaxPool<kernel_shape=["a", "b"]>(x)', "attribute kernel_shape has the wrong type"),
        ("Pad<pads=[1e30]>(x)", "attribute pads has the wrong type"),
    ],
)
def test_an_old_node_is_held_to_its_own_schema(judge_of, node, reason):
    assert reason in judge_of(f"{IMAGE} {{ y = {node} }}", 7, x=X).invalid


def test_a_negative_scale_is_invalid(judge_of):
    text = f"{IMAGE} <float[4] s = {{1, 1, -0.5, 1}}> {{ y = Resize(x, s) }}"
    assert "scales must be positive" in judge_of(text, 10, x=X).invalid


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "node"),
    [("float16", "Clip<min=0.0, max=3.4e38>(x)"), ("int32", "Upsample<scales=[2.0]>(x)")],
)
def test_the_reducer_respells_real_attributes_for_any_data(judge_of, dtype, node):
    case = judge_of(f"({dtype}[2] x) => ({dtype}[?] y) {{ y = {node} }}", 7, x=[1, 2]).case

    def fails(judge):
        same = [n.op for n in judge.case.graph.nodes] == [case.graph.nodes[0].op]
        return same and judge.case.graph.outputs[0].dtype == dtype

    assert reduce(case, fails).case.graph.opset >= 9


def test_an_old_form_is_not_called_unknown_behind_a_custom_operator(judge_of):
    judge = judge_of(f"{IMAGE} {{ t = custom.Odd(x) y = Clip<min=0.0>(t) }}", 9, x=X)
    assert judge.unknown_operators == ["custom.Odd"]
