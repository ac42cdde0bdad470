"""`diffbench check`."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

from diffbench.cli import exits
from diffbench.cli.bench import following
from diffbench.cli.folders import RECORD_FILE, read_record
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.known import is_known, read_known
from diffbench.cli.models import read_each, upload_options
from diffbench.cli.output import complain, excerpt, say, say_json
from diffbench.cli.status_line import status_line
from diffbench.sdk.errors import BadInput
from diffbench.sdk.values import decode_struct
from diffbench.sdk.written_paths import find

Report = dict[str, Any]


def main(arguments: Namespace) -> int:
    """A model that cannot be read is named, and the others are checked all the same."""
    tools = arguments.tool or DEFAULT_TOOLS
    known = read_known(arguments.known)
    models, cases, problems = [], [], 0
    for model in read_each(arguments.paths, arguments.input):
        if isinstance(model, BadInput):
            complain(str(model))
            problems += 1
        else:
            models.append(model)
    if not models:
        if arguments.json:
            say_json({"run": None, "cases": []})
        return exits.BAD_INPUT
    with following(arguments, ["check"], tools) as bench, status_line() as show:
        show(f"Checking {models[0].name}")
        for event in bench.events("check", tools, upload_options(bench.client, models, arguments)):
            if event.HasField("round"):
                show(f"Checking {event.round.description or 'which node is at fault'}")
            if not event.HasField("report"):
                continue
            case = decode_struct(event.report)
            if "problem" in case:
                complain(f"{case['path']}: {case['problem']}")
                problems += 1
                continue
            case["tools"] = {label: case["tools"][label] for label in tools}
            cases.append(_with_statuses(case, known))
            if not arguments.json:
                _say_case(case)
    if arguments.json:
        say_json({"run": bench.run_id, "cases": cases})
    elif any(map(_has_new_fault, cases)):
        say("To shrink a fault to a report, and name any optimization that causes it,")
        say("give the same arguments to diffbench reduce.")
    bench.raise_if_failed()
    if bench.interrupted:
        return exits.INTERRUPTED
    if problems:
        return exits.BAD_INPUT
    return exits.FAULT if any(map(_fails, cases)) else exits.CLEAN


def _with_statuses(case: Report, known: Collection[str]) -> Report:
    """In a finding's folder, the fault that it was saved for goes by the finding's ID."""
    folder = find(Path(), case["path"])
    record = read_record(folder) if (folder / RECORD_FILE).exists() else None
    for label, tool in case["tools"].items():
        if "id" in tool:
            if record and label == record.tool and tool["verdict"] == record.verdict:
                tool["id"], marked = record.id, is_known(record, known)
            else:
                marked = tool["id"] in known
            tool["status"] = "known" if marked else "new"
    return case


def _fails(case: Report) -> bool:
    return bool(case["disagree"]) or _has_new_fault(case)


def _has_new_fault(case: Report) -> bool:
    return any(tool.get("status") == "new" for tool in case["tools"].values())


def _say_case(case: Report) -> None:
    say(case["path"])
    width = max(len(f"{label} {tool['version']}") for label, tool in case["tools"].items())
    for label, tool in case["tools"].items():
        stage = f" at {tool['stage']}" if tool.get("stage") else ""
        fault = f" ({tool['status']}, ID {tool['id']})" if "id" in tool else ""
        name = f"{label} {tool['version']}"
        say(f"  {name:{width}}  {tool['verdict']}{stage}{fault}")
        for line in excerpt(tool["message"]):
            say(f"    {line}")
        if tool.get("node"):
            say(f"    Node: {tool['node']}")
    for line in (*case["differences"], *case["closeness"]):
        say(f"  {line}")
    if inputs := case["made_up_inputs"]:
        say(f"  Made-up inputs: {', '.join(f'{name} {shape}' for name, shape in inputs.items())}")
    if all("stage" in tool for tool in case["tools"].values()):
        say("  No tool ran the model, so no output was checked.")
        return
    lacks = ", ".join(case["unknown_operators"])
    # Rounded down, so that 100% means all.
    share = f"{int(case['decided'] * 1000) / 10:g}%"
    say(f"  The judge decided {share} of output elements{f'; it lacks {lacks}' if lacks else ''}.")
