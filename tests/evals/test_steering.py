import pytest

from diffbench.evals.findings.symptom import masked
from diffbench.evals.fuzz.refusals import known_refusals
from diffbench.evals.fuzz.steering import Steering
from diffbench.v1.tool_pb2 import DescribeResponse


def traits(text):
    return frozenset(text.split("; "))


def avoids(steering, text):
    return bool(steering.matches(traits(text)))


def test_a_rule_keeps_only_what_survived_reduction():
    steering = Steering()
    steering.learn("Pad", traits("Pad; mode=wrap; T=int8"), traits("Pad; mode=wrap"), "cause")
    assert avoids(steering, "Pad; mode=wrap; T=float16")
    assert not avoids(steering, "Pad; mode=edge; T=int8")


def test_a_pass_narrows_a_rule():
    steering, failing = Steering(), traits("LRN; (size=2); (rank 4)")
    steering.learn("LRN", failing, failing, "cause")
    assert avoids(steering, "LRN; (size=3); (rank 4)")
    steering.passed("LRN", traits("LRN; (size=3); (rank 4)"))
    assert avoids(steering, "LRN; (size=2); (rank 3)")
    assert not avoids(steering, "LRN; (size=3); (rank 4)")


def test_a_second_failure_widens_a_rule_as_far_as_passes_allow():
    steering, first = Steering(), traits("Sign; T=uint8; (T unsigned); (T integer)")
    steering.passed("Sign", traits("Sign; T=int8; (T integer)"))
    steering.learn("Sign", first, first, "cause")
    assert not steering.widen("Sign", traits("Sign; T=uint16; (T unsigned)"), "other cause")
    assert steering.widen("Sign", traits("Sign; T=uint16; (T unsigned); (T integer)"), "cause")
    assert avoids(steering, "Sign; T=uint64; (T unsigned); (T integer)")
    assert not avoids(steering, "Sign; T=int32; (T integer)")


def test_one_cause_in_many_operators_covers_the_rest_until_they_pass():
    steering = Steering()
    for op in ("Add", "Sub", "Mul"):
        failing = traits(f"{op}; symbolic")
        assert not steering.generalize(op, failing, "cause")
        steering.learn(op, failing, failing, "cause")
    assert steering.generalize("Div", traits("Div; symbolic"), "cause")
    steering.passed("Relu", traits("Relu; symbolic"))
    assert avoids(steering, "Pow; symbolic")
    assert not avoids(steering, "Relu; symbolic") and not avoids(steering, "Pow")


def test_the_table_of_refusals_is_doubted_on_another_release_and_for_the_focus():
    tool = DescribeResponse(id="a81b8320-48a9-442a-ab02-2971120c8765", version="0.27.0.post1")
    tool.device.name = "cpu"
    assert {rule.op for rule in known_refusals(tool, "run", ["LSTM"]) if not rule.wait} == {"LSTM"}
    tool.version = "99"
    assert {rule.wait for rule in known_refusals(tool, "run", [])} == {0}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (
            "ValueError: dtype mismatch between input (float32) and attribute (11)",
            "ValueError: dtype mismatch between input (uint8) and attribute (7)",
            True,
        ),
        (
            'InternalError: unknown intrinsic ir.Op(name="tirx.acos")',
            'InternalError: unknown intrinsic ir.Op(name="tirx.sinh")',
            True,
        ),
        ("Input t12 has shape [1, 2, 3]", "Input x7 has shape []", True),
        (
            "Fail: Non-zero status code returned while running Pad node. Name:'' Status: no mode",
            "Fail: Non-zero status code returned while running Pad node. Name:'' Status: no rank",
            False,
        ),
    ],
)
def test_errors_are_masked_down_to_their_cause(one, other, same):
    assert (masked(one, {"t12"}) == masked(other, {"x7"})) == same
