"""What each backend is known to refuse, so that a campaign need not spend its first hour on it.

The tables hold only clean refusals, never bugs. `benchmarks/refusals.py` writes them, in a folder
for each function.
"""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from diffbench.evals.fuzz.steering import Rule
from diffbench.graphs.judge import Judge
from diffbench.v1.tool_pb2 import DescribeResponse

FOLDER = Path(__file__).with_name("refused")
_SEPARATOR = "; "
# A build may differ from the release whose version it reports.
_TRUSTED_WAIT = 2048


def known_refusals(
    tool: DescribeResponse, function: str, doubted: Collection[str]
) -> Iterator[Rule]:
    """On another release, or for a `doubted` operator, each is put to the test at once."""
    # What a tool cannot run, it cannot differentiate either.
    for path in (
        path for each in sorted({Judge.function, function}) for path in FOLDER.glob(f"{each}/*")
    ):
        header, *lines = path.read_text(encoding="utf-8").splitlines()
        if header.startswith(f"{tool.id} "):
            for op, *others in (line.split(_SEPARATOR) for line in lines):
                traits = frozenset([op, *others])
                trusted = header == _header(tool) and op not in doubted
                yield Rule(
                    op,
                    traits,
                    traits,
                    cause="",
                    wait=_TRUSTED_WAIT if trusted else 0,
                )


def table_text(tool: DescribeResponse, rules: Iterable[tuple[str, frozenset[str]]]) -> str:
    """Each line is an operator and the other traits of one rule."""
    rules = set(rules)
    lines = [
        _SEPARATOR.join([op, *sorted(traits - {op})])
        for op, traits in rules
        if not any(wider < traits for _, wider in rules)
    ]
    return "\n".join([_header(tool), *sorted(lines), ""])


def _header(tool: DescribeResponse) -> str:
    return f"{tool.id} {tool.version} {tool.device.name}"
