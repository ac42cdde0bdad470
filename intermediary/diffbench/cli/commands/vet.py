"""`diffbench vet`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from diffbench.sdk import access, wire  # isort: skip  (quietens gRPC, so it comes first)

from diffbench.cli import exits
from diffbench.cli.output import say, say_json
from diffbench.intermediary.launcher import check_labels, local_tool
from diffbench.intermediary.vetting.rules import RULES, Ruling, vet
from diffbench.sdk.specs import parse_tool


def main(arguments: Namespace) -> int:
    labels = [each for label in arguments.tool for each in _services(label)]
    found: dict[str, list[Ruling]] = {}
    for label in dict.fromkeys(labels):
        rulings = _rulings(label, arguments)
        found[label] = list(rulings if arguments.json else _shown(label, rulings))
    if arguments.json:
        tools = [{"tool": label, "rules": [*map(asdict, found[label])]} for label in found]
        say_json({"tools": tools})
    is_broken = any(ruling.status == "broken" for each in found.values() for ruling in each)
    return exits.FAULT if is_broken else exits.CLEAN


def _services(label: str) -> list[str]:
    """Replicas are vetted one by one. Raises BadInput for a tool that cannot be started."""
    spec = parse_tool(label)
    if spec.address:
        return [label.replace(spec.address, one, 1) for one in spec.address.split(",")]
    check_labels([], [label])
    return [label]


def _rulings(label: str, arguments: Namespace) -> Iterator[Ruling]:
    spec = parse_tool(label)
    seconds = min(arguments.timeout, wire.MAX_TIMEOUT_SECONDS)
    if spec.address:
        yield from vet(wire.host_target(spec.address), access.peer_token(), spec, seconds)
    else:
        with local_tool(spec.service, arguments.dialect) as address:
            yield from vet(address, "", spec, seconds)


def _shown(label: str, rulings: Iterator[Ruling]) -> Iterator[Ruling]:
    """Prints each as it comes, so that a slow tool shows where it is."""
    width = max(map(len, RULES))
    counts: Counter[str] = Counter()
    for ruling in rulings:
        say(f"{ruling.status:7}  {ruling.rule:{width}}  {ruling.message}")
        if ruling.remedy:
            say(f"{'':7}  {'':{width}}  {ruling.remedy}")
        counts[ruling.status] += 1
        yield ruling
    say(f"{label}: {counts['ok']} ok, {counts['broken']} broken, {counts['skipped']} skipped")
