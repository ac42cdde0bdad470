"""Corner cases of the shape, index and ranking operators that ONNX's own cases leave out."""

from math import inf, nan, prod
from random import Random

import numpy as np
import pytest

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.ir import Node
from diffbench.graphs.judge import judge_node
from diffbench.graphs.settings import GeneratorSettings

INT64_MAX = 2**63 - 1
OPEN = None  # an undecided element, or a whole output whose shape is open


def decided(judge, output=0):
    assert judge.invalid is None
    expected = judge.expectation(output)
    return expected and np.where(expected.decided, expected.value.astype(object), OPEN).tolist()


def judge_call(op, inputs, opset=28, outputs=1, **attrs):
    names = tuple("" if x is None else f"x{slot}" for slot, x in enumerate(inputs))
    node = Node(op, names, tuple(f"y{slot}" for slot in range(outputs)), attrs)
    return judge_node(node, opset, [None if x is None else np.asarray(x) for x in inputs])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Slice", [[1, 2, 3], [0], [2], [0], [-1]], {}, []),
        ("Slice", [[1, 2, 3], [INT64_MAX], [~INT64_MAX], None, [-2]], {}, [3, 1]),
        ("Slice", [[1, 2, 3], [2], [INT64_MAX], None, [-1]], {}, []),
        ("Slice", [[1, 2, 3], [-9], [-9], None, [-1]], {}, [1]),
        ("Slice", [[1, 2, 3], [-9], [-9], None, [-1]], {"opset": 11}, OPEN),
        ("Split", [[1, 2, 3, 4]], {"outputs": 3, "num_outputs": 3}, OPEN),
        ("Squeeze", [[[1, 2]], np.zeros(0, np.int64)], {}, OPEN),
        ("Reshape", [np.zeros((0, 2)), [0, -1]], {}, OPEN),
        ("Pad", [[1, 2, 3], [-1, 2], 9], {}, [2, 3, 9, 9]),
        ("Pad", [[1, 2, 3], [-1, 2]], {"mode": "reflect"}, [2, 3, 2, OPEN]),
        ("Pad", [[1, 2, 3], [-1, 1]], {"mode": "wrap"}, [2, 3, OPEN]),
        ("Pad", [[1, 2], [3, 0]], {"mode": "wrap"}, [2, 1, 2, 1, 2]),
        ("Pad", [[1, 2], [2, 0]], {"mode": "reflect"}, [OPEN, 2, 1, 2]),
        ("Range", [0.0, 0.9, 0.3], {}, OPEN),
        ("Range", [2**60, 2**60 + 3, 2], {}, [2**60, 2**60 + 2]),
        ("OneHot", [[-1.5, 2, nan], 2.5, [5, 7]], {}, [[5, 7], [5, 5], [OPEN, OPEN]]),
        ("GatherElements", [[[1, 2, 3], [4, 5, 6]], [[-1, 0]]], {}, [[4, 2]]),
        ("ScatterElements", [[0, 0, 0], [0, -3, 1, 1], [4, 5, 6, 6]], {}, [OPEN, 6, 0]),
        ("ScatterND", [[1, 1], [[0], [-2]], [2, 3]], {"reduction": "mul"}, [6, 1]),
        ("ScatterND", [[1, 1], [[0]], [INT64_MAX]], {"reduction": "add"}, [OPEN, 1]),
        ("ScatterND", [[1.0, inf], [[0]], [nan]], {"reduction": "max"}, [OPEN, inf]),
        ("ScatterND", [[0, 1], [[0]], [-3]], {"reduction": "mean", "opset": 29}, [-2, 1]),
        ("ArgMax", [[~INT64_MAX, 4, 4]], {"select_last_index": 1}, [2]),
        ("ArgMin", [[[1, nan], [2, -inf]]], {"axis": 1}, [[OPEN], [1]]),
        ("TopK", [[3, 1, 2], [2]], {"outputs": 2, "sorted": 0}, [OPEN, OPEN]),
        ("CumSum", [[1, INT64_MAX, 1], 0], {"exclusive": 1}, [0, 1, OPEN]),
        ("CumSum", [[1, nan, 2], 0], {"reverse": 1}, [OPEN, OPEN, 2]),
        ("NonZero", [5], {}, []),
        ("Unique", [[nan, nan]], {}, OPEN),
        ("Compress", [[1, 2], [False, True, True]], {}, OPEN),
        ("ReduceMax", [np.zeros((1, 0), bool), [1]], {}, [[False]]),
        ("ReduceMin", [np.zeros(0, np.uint64)], {}, [2**64 - 1]),
        ("ReduceSum", [np.int32([2**31 - 1, 1])], {}, [OPEN]),
        ("ReduceL1", [[-2, 3]], {"noop_with_empty_axes": 1}, [2, 3]),
        ("ReduceLogSum", [[[0.0, 0], [1, -1]], [1]], {}, [[-inf], [OPEN]]),
    ],
)
def test_corner_cases(op, inputs, options, expected):
    assert decided(judge_call(op, inputs, **options)) == expected


