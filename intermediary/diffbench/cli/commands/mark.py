"""`diffbench mark`."""

from argparse import Namespace
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.folders import folders_of, saved_findings
from diffbench.cli.grammar.graphs import KNOWN_FILE
from diffbench.cli.known import add_known, id_in
from diffbench.cli.output import counted, say


def main(arguments: Namespace) -> int:
    """An ID needs no folder, since `check` and `compare` save none."""
    faults = dict.fromkeys(filter(None, map(id_in, arguments.faults)), "")
    folders = [Path(word) for word in arguments.faults if not id_in(word)]
    folders += [folder for fault in faults for folder in folders_of(fault)]
    remarks = dict(faults)
    for _, record in saved_findings(folders):
        faults[record.id] = remarks[record.id] = f"{record.tool_name}: {record.title}"
        for other in (*record.aliases, record.unreduced_id):
            remarks.setdefault(other, f"another ID of {record.id}")
    path = arguments.known or KNOWN_FILE
    added = add_known(path, remarks)
    for fault, remark in faults.items():
        say(f"known {fault}  {remark}")
    say(f"Marked {counted(len(faults), 'fault')} in {path}." if added else f"Already in {path}.")
    return exits.CLEAN
