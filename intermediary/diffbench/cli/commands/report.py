"""`diffbench report`."""

from argparse import Namespace

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.output import counted, say, say_json
from diffbench.cli.report_folder import write_report


def main(arguments: Namespace) -> int:
    with connect(arguments) as client:
        count = write_report(arguments.out, client.report())
    index = arguments.out / "index.html"
    if arguments.json:
        say_json({"index": str(index), "files": count})
    else:
        say(f"Wrote {counted(count, 'file')}. Open {index}")
    return exits.CLEAN
