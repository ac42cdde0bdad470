"""Normalization, resampling, attention, recurrence and their kin: right, wrong and open answers."""

from collections import defaultdict

import numpy as np
import pytest
from benchmarks.validity import run

from diffbench.graphs.judge import Judge
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.dice import generate

FLOAT_OPERATORS = """
    AffineGrid Attention BatchNormalization BlackmanWindow ConvTranspose DFT Det Einsum GRU
    GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization HammingWindow
    HannWindow Hardmax InstanceNormalization LRN LSTM LayerNormalization LogSoftmax LpNormalization
    MaxUnpool MeanVarianceNormalization NegativeLogLikelihoodLoss RMSNormalization RNN Resize
    RoiAlign RotaryEmbedding SoftmaxCrossEntropyLoss
""".split()  # noqa: SIM905
INTEGER_OPERATORS = ["ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"]


def drawn(operator, count, **settings):
    settings = GeneratorSettings([operator], max_nodes=1, **settings)
    return [generate(settings, 0, index) for index in range(count)]


def runtime_is_wrong(case):
    """Faults of ONNX Runtime 1.32, each read against the specification."""
    node = case.graph.nodes[0]
    attrs, shape = node.attrs, case.leaves[node.inputs[0]].shape
    if node.op == "Attention":  # a single query ignores the causal mask
        return attrs.get("is_causal") and shape[-2] == 1
    if node.op == "ConvInteger":  # without VNNI, sums of these products saturate at 16 bits
        return [case.leaves[name].dtype for name in node.inputs[:2]] == [np.int8, np.uint8]
    # The roi of an axis that keeps its length is ignored, and so is a negative axis under a policy.
    cropped = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return cropped or ("keep_aspect_ratio_policy" in attrs and min(attrs.get("axes", [0])) < 0)


def runtime_results(operator):
    results = []
    for case in drawn(operator, 40):
        try:
            outputs = run(case)
        except Exception:  # It lacks many ranks and modes, and its errors share no narrower base.
            continue
        if not runtime_is_wrong(case):
            results.append((Judge(case), outputs))
    assert len(results) >= 10
    return results


@pytest.mark.parametrize("operator", FLOAT_OPERATORS + INTEGER_OPERATORS)
def test_a_runtime_passes_and_a_small_error_does_not(operator):
    caught = []
    for judge, (first, *others) in runtime_results(operator):
        judgement = judge.compare([first, *others])
        assert judgement.verdict in ("ok", "undecided"), judgement.detail
        wrong = first ^ 1 if operator in INTEGER_OPERATORS else first * np.float32(1.001)
        if (wrong != first).any():
            caught.append(judge.compare([wrong, *others]).verdict == "wrong-result")
    assert np.mean(caught) > 0.8


@pytest.mark.parametrize("operator", ["Conv", "MaxPool", "AveragePool", "LpPool", "ConvTranspose"])
def test_draws_combine_the_window_attributes(operator):
    ranks = defaultdict(set)
    for case in drawn(operator, 1500, opsets=[22]):
        node = case.graph.nodes[0]
        kinds = {*node.attrs, node.attrs.get("auto_pad")}
        if "dilations" in kinds and kinds & {"SAME_UPPER", "SAME_LOWER"}:
            kinds.add("dilated SAME")
        if len(node.outputs) == 2 and node.attrs.get("storage_order"):
            kinds.add("indices by column")
        for kind in kinds:
            ranks[kind].add(case.leaves[node.inputs[0]].ndim - 2)
    assert {"dilated SAME", "VALID", "SAME_LOWER"} <= set(ranks)
    assert ("indices by column" in ranks) == (operator == "MaxPool")
    assert ("ceil_mode" in ranks) == operator.endswith("Pool")
    assert all(spatial == {1, 2, 3} for spatial in ranks.values())


def resize(judge_of, attrs, scale, x):
    text = f"""(float[{len(x)}] x) => (float[N] y) <float[1] s = {{{scale}}}>
        {{ y = Resize<{attrs}>(x, "", s) }}"""
    return judge_of(text, x=x)


FLOOR = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'


