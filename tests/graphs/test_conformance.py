"""ONNX's own node cases, for every operator in the table."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.serde import from_model

# Cases whose stored outputs contradict the specification, each with the reason.
WRONG_CASES = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad": "its outputs have only four digits",
}


@pytest.fixture(scope="module")
def cases_by_operator():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    # A case that expands a function into several nodes is checked once, under its last operator.
    grouped = defaultdict(list)
    for case in cases:
        operators = [node.op_type for node in case.model.graph.node]
        if set(operators) <= set(OPERATORS) and case.name not in WRONG_CASES:
            grouped[operators[-1]].append(case)
    return grouped


def arrays(values):
    return [
        onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for value in values
    ]


@pytest.mark.parametrize("operator", OPERATORS)
def test_judge_agrees_with_onnx(operator, cases_by_operator):
    verdicts = []
    for case in cases_by_operator[operator]:
        graph = from_model(case.model)
        for inputs, outputs in case.data_sets:
            feeds = {
                port.name: np.asarray(value) if isinstance(value, np.generic) else value
                for port, value in zip(graph.inputs, arrays(inputs), strict=True)
            }
            judge = Judge(Case(graph, feeds))
            judgement = judge.compare(arrays(outputs))
            assert judge.invalid is None, case.name
            assert judgement.verdict in ("ok", "undecided"), f"{case.name}: {judgement.detail}"
            verdicts.append(judgement.verdict)
    # Some cases use strings, sequences or behaviour that the text leaves open.
    assert verdicts.count("ok") >= max(1, len(verdicts) / 4), verdicts
