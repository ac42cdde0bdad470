"""A benchmark case as it travels to the `latency` eval: identifiers, and the digests of blobs."""

import re
from collections.abc import Iterable
from typing import Annotated

import msgspec

from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Options
from diffbench.sdk.identity import benchmark_case, digest
from diffbench.sdk.values import decode_struct, encode_struct
from diffbench.v1.result_pb2 import BenchmarkCase

# The `expected_output_id` of whatever the judge decides.
JUDGE_ID = "eb80c527-26e8-4e04-bbf5-ccdf9441d828"
_RESERVED = re.compile(r"(model|input|expected_output|target_device|tool)_id")

# The protocol's integers have 64 bits.
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Case(Options, kw_only=True):
    name: str
    model_id: str
    input_id: str
    expected_output_id: str = JUDGE_ID
    # Further identifiers, beside those.
    identifiers: dict[str, str | Natural] = msgspec.field(default_factory=dict)
    # Each is a `target_device_id`. Empty for any.
    devices: tuple[str, ...] = ()
    # The model names its external data by digest, so its own digest covers those too.
    model: str
    data: tuple[str, ...] = ()
    # Each is the digest of a serialized Value that holds tensors by name, or empty.
    inputs: str = ""
    outputs: str = ""
    # For the inputs that are made up: their seed, and the lengths of symbolic dimensions.
    seed: Natural = 0
    dims: dict[str, Natural] = msgspec.field(default_factory=dict)

    def benchmark(self) -> BenchmarkCase:
        if taken := next(filter(_RESERVED.fullmatch, self.identifiers), None):
            raise BadInput(f"case {self.name!r}: the identifier {taken} is diffbench's own")
        case = benchmark_case(
            self.name,
            model_id=self.model_id,
            input_id=self.input_id,
            expected_output_id=self.expected_output_id,
        )
        case.identifiers.MergeFrom(encode_struct(self.identifiers))
        recipe = {"files": self.inputs, "seed": self.seed, "dims": self.dims}
        case.contents.update(model_id=self.model, input_id=digest(recipe))
        if self.outputs:
            case.contents["expected_output_id"] = self.outputs
        return case


def refuse_duplicates(cases: Iterable[Case]) -> None:
    """Cases may share a part, such as the model. Its ID must then stand for the same bytes."""
    names: set[str] = set()
    keys: dict[str, str] = {}
    parts: dict[str, tuple[str, str, str]] = {}
    for case in cases:
        if case.name in names:
            raise BadInput(f"two cases have the name {case.name!r}")
        names.add(case.name)
        benchmark = case.benchmark()
        identifiers = decode_struct(benchmark.identifiers)
        for role, content in sorted(benchmark.contents.items()):
            owner, *meaning = parts.setdefault(identifiers[role], (case.name, role, content))
            if meaning != [role, content]:
                raise BadInput(
                    f"the ID {identifiers[role]} stands for two things: the {meaning[0]} of "
                    f"{owner!r} and the {role} of {case.name!r}; give one a new UUID"
                )
        if (first := keys.setdefault(digest(identifiers), case.name)) != case.name:
            raise BadInput(f"cases {first!r} and {case.name!r} have the same IDs")
