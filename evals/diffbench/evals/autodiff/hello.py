"""The smallest eval: a function and its derivative, each fed the other's last output."""

from collections.abc import Callable, Sequence

import numpy as np

from diffbench.evals.autodiff.driver import define
from diffbench.evals.autodiff.options import QuickOptions
from diffbench.evals.autodiff.validation import Field, judge
from diffbench.sdk.eval import Eval
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.session import RemoteTool, Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import BenchmarkCase

_FUNCTIONS: dict[str, tuple[str, Callable[[float], float]]] = {
    "square": ("21698904-323f-4879-9e0c-fd5e48e17237", lambda x: x * x),
    "double": ("3ce02213-91f4-47e9-af1a-2d11f94ca002", lambda x: 2 * x),
}
_STEPS = list(enumerate([*_FUNCTIONS] * 4))
_CHAIN_ID = "7954d16d-a7f6-4c05-8664-b34d24d67618"
_EXPECTED_ID = "4016bbcf-13fe-414d-935e-ec4c1edaf197"
# GradBench's tolerance, which lets a tool compute in float32.
_RELATIVE = 1e-5


class Hello(Eval[QuickOptions]):
    name = "hello"
    id = "cb85feb5-7299-45dd-b297-08a817e50086"
    options_type = QuickOptions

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
        for tool, handle in define(session, self.name):
            self._chain(session, tool, handle)

    def _chain(self, session: Session, tool: RemoteTool, handle: str) -> None:
        x = 1.0
        for (_, function), case in zip(_STEPS, self.cases(), strict=True):
            if session.stopping.is_set():
                return
            answer = tool.evaluate(handle, function, x)
            # After a failure or a wrong answer, the chain goes on from the right one.
            x = _FUNCTIONS[function][1](x)
            if not answer.failure:
                verdict, message = judge(answer.output, Field(np.array(x), _RELATIVE * x))
                session.analyse(answer.round_id, case, verdict, message)
                if verdict is Verdict.OK:
                    x = float(answer.output)
