"""Turns a user's failing model into a finding."""

from diffbench.evals.arbitration import broken_lengths
from diffbench.evals.backend import Backend
from diffbench.evals.findings.casebook import Casebook
from diffbench.evals.findings.incident import Incident
from diffbench.evals.uploads import Example, UploadOptions, examples
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval
from diffbench.sdk.session import Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2


class Reduce(Eval[UploadOptions]):
    """Reports each tool's verdict on each model, and adds a finding for each that is a fault."""

    name = "reduce"
    id = "153272c9-9d69-46f3-b6ea-bb17bc8a1b57"
    mode = eval_pb2.MODE_CHECK
    requires = (tool_pb2.CAPABILITY_ONNX,)
    options_type = UploadOptions

    def run(self, session: Session) -> None:
        for upload in self.options.models:
            try:
                for example in examples(session, upload, self.options):
                    if reason := example.objection or example.judge.invalid:
                        raise BadInput(f"not valid ONNX with these inputs: {reason}")
                    for tool in session.tools:
                        note = _reduce(session, Backend(tool, isolated=True), example)
                        session.report({"path": upload.name, "tool": tool.label, "note": note})
            except BadInput as error:
                raise BadInput(f"{upload.name}: {error}") from None


def _reduce(session: Session, backend: Backend, example: Example) -> str:
    judge = example.judge
    seen = backend.judged(backend.run(example.model, judge.case.feeds), judge)
    if not seen.verdict.accuses:
        return f"{seen.verdict}, so there is nothing to reduce"
    if excuse := broken_lengths(example, seen):
        return f"{Verdict.UNDECIDED}, so there is nothing to reduce. {excuse}"
    # The reducer's models lack the file's annotations, functions and node names.
    rebuilt = Incident(backend, judge, backend.observe(judge))
    if rebuilt.seen.verdict != seen.verdict:
        return f"{seen.verdict}, but not once the graph is rebuilt without its annotations"
    stop = session.stopping.is_set
    confirmed = rebuilt.located(stop).minimal(stop).confirmed() or rebuilt
    Casebook(session, backend.tool.label).file(confirmed, is_minimal=not stop())
    before, after = (len(case.graph.nodes) for case in (judge.case, confirmed.judge.case))
    return f"{seen.verdict}, reduced to {after} of {before} node{'s' * (before > 1)}"
