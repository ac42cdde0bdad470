from contextlib import suppress
from random import Random

import numpy as np
import onnx
import pytest

from diffbench.graphs.guidance.builder import GuidedBuilder
from diffbench.graphs.guidance.coverage import Coverage
from diffbench.graphs.guidance.flaws import Rejected
from diffbench.graphs.judge import Judge
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.patterns import PATTERNS
from diffbench.graphs.patterns.planter import Planter
from diffbench.graphs.schema import schema_of
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import operator_set
from diffbench.graphs.strategies import Guided

SETTINGS = Guided.default_settings(operator_set("all"))
# These patterns also need any one of several operators, such as this.
CHOICES = {
    "affine_batch_norm": ["Add"],
    "quantized_binary": ["Add"],
    "quantized_kernel": ["Relu"],
    "quantized_move": ["Reshape"],
    "shared_initializers": ["BatchNormalization"],
}


def planted(name, count, operators=SETTINGS.operators, opsets=(13, 18, 21), followed=False):
    """Models that are the pattern and nothing else."""
    pattern, coverage, cases = PATTERNS[name], Coverage(), []
    opsets = [n for n in opsets if all(schema_of(op, n) for op in pattern.operators)]
    for seed in range(count):
        opset = opsets[seed % len(opsets)]
        b = GuidedBuilder(SETTINGS, opset, Random(seed), coverage, lambda traits: False, Noise())
        with suppress(Rejected), np.errstate(all="ignore"):
            planter = Planter(b, [op for op in operators if schema_of(op, opset)], None)
            planter.plant(pattern)
            if followed and b.reusable:
                planter.follow(b.reusable[-1])
            cases.append(b.finish())
    return cases


def operands(cases, op, slot):
    return [
        case.leaves[node.inputs[slot]]
        for case in cases
        for node in case.graph.nodes
        if node.op == op and len(node.inputs) > slot and node.inputs[slot] in case.leaves
    ]


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_can_be_planted_and_is_valid(name):
    cases = planted(name, 15)
    assert len(cases) >= 5
    for case in cases:
        onnx.checker.check_model(to_model(case.graph), full_check=True)
        assert Judge(case).invalid is None


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_needs_no_operator_that_it_does_not_list(name):
    listed = dict.fromkeys([*PATTERNS[name].operators, *CHOICES.get(name, ())])
    cases = planted(name, 15, listed)
    assert cases
    assert {node.op for case in cases for node in case.graph.nodes} <= listed.keys()


def test_layer_norm_comes_as_written_and_as_near_misses():
    cases = planted("layer_norm", 400)
    exponents = [x.item(0) for x in operands(cases, "Pow", 1)]
    assert 0.8 < exponents.count(2) / len(exponents) < 1
    assert any(x.ndim for x in operands(cases, "Pow", 1))
    assert 0.85 < np.mean([len(case.graph.outputs) == 1 for case in cases]) < 1


def test_a_constant_may_add_axes_to_the_result():
    cases = planted("reciprocal_times", 100)
    assert any(
        len(graph.outputs[-1].shape) > max(x.ndim for x in feeds.values()) for graph, feeds in cases
    )


def test_patterns_come_in_other_dtypes():
    assert {x.dtype.name for x in operands(planted("relu_clip", 100), "Clip", 1)} >= {
        *("float32", "float64", "float16", "int32")
    }


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("layer_norm", "LayerNormalization"),
        ("rms_norm", "SimplifiedLayerNormalization"),
        ("skip_layer_norm", "SkipLayerNormalization"),
        ("gelu_erf", "Gelu"),
        ("gelu_tanh", "FastGelu"),
        ("quick_gelu", "QuickGelu"),
        ("conv_activation", "FusedConv"),
        ("gemm_activation", "FusedGemm"),
        ("matmul_add", "Gemm"),
        ("transpose_matmul", "FusedMatMul"),
        ("slices_to_split", "Split"),
        ("quantized_conv", "QLinearConv"),
    ],
)
def test_onnx_runtime_fuses_the_pattern(name, fused, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    seen = set()
    for case in planted(name, 30, followed=True):
        # It refuses some dtypes, and has bugs.
        with suppress(Exception):
            onnxruntime.InferenceSession(to_model(case.graph).SerializeToString(), options)
            seen.update(n.op_type for n in onnx.load(options.optimized_model_filepath).graph.node)
    assert fused in seen
