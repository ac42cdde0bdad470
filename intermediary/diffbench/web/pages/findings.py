"""The list of findings, each one, and its files."""

import re
from collections import Counter

from diffbench.history import bugs
from diffbench.history.bugs import Bug
from diffbench.history.store import Store
from diffbench.sdk.errors import NotFound
from diffbench.sdk.privacy import shareable
from diffbench.web.paths import file_slug, named, slug
from diffbench.web.visit import Reader, View, Visit

# In `report.md`, where a fence is longer than any run of backticks inside it.
_SECTION = re.compile(r"^## (\w+)\n\n(`{3,})\n(.*?)\n\2$", re.MULTILINE | re.DOTALL)
# An unreduced model's reproducer holds its weights. The download is always whole.
_MOST_CHARACTERS = 40_000


def listing(visit: Visit, tool: str = "") -> View:
    found = newest_first(visit.reader)
    tools = Counter(sorted(map(_tool_of, found)))
    chosen = named(tool, tools, "finding of the tool") if tool else None
    found = [bug for bug in found if chosen in (None, _tool_of(bug))]
    return {
        "tools": tools,
        "chosen": chosen,
        "statuses": Counter(bug.status for bug in found),
        "bugs": visit.share_of(sorted(found, key=lambda bug: bug.status != bugs.Status.SEEN)),
    }


def one_finding(visit: Visit, finding_id: str) -> View:
    # Imported late: no other page needs ONNX's protocol buffers.
    from diffbench.web.diagram import diagram

    bug = _bug(visit.reader, finding_id)
    files = visit.reader.store.artifacts(bug.artifacts)
    report, script = (files.get(n, b"").decode(errors="replace") for n in ("report.md", "repro.py"))
    return {
        "bug": bug,
        "sizes": {path: len(content) for path, content in sorted(files.items())},
        "diagram": diagram(files.get("model.onnx", b"")),
        "sections": {title: text for title, _, text in _SECTION.findall(report)},
        "script": script[:_MOST_CHARACTERS],
        "is_cut": len(script) > _MOST_CHARACTERS,
        "sightings": visit.share_of(bug.sightings[::-1]),
    }


def artifact(reader: Reader, finding_id: str, name: str) -> bytes:
    for path, digest in _bug(reader, finding_id).artifacts.items():
        if file_slug(path) == name:
            content = reader.store.artifacts({path: digest})[path]
            # Another eval's report, or one that an older release stored, may not be masked.
            is_report = path == "report.md"
            return shareable(content.decode(errors="replace")).encode() if is_report else content
    raise NotFound(f"the finding has no file {name!r}")


def by_slug(store: Store) -> dict[str, Bug]:
    """Under each of its IDs and aliases."""
    return {slug(key): bug for bug in bugs.bugs(store) for key in bug.ids}


def newest_first(reader: Reader) -> list[Bug]:
    return list({bug.id: bug for bug in reader.ask(by_slug).values()}.values())


def _bug(reader: Reader, wanted: str) -> Bug:
    if not (bug := reader.ask(by_slug).get(wanted)):
        raise NotFound(f"the store has no finding {wanted!r}")
    return bug


def _tool_of(bug: Bug) -> str:
    return bug.finding.tool.partition(":")[0]
