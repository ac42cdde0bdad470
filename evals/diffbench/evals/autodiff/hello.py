"""The smallest eval: a function and its derivative, each fed the other's last output."""

import math
from collections.abc import Callable, Sequence

from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.session import RemoteTool, Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import BenchmarkCase
from diffbench.v1.tool_pb2 import Module

_FUNCTIONS: dict[str, tuple[str, Callable[[float], float]]] = {
    "square": ("21698904-323f-4879-9e0c-fd5e48e17237", lambda x: x * x),
    "double": ("3ce02213-91f4-47e9-af1a-2d11f94ca002", lambda x: 2 * x),
}
_STEPS = list(enumerate([*_FUNCTIONS] * 4))
_CHAIN_ID = "7954d16d-a7f6-4c05-8664-b34d24d67618"
_EXPECTED_ID = "4016bbcf-13fe-414d-935e-ec4c1edaf197"


class Hello(Eval[Options]):
    name = "hello"
    id = "cb85feb5-7299-45dd-b297-08a817e50086"
    options_type = Options

    def cases(self) -> Sequence[BenchmarkCase]:
        return [
            benchmark_case(
                f"hello {function} {step}",
                model_id=_FUNCTIONS[function][0],
                input_id={"chain": _CHAIN_ID, "step": step},
                expected_output_id=_EXPECTED_ID,
            )
            for step, function in _STEPS
        ]

    def run(self, session: Session) -> None:
        for tool in session.tools:
            defined = tool.define(Module(name="hello"))
            if not defined.failure:
                self._chain(session, tool, defined.handle)

    def _chain(self, session: Session, tool: RemoteTool, handle: str) -> None:
        x = 1.0
        for (_, function), case in zip(_STEPS, self.cases(), strict=True):
            answer = tool.evaluate(handle, function, x, description=f"{x:g}")
            if answer.failure:
                return
            y, expected = answer.output, _FUNCTIONS[function][1](x)
            # GradBench's tolerance, which lets a tool compute in float32.
            if not (isinstance(y, int | float) and math.isclose(y, expected, rel_tol=1e-5)):
                message = f"{function}({x:g}) is {y!r}, expected {expected:g}"
                session.analyse(answer.round_id, case, Verdict.WRONG_RESULT, message)
                return
            session.analyse(answer.round_id, case, Verdict.OK)
            x = float(y)
