"""`diffbench mark`."""

from argparse import Namespace
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.folders import saved_findings
from diffbench.cli.known import ID, add_known
from diffbench.cli.output import counted, say
from diffbench.cli.parser import KNOWN_FILE


def main(arguments: Namespace) -> int:
    remarks = {fault: "" for fault in arguments.faults if ID.fullmatch(fault)}
    folders = [Path(fault) for fault in arguments.faults if fault not in remarks]
    for _, record in saved_findings(folders):
        remarks[record.id] = f"{record.tool_name}: {record.title}"
        remarks |= dict.fromkeys(record.aliases, f"the same bug as {record.id}")
    path = arguments.known or KNOWN_FILE
    say(f"Added {counted(add_known(path, remarks), 'ID')} to {path}.")
    return exits.CLEAN