@pytest.mark.parametrize(
    ("op", "inputs", "options", "reason"),
    [
        ("Gather", [[1, 2], [-3]], {}, "out of range"),
        ("Reshape", [np.zeros(0), [0, -1]], {"allowzero": 1}, "allowzero"),
        ("Slice", [[1, 2], [0], [1], None, [0]], {}, "a step is 0"),
        ("Split", [[1, 2, 3]], {"outputs": 2, "opset": 13}, "evenly"),
        ("Pad", [[1, 2], [1, 1]], {"mode": "wrap", "opset": 18}, "no mode wrap"),
        ("ScatterND", [[1], [[0]], [2]], {"reduction": "max", "opset": 16}, "no reduction max"),
        ("TensorScatter", [[[1, 2]], [[3, 4]], [1]], {"axis": 1}, "overflows"),
    ],
)
def test_invalid_nodes(op, inputs, options, reason):
    assert reason in judge_call(op, inputs, **options).invalid


def test_ranks_are_open_only_between_close_inexact_values(judge_of):
    judge = judge_of(
        """(float[5] x) => (int64[5] i, int64[1] most, int64[1] least) <int64[1] k = {5}> {
            e = Exp(x)  v, i = TopK(e, k)  most = ArgMax(e)  least = ArgMin(e) }""",
        x=[0.5, 2, 1, 2.0000002, -1],
    )
    assert [decided(judge, output) for output in range(3)] == [[OPEN, OPEN, 2, 0, 4], [OPEN], [4]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Gather(d, i)", [[3, 4], [OPEN, OPEN]]),
        ("t = Unsqueeze(i, one)  y = GatherND(d, t)", [[3, 4], [OPEN, OPEN]]),
        ("t = Unsqueeze(i, zero)  y = GatherElements(d, t)", [[3, OPEN]]),
        ("t = Unsqueeze(i, zero)  y = ScatterElements(d, t, t)", [[1, OPEN], [1, OPEN]]),
        ("y = ScatterElements(i, one, zero)", [1, 0]),
        ("y = Shape(i)", [2]),
        ("y = NonZero(i)", OPEN),
    ],
)
def test_an_undecided_index_spreads_no_further_than_it_must(judge_of, body, expected):
    judge = judge_of(
        f"""(float[2,2] x) => (int64[?] y)
        <int64[2,2] d = {{1,2,3,4}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
            i = ArgMax<axis=1, keepdims=0>(x)  {body} }}""",
        x=[[0, 1], [nan, 1]],
    )
    assert decided(judge) == expected


def draws(op, count, **settings):
    settings = GeneratorSettings([op], dtypes=[dtype.name for dtype in NATIVE], **settings)
    for seed in range(count):
        builder = Builder(settings, 28, Random(seed))
        draft = builder.draw(op)
        yield draft, builder.emit(op, draft)


def values(tensor):
    return tensor.value.ravel().tolist() if tensor else []


@pytest.mark.parametrize(
    ("op", "corner"),
    [
        ("Slice", lambda x, y: 0 in y.shape and min(values(x[4]), default=1) < 0),
        ("Slice", lambda x, y: ~INT64_MAX in values(x[2])),
        ("Reshape", lambda x, y: {0, -1} <= set(values(x[1]))),
        ("Split", lambda x, y: len(x) == 1 and prod(x[0].shape) % prod(y.shape)),
        ("Expand", lambda x, y: y.shape != tuple(values(x[1]))),
        ("Pad", lambda x, y: min(values(x[1])) < 0 < max(values(x[1]))),
        ("Gather", lambda x, y: x[1].rank == 0 and values(x[1])[0] < 0),
        ("OneHot", lambda x, y: max(values(x[0]), default=0) >= values(x[1])[0]),
        ("NonZero", lambda x, y: x[0].dtype.kind == "f" and 0 in values(x[0])),
    ],
)
def test_draws_reach_the_corners(op, corner):
    assert any(corner(draft.inputs, outputs[0]) for draft, outputs in draws(op, 300))


@pytest.mark.parametrize(
    "op",
    [
        *("Expand", "Tile", "Pad", "CenterCropPad", "Gather", "GatherElements", "GatherND"),
        *("OneHot", "NonZero", "Col2Im", "DepthToSpace", "SpaceToDepth"),
    ],
)
def test_results_stay_small_when_axes_are_long(op):
    sizes = [prod(outputs[0].shape) for _, outputs in draws(op, 60, max_length=70)]
    assert max(sizes) <= MAX_ELEMENTS
