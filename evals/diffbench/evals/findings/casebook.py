"""The findings of one job. Each is written up once, and counted after that."""

from collections.abc import Sequence

from diffbench.evals.findings.incident import Incident
from diffbench.evals.findings.report import report, title
from diffbench.evals.findings.reproducer import reproducer
from diffbench.evals.findings.signature import short_id, signatures
from diffbench.graphs.files import case_files
from diffbench.sdk.session import Session
from diffbench.sdk.values import encode_struct
from diffbench.v1.result_pb2 import Finding


class Casebook:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._written: set[str] = set()

    def file(self, confirmed: Incident, is_minimal: bool) -> None:
        passes = confirmed.curing_passes()
        identities = signatures(confirmed, passes, is_minimal)
        finding_id, *aliases = keys = list(map(short_id, identities))
        if self._written.isdisjoint(keys):
            heading = title(confirmed, passes, is_minimal)
            finding = _write_up(confirmed, passes, heading, finding_id)
            finding.signature.CopyFrom(encode_struct(identities[0]))
        else:
            finding = Finding(id=finding_id, count=1)
        finding.aliases.extend(aliases)
        self._written.update(keys)
        self._session.add_finding(finding)

    def count_if_known(self, finding_id: str) -> bool:
        if finding_id in self._written:
            self._session.add_finding(Finding(id=finding_id, count=1))
        return finding_id in self._written


def _write_up(incident: Incident, passes: Sequence[str], heading: str, finding_id: str) -> Finding:
    backend, judge, seen = incident.backend, incident.judge, incident.seen
    graph = judge.case.graph
    expectations = map(judge.expectation, range(len(graph.outputs)))
    artifacts = case_files(judge.case, [expected and expected.value for expected in expectations])
    artifacts["repro.py"] = reproducer(incident).encode()
    artifacts["report.md"] = report(incident, passes, heading, finding_id).encode()
    return Finding(
        id=finding_id,
        title=heading,
        tool=backend.tool.label,
        tool_id=backend.tool.description.id,
        tool_version=backend.tool.description.version,
        settings=backend.settings,
        verdict=seen.verdict.wire,
        stage="compile" if passes else seen.stage,
        curing_passes=passes,
        operators=list(dict.fromkeys(node.op for node in graph.nodes)),
        nodes=len(graph.nodes),
        count=1,
        artifacts=artifacts,
    )
