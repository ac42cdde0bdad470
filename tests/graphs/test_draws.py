"""Every operator's draws are valid at every opset and dtype, by ONNX's checker and by the judge."""

from collections import defaultdict
from random import Random

import onnx
import pytest

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import NEWEST_OPSET, OLDEST_OPSET
from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.judge import Judge
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.schema import schema_of
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GeneratorSettings

OPSETS = range(OLDEST_OPSET, NEWEST_OPSET + 1)
# The judge computes with neither strings nor sparse tensors.
UNDRAWN = {"Constant": {"sparse_value", "value_string", "value_strings"}}


class EdgeBuilder(Builder):
    """Often answers with the least that a draw allows: scalars and empty axes."""

    def length(self, least=0):
        return least if self.chance(0.15) else super().length(least)

    def rank(self, least=0, most=64):
        return least if self.chance(0.3) else super().rank(least, most)


def drawn_cases(operator, builder_class, count):
    settings = GeneratorSettings([operator], opsets=OPSETS, dtypes=[d.name for d in NATIVE])
    for index in range(count):
        opset, _ = settings.menus[index % len(settings.menus)]
        builder = builder_class(settings, opset, Random(index))
        for _ in range(1 + index % 3):
            builder.add(operator)
        yield builder.finish()


@pytest.mark.parametrize("builder_class", [Builder, EdgeBuilder])
@pytest.mark.parametrize("operator", OPERATORS)
def test_draws_are_valid(operator, builder_class):
    decided = []
    for case in drawn_cases(operator, builder_class, 57):
        onnx.checker.check_model(to_model(case.graph), full_check=True)
        judge = Judge(case)
        decided.append(judge.decided)
        assert judge.invalid is None
        assert judge.unknown_operators == []
        for index, port in enumerate(case.graph.outputs):
            value = judge.expectation(index).value
            assert (value.dtype, value.shape) == (port.dtype, port.shape)
    assert sum(decided) / len(decided) > 0.3


@pytest.mark.parametrize("operator", OPERATORS)
def test_draws_reach_every_attribute_and_optional_input(operator):
    attributes, inputs, outputs = set(), set(), set()
    allowed = defaultdict(set)
    for case in drawn_cases(operator, Builder, 190):
        schema = schema_of(operator, case.graph.opset)
        allowed["attributes"].update(schema.attributes)
        allowed["inputs"].update(range(len(schema.inputs)))
        allowed["outputs"].update(range(len(schema.outputs)))
        for node in case.graph.nodes:
            attributes.update(node.attrs)
            inputs.update(slot for slot, name in enumerate(node.inputs) if name)
            outputs.update(slot for slot, name in enumerate(node.outputs) if name)
    assert attributes == allowed["attributes"] - UNDRAWN.get(operator, set())
    assert inputs >= allowed["inputs"]
    assert outputs >= allowed["outputs"]
