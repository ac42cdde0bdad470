"""One tool's findings, as one job knows them. Each is written up once, and counted after that."""

from collections.abc import Iterator, Mapping, Sequence

from diffbench.evals.findings.incident import Incident
from diffbench.evals.findings.report import report, title
from diffbench.evals.findings.reproducer import reproducer
from diffbench.evals.findings.signature import identity_of, signatures
from diffbench.graphs.files import case_files, tensor_files
from diffbench.graphs.ir import Array
from diffbench.graphs.judge import DerivativeJudge, Judge
from diffbench.sdk.identity import short_id
from diffbench.sdk.session import Session
from diffbench.sdk.values import encode_struct
from diffbench.v1.result_pb2 import Finding


class Casebook:
    def __init__(self, session: Session, label: str) -> None:
        self._session = session
        self._label = label
        # The ID of the finding that each ID, alias or unreduced ID stands for.
        self._written: dict[str, str] = {}

    def file(self, confirmed: Incident, is_minimal: bool) -> None:
        # On a tool that needs screening, the search costs as much as a reduction.
        is_quick = not confirmed.backend.tool.description.screening
        passes = confirmed.curing_passes() if is_minimal or is_quick else []
        identities = signatures(confirmed, passes, is_minimal)
        keys = list(map(short_id, identities))
        finding_id = next((self._written[key] for key in keys if key in self._written), keys[0])
        finding = Finding(id=finding_id, tool=self._label, count=1)
        finding.aliases.extend(key for key in keys if key != finding_id)
        if finding_id not in self._written:
            finding.signature.CopyFrom(encode_struct(identities[0]))
            finding.minimal = is_minimal
            finding.unreduced_id = identity_of(confirmed, is_minimal=False)
            _write_up(finding, confirmed, passes)
            keys.append(finding.unreduced_id)
        self.hear(written := dict.fromkeys([finding_id, *keys], finding_id))
        self._session.add_finding(finding)
        # After the finding, so that no job can count it before the run has it.
        self._session.share({"tool": self._label, "written": written})

    def hear(self, written: Mapping[str, str]) -> None:
        self._written = {**written, **self._written}

    def count_if_known(self, key: str) -> bool:
        if key in self._written:
            self._session.add_finding(Finding(id=self._written[key], tool=self._label, count=1))
        return key in self._written


def _write_up(finding: Finding, incident: Incident, passes: Sequence[str]) -> None:
    backend, judge, seen = incident.backend, incident.judge, incident.seen
    graph = judge.case.graph
    heading = title(incident, passes, finding.minimal)
    artifacts = case_files(judge.case, list(_right_values(judge.forward)))
    if isinstance(judge, DerivativeJudge):
        artifacts |= tensor_files(judge.seed_name, judge.seeds.items())
        artifacts |= tensor_files(
            judge.function, zip(judge.targets, _right_values(judge), strict=True)
        )
    artifacts["repro.py"] = reproducer(incident).encode()
    artifacts["report.md"] = report(incident, passes, heading, finding.id).encode()
    details = Finding(
        title=heading,
        tool_id=backend.tool.description.id,
        tool_version=backend.tool.description.version,
        settings=backend.settings,
        verdict=seen.verdict.wire,
        stage=incident.stage(passes),
        curing_passes=passes,
        operators=list(dict.fromkeys(node.op for node in graph.nodes)),
        nodes=len(graph.nodes),
        artifacts=artifacts,
    )
    finding.MergeFrom(details)


def _right_values(judge: Judge) -> Iterator[Array | None]:
    for expected in map(judge.expectation, range(len(judge.ports))):
        yield expected.value if expected else None
