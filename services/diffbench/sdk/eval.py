"""What the author of an eval writes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from diffbench.sdk.errors import BadInput
from diffbench.sdk.session import Session
from diffbench.v1 import eval_pb2, tool_pb2
from diffbench.v1.result_pb2 import BenchmarkCase


class Options(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Subclass it to declare an eval's options, with their types, bounds and defaults."""


OptionsT = TypeVar("OptionsT", bound=Options)


class Eval(ABC, Generic[OptionsT]):
    """One instance serves one job. Raise BadInput wherever the user's input proves bad."""

    name: ClassVar[str]
    # A random UUID that never changes.
    id: ClassVar[str]
    mode: ClassVar[eval_pb2.Mode.ValueType] = eval_pb2.MODE_TIMED
    requires: ClassVar[Sequence[tool_pb2.Capability.ValueType]] = ()
    # The limit on a round, if the client sets none. 0 for the one that goes with `mode`.
    timeout_seconds: ClassVar[float] = 0
    options_type: type[OptionsT]

    def __init__(self, options: Mapping[str, Any]) -> None:
        try:
            self.options = msgspec.convert(options, self.options_type)
        except msgspec.ValidationError as error:
            raise BadInput(f"bad option for {self.name}: {error}") from None

    def cases(self) -> Sequence[BenchmarkCase]:
        """The cases that a run will cover, if they are known beforehand."""
        return ()

    @abstractmethod
    def run(self, session: Session) -> None: ...
