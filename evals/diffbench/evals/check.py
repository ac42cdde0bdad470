"""Which tool gets a user's model wrong, and at which node."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from diffbench.evals.arbitration import Ruling, arbitrate
from diffbench.evals.backend import Backend, Observation
from diffbench.evals.uploads import TOO_LARGE, Example, Upload, UploadOptions, examples
from diffbench.graphs.blame import blame
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import DERIVATIVES, Judge, is_tensor
from diffbench.sdk.cases import JUDGE_ID
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval
from diffbench.sdk.identity import benchmark_case, fault_id
from diffbench.sdk.session import Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2
from diffbench.v1.result_pb2 import BenchmarkCase


class Check(Eval[UploadOptions]):
    """Reports once for each model. docs/check.md lists the fields."""

    name = "check"
    id = "8fca1c03-734d-46b4-a7fc-1799d9a0c307"
    mode = eval_pb2.MODE_CHECK
    requires = (tool_pb2.CAPABILITY_ONNX,)
    options_type = UploadOptions

    def run(self, session: Session) -> None:
        backends = [Backend(tool, isolated=True) for tool in session.tools]
        for upload in self.options.models:
            if session.stopping.is_set():
                return
            try:
                reports = [
                    self._check(session, backends, upload, example)
                    for example in examples(session, upload, self.options)
                ]
            except BadInput as error:
                session.report({"path": upload.name, "problem": str(error)})
            except MemoryError:
                session.report({"path": upload.name, "problem": TOO_LARGE})
            else:
                session.report({"path": upload.name, **_worst(reports)})

    def _check(
        self, session: Session, backends: Sequence[Backend], upload: Upload, example: Example
    ) -> dict[str, Any]:
        judge, feeds = example.judge, example.judge.case.feeds
        if judge.invalid:
            shapes = ", ".join(f"{name} {list(feeds[name].shape)}" for name in example.made_up)
            inputs = f"the made-up {shapes} (pass --input or --dim)" if shapes else "its inputs"
            raise BadInput(f"not valid ONNX with {inputs}: {judge.invalid}")
        judge = DERIVATIVES.get(upload.stage, Judge).like(judge)
        if judge is example.judge:
            ruling = _ruling(backends, upload, example)
        else:
            ruling = Ruling({b.tool.label: b.observe(judge) for b in backends}, [], [])
        observed, differences, closeness = ruling
        tools = {}
        for backend in backends:
            seen = observed[backend.tool.label]
            case = self._case(upload, example)
            if _is_as_found(backend, upload) or seen.verdict.accuses:
                case.replays = upload.replays
            session.analyse(seen.round_id, case, seen.verdict, seen.message)
            tools[backend.tool.label] = _describe(backend, seen, upload, judge)
        return {
            "decided": judge.decided,
            "disagree": bool(differences),
            "differences": differences,
            "closeness": closeness,
            "unknown_operators": judge.unknown_operators,
            "made_up_inputs": {name: list(feeds[name].shape) for name in example.made_up},
            "tools": tools,
        }

    def _case(self, upload: Upload, example: Example) -> BenchmarkCase:
        inputs: dict[str, object] = {"sha256": example.data_set.inputs}
        if example.made_up:
            inputs |= {"seed": self.options.seed, "dims": self.options.dims}
        if upload.stage in DERIVATIVES:
            inputs["function"] = upload.stage
        supplied = example.data_set.outputs
        return benchmark_case(
            upload.name,
            model_id={"sha256": upload.digest},
            input_id=inputs,
            expected_output_id={"judge": JUDGE_ID, "sha256": supplied} if supplied else JUDGE_ID,
        )


def _ruling(backends: Sequence[Backend], upload: Upload, example: Example) -> Ruling:
    judge, feeds = example.judge, example.judge.case.feeds
    with ThreadPoolExecutor(len(backends)) as pool:
        answers = [pool.submit(b.run, example.model, feeds, upload.name) for b in backends]
        # The judge works while the tools do.
        _ = judge.decided
        raw = {
            b.tool.label: b.judged(a.result(), judge)
            for b, a in zip(backends, answers, strict=True)
        }
    ruling = arbitrate(example, raw)
    # A finding that fails where it did before is not cleared by doubts about its inputs.
    again = {
        label: seen
        for label, seen in raw.items()
        if upload.replays and seen.outputs is None and seen.stage == upload.stage
    }
    return ruling._replace(observed={**ruling.observed, **again})


def _is_as_found(backend: Backend, upload: Upload) -> bool:
    """A pass on other settings, such as opt=off, is a way round the bug and no fix."""
    return upload.settings is None or backend.settings == backend.off_default(upload.settings)


def _describe(backend: Backend, seen: Observation, upload: Upload, judge: Judge) -> dict[str, Any]:
    tool = backend.tool.description
    report: dict[str, Any]
    report = {"verdict": seen.verdict.value, "version": tool.version, "message": seen.message}
    if upload.replays:
        report["as_found"] = _is_as_found(backend, upload)
    if seen.outputs is None:
        report |= {"stage": seen.stage, "node": seen.suspect, "detail": seen.detail}
    elif seen.verdict.accuses and judge.forward is judge:
        report["node"] = _faulty_node(backend, judge)
    if seen.verdict.accuses:
        report["id"] = fault_id(tool.id, upload.digest, seen.verdict)
    return report


def _faulty_node(backend: Backend, judge: Judge) -> str:
    def run(variant: Case) -> list[Any] | None:
        outputs = backend.run_case(variant).outputs
        ports = zip(variant.graph.outputs, outputs or (), strict=False)
        return outputs if all(is_tensor(x) or port.dtype is None for port, x in ports) else None

    nodes = judge.case.graph.nodes
    if len(nodes) == 1:
        node = nodes[0]
    elif found := blame(judge.case, run):
        node = nodes[found.position]
    else:
        return ""
    return f"the {node.op} that computes {', '.join(filter(None, node.outputs))}"


def _worst(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One report for all of a model's data sets."""

    def severity(report: Mapping[str, str]) -> tuple[bool, bool]:
        return Verdict(report["verdict"]).accuses, report["verdict"] == Verdict.OK

    return reports[0] | {
        "decided": sum(report["decided"] for report in reports) / len(reports),
        "disagree": any(report["disagree"] for report in reports),
        "differences": [line for report in reports for line in report["differences"]],
        "closeness": [line for report in reports for line in report["closeness"]],
        "tools": {
            label: max((report["tools"][label] for report in reports), key=severity)
            for label in reports[0]["tools"]
        },
    }
