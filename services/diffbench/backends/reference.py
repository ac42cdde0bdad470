"""ONNX's own evaluator, `onnx.reference`. It is a tool like any other, and no oracle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from diffbench.backends import origins
from diffbench.backends.compiler import PLAIN_REFUSALS, Compiler, Runner, Settings

if TYPE_CHECKING:
    from diffbench.backends.job import Job

_REFUSALS = (
    *PLAIN_REFUSALS,
    r"^(?:NotImplementedError|RuntimeImplementationError)\b",
    r"No (?:registered )?implementation for operator|Unknown activation function",
    # Some operators need a package that onnx does not depend on.
    r"^(?:ImportError|ModuleNotFoundError)\b",
)

_REPRODUCER = """\
from onnx.reference import ReferenceEvaluator


def run(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)
"""


class OnnxReference(Compiler):
    name = "onnx-reference"
    id = "84f2443e-399a-4e85-b067-21cb5546b924"
    packages = ("onnx",)
    refusals = _REFUSALS

    def reproducer(self, settings: Settings) -> str:
        return _REPRODUCER

    def load(self) -> str:
        import onnx.reference

        return onnx.__version__

    def warm_up(self) -> None:
        from diffbench.backends.job import Job

        self.build(Job.sample({}))

    def build(self, job: Job) -> Runner:
        from onnx.reference import ReferenceEvaluator

        job.inline_external_data()
        with job.stage("import"):
            evaluator = ReferenceEvaluator(job.model)

        def run(feeds: dict[str, Any]) -> list[Any]:
            with job.stage("run"):
                return list(evaluator.run(None, feeds))

        return run

    def node(self, error: BaseException, job: Job) -> str:
        from diffbench.backends.job import node_label

        # The outermost operator is the graph's own; the others belong to its body or function.
        for frame in reversed(list(origins.frames(error))):
            if node := getattr(frame.f_locals.get("self"), "onnx_node", None):
                return node_label(node)
        return ""
