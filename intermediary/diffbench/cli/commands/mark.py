"""`diffbench mark`."""

from argparse import Namespace
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.folders import saved_findings
from diffbench.cli.grammar.graphs import KNOWN_FILE
from diffbench.cli.known import ID, add_known
from diffbench.cli.output import counted, say


def main(arguments: Namespace) -> int:
    remarks = {fault.lower(): "" for fault in arguments.faults if ID.fullmatch(fault.lower())}
    folders = [Path(fault) for fault in arguments.faults if fault.lower() not in remarks]
    for _, record in saved_findings(folders):
        remarks[record.id] = f"{record.tool_name}: {record.title}"
        for other in (*record.aliases, record.unreduced_id):
            remarks.setdefault(other, f"another ID of {record.id}")
    path = arguments.known or KNOWN_FILE
    say(f"Added {counted(add_known(path, remarks), 'ID')} to {path}.")
    return exits.CLEAN
