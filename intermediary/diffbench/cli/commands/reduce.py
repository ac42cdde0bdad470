"""`diffbench reduce`."""

from argparse import Namespace

from diffbench.cli.bench import following
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.harvest import Harvest
from diffbench.cli.known import read_known
from diffbench.cli.models import expanded, upload_options
from diffbench.cli.output import counted, say, say_json
from diffbench.cli.status_line import status_line
from diffbench.sdk.model_files import read_model
from diffbench.sdk.values import decode_struct


def main(arguments: Namespace) -> int:
    tools = arguments.tool or DEFAULT_TOOLS
    harvest = Harvest(arguments.out, read_known(arguments.known))
    models = [read_model(path, arguments.input) for path in expanded(arguments.paths)]
    reports = []
    with following(arguments, ["reduce"], tools) as bench, status_line() as show:
        for event in bench.events("reduce", tools, upload_options(bench.client, models, arguments)):
            harvest.take(event)
            if event.HasField("round"):
                show(f"Reducing: {counted(event.round.id, 'trial')}")
            elif event.HasField("report"):
                reports.append(decode_struct(event.report))
    if arguments.json:
        say_json({"run": bench.run_id, "cases": reports, "findings": harvest.findings})
    else:
        for report in reports:
            say(f"{report['path']} on {report['tool']}: {report['note']}")
        harvest.say_table()
    bench.raise_if_failed()
    return harvest.exit_status
