"""`diffbench compare`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.exports import markdown, say_markdown_table
from diffbench.cli.known import read_known
from diffbench.cli.output import counted, say, say_json, say_table
from diffbench.cli.readings import brief, unit_of, verdict_name
from diffbench.sdk.errors import BadInput
from diffbench.sdk.units import amount, direction, shift
from diffbench.sdk.verdicts import change_name
from diffbench.v1.history_pb2 import CompareResponse, Difference

Entry = dict[str, Any]

_FAULTS = ("newly-wrong", "broken", "new-finding", "slower")
# Of each change, the rows listed without --all. Faults and good news are listed in full.
_MOST_ROWS = {"too-noisy": 10, "only-before": 10, "only-after": 10, "still-failing": 0, "same": 0}
_HEADER = ("change", "name", "tool", "metric", "before", "after", "by", "interval", "id", "message")


def main(arguments: Namespace) -> int:
    if len(arguments.sides) > 2 or not all(arguments.sides):
        raise BadInput("compare takes up to two runs, labels or versions, and none may be empty")
    if arguments.markdown and arguments.json:
        raise BadInput("choose one of --markdown and --json")
    known = read_known(arguments.known)
    before, after = ["", "", *arguments.sides][-2:]
    with connect(arguments) as client:
        response = client.compare(
            before,
            after,
            eval=arguments.eval,
            tool=arguments.tool,
            metrics=arguments.metric,
            across_machines=arguments.across_machines,
            hours=arguments.hours,
        )
    entries = [_entry(difference, known) for difference in response.differences]
    counts = Counter(entry["change"] for entry in entries)
    if arguments.json:
        sides = {"before": response.before, "after": response.after}
        say_json(sides | {"counts": counts, "differences": entries, "notes": [*response.notes]})
    else:
        _say(response, entries, counts, arguments)
    return exits.FAULT if any(entry["status"] == "new" for entry in entries) else exits.CLEAN


def _entry(difference: Difference, known: Collection[str]) -> Entry:
    change = change_name(difference.change)
    is_known = any(key in known for key in (difference.id, *difference.aliases))
    entry: Entry = {
        "id": difference.id,
        "change": change,
        "status": ("known" if is_known else "new") if change in _FAULTS else None,
        "series": difference.series_id or None,
        "eval": difference.eval,
        "name": difference.name,
        "tool": difference.tool,
        "before_version": difference.before_version,
        "after_version": difference.after_version,
        "before_verdict": verdict_name(difference.before_verdict),
        "after_verdict": verdict_name(difference.after_verdict),
        "message": difference.message,
        "metric": difference.metric or None,
    }
    if difference.metric:
        entry["unit"] = unit_of(difference.metric)
        entry |= {k: getattr(difference, k) for k in ("before", "after", "ratio", "low", "high")}
    return entry


def _say(
    response: CompareResponse, entries: Sequence[Entry], counts: Counter[str], arguments: Namespace
) -> None:
    listed = entries if arguments.all else list(_worth_listing(entries))
    rows = [_row(entry) for entry in listed]
    used = [column for column in range(len(_HEADER)) if any(row[column] for row in rows)]
    total = ", ".join(
        counted(count, "new finding")
        if change == "new-finding"
        else f"{count:,} {change.replace('-', ' ')}"
        for change, count in counts.items()
    )
    versions = (
        f"{entry['tool']}: version {entry['before_version']} to {entry['after_version']}."
        for entry in entries
        if "" != entry["before_version"] != entry["after_version"] != ""
    )
    advice = (entry["message"] for entry in entries if entry["metric"] and entry["message"])
    remarks = [*dict.fromkeys([*versions, *advice, *response.notes])]
    if len(listed) < len(entries) - counts["same"]:
        remarks.append("For the rows that are not listed: --all")
    if any(entry["status"] == "new" for entry in entries):
        remarks.append("To accept a fault, so that it no longer fails: diffbench mark ID")
    heading = f"Comparing {response.after} with {response.before}: {total or 'no results'}."
    say(f"**{markdown(heading)}**" if arguments.markdown else heading)
    if rows:
        say()
        table = say_markdown_table if arguments.markdown else say_table
        table([_HEADER[column] for column in used], ([row[c] for c in used] for row in rows))
    if remarks:
        say()
    for remark in remarks:
        say(f"- {markdown(remark)}" if arguments.markdown else remark)


def _worth_listing(entries: Sequence[Entry]) -> Iterator[Entry]:
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[change := entry["change"]] += 1
        if seen[change] <= _MOST_ROWS.get(change, len(entries)):
            yield entry


def _row(entry: Entry) -> list[str]:
    change, metric = entry["change"].replace("-", " "), entry["metric"]
    if metric:
        if change in ("slower", "faster"):
            change = direction(entry["ratio"], metric)
        sides = [amount(entry[side], metric) for side in ("before", "after")]
        shifts = [shift(entry["ratio"]), f"{shift(entry['low'])} to {shift(entry['high'])}"]
    else:
        absent = "no result" if entry["series"] and not change.startswith("only") else ""
        sides = [entry[f"{side}_verdict"] or absent for side in ("before", "after")]
        shifts = ["", ""]
    change += " (known)" * (entry["status"] == "known")
    name = entry["name"] if entry["series"] else f"{entry['eval']}: {entry['name']}"
    key = entry["id"] if entry["status"] or not entry["series"] else ""
    message = "" if metric else brief(entry["message"])
    return [change, name, entry["tool"], metric or "", *sides, *shifts, key, message]
