"""Reads messages and responses of either dialect: each shows by its fields which it is in."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET

from diffbench.intermediary.bridge import json_text
from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.sdk.identity import benchmark_case, digest
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import BenchmarkCase

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
T = TypeVar("T")
# Some tools give a fraction. The bound is thirty years, and keeps it within 64 bits.
Nanoseconds = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
NO_END = 'it ended without the original dialect\'s "end"'
_REPETITION = ("min_runs", "min_seconds")


class Start(msgspec.Struct):
    id: Id


class Define(msgspec.Struct):
    id: Id
    module: str


class Evaluate(msgspec.Struct):
    id: Id
    module: str
    function: str
    # GradBench's trimmed logs leave it out.
    input: Any = None
    description: str | None = None
    is_original: bool = False

    def case(self) -> BenchmarkCase:
        """GradBench has no identifiers. It keys by description, since some inputs are unseeded."""
        input_id = {"description": self.description}
        if not self.description:
            given = self.input
            if isinstance(given, dict):
                given = {key: value for key, value in given.items() if key not in _REPETITION}
            try:
                text = json_text.dump(given)
            except TypeError:
                # An integer beyond 64 bits, which stands for a double.
                text = json_text.dump(json_text.with_arrays(given))
            input_id = {"sha256": digest({"json": text.decode()})}
        return benchmark_case(
            f"{self.module} {self.function} {self.description or str(input_id['sha256'])[:8]}",
            model_id={"gradbench": self.module, "function": self.function},
            input_id=input_id,
            expected_output_id={"gradbench": self.module},
        )


class Analysis(msgspec.Struct):
    id: Id
    of: Id
    valid: bool
    error: str | None = None
    is_original: bool = False

    @property
    def verdict(self) -> Verdict:
        return Verdict.OK if self.valid else Verdict.WRONG_RESULT


class End(msgspec.Struct):
    validations: list[Analysis]


class Unknown(msgspec.Struct):
    id: Id
    kind: str


Message = Start | Define | Evaluate | Analysis | End | Unknown


class _Timing(msgspec.Struct):
    name: str
    nanoseconds: Nanoseconds


class Response(msgspec.Struct):
    id: Id
    tool: str | None = None
    success: bool | None = None
    output: Any = UNSET
    error: str | None = None
    timings: list[_Timing] | None = None
    nanoseconds: dict[str, Nanoseconds] | None = None

    @property
    def samples(self) -> dict[str, list[int]]:
        samples = {name: [round(value)] for name, value in (self.nanoseconds or {}).items()}
        for timing in self.timings or ():
            samples.setdefault(timing.name, []).append(round(timing.nanoseconds))
        return samples

    @property
    def refusal(self) -> str:
        """Empty if a define or an evaluate succeeded."""
        if self.success is False or (self.success is None and self.error):
            return self.error or "it gave no reason"
        if self.error:
            raise Garbled(f"it reported success together with an error: {self.error}")
        return ""


def read_message(fields: Any) -> Message:
    match fields:
        case {"kind": "start"}:
            return typed(fields, Start)
        case {"kind": "define"}:
            return typed(fields, Define)
        case {"kind": "evaluate", "name": name} if "function" not in fields:
            return typed(fields | {"function": name, "is_original": True}, Evaluate)
        case {"kind": "evaluate"}:
            return typed(fields, Evaluate)
        case {"kind": "analysis"}:
            return _analysis(fields)
        case {"kind": "end"}:
            validations = typed(fields.get("validations", []), list[dict[str, Any]])
            return End(list(map(_analysis, validations)))
        case _:
            return typed(fields, Unknown)


def read_response(fields: Any, expected_id: Id) -> Response:
    response = typed(fields, Response)
    if response.id != expected_id:
        raise Garbled(f"it answered message {expected_id!r} with the ID {response.id!r}")
    return response


def _analysis(fields: dict[str, Any]) -> Analysis:
    if "correct" in fields:
        fields = fields | {"of": fields.get("id"), "valid": fields["correct"], "is_original": True}
    return typed(fields, Analysis)


def typed(fields: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise Garbled(f"a message is not of the protocol: {error}") from None