def test_a_nearest_tie_is_decided_only_if_no_rounding_leads_to_it(judge_of):
    doubled = resize(judge_of, FLOOR, 2.0, [1, 2]).expectation(0)
    assert doubled.value.tolist() == [1, 1, 2, 2]
    assert doubled.decided.all()
    tripled = resize(judge_of, FLOOR, 3.0, [1, 2]).expectation(0)
    assert tripled.decided.tolist() == [True, True, True, False, True, True]


def test_a_length_that_hangs_on_rounding_is_open(judge_of):
    # 10 * float32(0.7) is 7 in float32, and just below in float64.
    assert resize(judge_of, FLOOR, 0.7, range(10)).expectation(0) is None
    assert resize(judge_of, FLOOR, 0.75, range(10)).expectation(0).value.shape == (7,)


def test_a_fractional_scale_is_used_as_given(judge_of):
    attrs = 'mode="linear", coordinate_transformation_mode="asymmetric"'
    judge = resize(judge_of, attrs, 1.5, [0, 3, 6])
    assert judge.compare([np.float32([0, 2, 4, 6])]).verdict == "ok"
    assert judge.compare([np.float32([0, 2.25, 4.5, 6])]).verdict == "wrong-result"


def test_a_crop_applies_to_an_axis_that_keeps_its_length(judge_of):
    judge = judge_of(
        """(float[3] x) => (float[3] y) <float[2] roi = {0.5, 1.5}, int64[1] n = {3}> {
        y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
                   extrapolation_value=9.0>(x, roi, "", n) }""",
        x=[1, 2, 3],
    )
    assert judge.expectation(0).value.tolist() == [2, 3, 9]
    assert judge.decided == 1


LAYER_NORM = "(float[64] x, float[64] s) => (float[64] y) { y = LayerNormalization(x, s) }"


def test_a_variance_from_the_mean_square_is_allowed(judge_of):
    x = np.random.default_rng(0).normal(30, 1, 64).astype(np.float32)
    variance = (x * x).mean() - x.mean() ** 2
    judge = judge_of(LAYER_NORM, x=x, s=np.ones(64))
    assert judge.decided == 1
    assert judge.compare([(x - x.mean()) / np.sqrt(variance + np.float32(1e-5))]).verdict == "ok"


def test_a_variance_lost_to_cancellation_is_open(judge_of):
    assert judge_of(LAYER_NORM, x=np.full(64, 1000.1), s=np.ones(64)).decided == 0


def test_float16_statistics_may_not_overflow_under_a_float32_stash(judge_of):
    text = "(float16[2] x, float16[2] s) => (float16[2] y) { y = LayerNormalization(x, s) }"
    judge = judge_of(text, x=[-1000, 1000], s=[1, 1])
    assert judge.compare([np.float16([-1, 1])]).verdict == "ok"
    assert judge.compare([np.float16([0, 0])]).verdict == "wrong-result"


@pytest.mark.parametrize(("weight", "decided"), [(64, 1), (127, 0)])
def test_a_pair_of_products_that_may_saturate_is_open(judge_of, weight, decided):
    text = "(uint8[1,2] a, int8[2,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }"
    assert judge_of(text, a=[[255, 255]], b=[[weight], [weight]]).decided == decided


def test_a_single_causal_query_sees_the_cache_and_one_new_key(judge_of):
    judge = judge_of(
        """(float[1,1,1,1] q, float[1,1,2,1] k, float[1,1,1,1] p)
        => (float[1,1,1,1] y, float[1,1,3,1] keys, float[1,1,3,1] values) {
        y, keys, values = Attention<is_causal=1>(q, k, k, "", p, p) }""",
        opset=23,
        q=[[[[0]]]],
        k=[[[[3], [50]]]],
        p=[[[[1]]]],
    )
    assert judge.expectation(0).value.item() == 2


def test_steps_beyond_a_sequence_length_are_open(judge_of):
    judge = judge_of(
        """(float[2,1,1] x, float[1,1,1] w, int32[1] n) => (float[2,1,1,1] y, float[1,1,1] h) {
        y, h = RNN<hidden_size=1, direction="reverse">(x, w, w, "", n) }""",
        x=[[[0.5]], [[9]]],
        w=[[[1]]],
        n=[1],
    )
    assert judge.expectation(0).decided.ravel().tolist() == [True, False]
    assert judge.expectation(1).value.item() == pytest.approx(np.tanh(0.5))
