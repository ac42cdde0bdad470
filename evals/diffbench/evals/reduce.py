"""Turns a user's failing model into a finding."""

from collections.abc import Iterator

from diffbench.evals.arbitration import broken_lengths
from diffbench.evals.backend import Backend, Observation
from diffbench.evals.findings.casebook import Casebook
from diffbench.evals.findings.incident import Incident
from diffbench.evals.uploads import TOO_LARGE, Example, UploadOptions, examples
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
                    if reason := example.objection() or example.judge.invalid:
                        raise BadInput(f"not valid ONNX with these inputs: {reason}")
                    for label, note in _notes(session, example):
                        session.report({"path": upload.name, "tool": label, "note": note})
            except BadInput as error:
                raise BadInput(f"{upload.name}: {error}") from None
            except MemoryError:
                raise BadInput(f"{upload.name}: {TOO_LARGE}") from None


def _notes(session: Session, example: Example) -> Iterator[tuple[str, str]]:
    judge = example.judge
    backends = [Backend(tool, isolated=True) for tool in session.tools]
    observed = [b.judged(b.run(example.model, judge.case.feeds), judge) for b in backends]
    is_guess = bool(example.made_up) and all(seen.outputs is None for seen in observed)
    for backend, seen in zip(backends, observed, strict=True):
        yield backend.tool.label, _reduce(session, backend, example, seen, is_guess)


def _reduce(
    session: Session, backend: Backend, example: Example, seen: Observation, is_guess: bool
) -> str:
    """`is_guess`: the inputs are made up, and no tool has shown that they suit the model."""
    judge = example.judge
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
    if is_guess and seen.stage == "run" and (lacking := confirmed.judge.unknown_operators):
        return (
            f"{seen.verdict}, but the judge lacks {', '.join(lacking)} and the made-up inputs may "
            "be at fault; pass --input, or another --tool that runs the model"
        )
    Casebook(session, backend.tool.label).file(confirmed, is_minimal=not stop())
    before, after = (len(case.graph.nodes) for case in (judge.case, confirmed.judge.case))
    return f"{seen.verdict}, reduced to {after} of {before} node{'s' * (before > 1)}"
