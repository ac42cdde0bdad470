"""`diffbench identifiers`."""

from __future__ import annotations

import shlex
from argparse import Namespace
from typing import TYPE_CHECKING

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.output import counted, say, say_json, say_table
from diffbench.sdk.errors import BadInput

if TYPE_CHECKING:
    from diffbench.sdk.client import Client
    from diffbench.v1.history_pb2 import IdentifierRule


def main(arguments: Namespace) -> int:
    with connect(arguments) as client:
        remark = _act(client, arguments.words)
        rules = client.identifier_rules()
    if arguments.json:
        say_json({"rules": list(map(_as_json, rules))})
    elif remark or not rules:
        say(remark or "No identifier has a default, and none is dropped.")
    else:
        rows = ([r.name, "dropped" if r.dropped else f"default {r.default_value}"] for r in rules)
        say_table(["identifier", "rule"], rows)
    return exits.CLEAN


def _act(client: Client, words: list[str]) -> str:
    match words:
        case [] | ["list"]:
            return ""
        case ["accept", *ids] if ids:
            client.accept_contents(ids)
            return f"The next run's bytes will stand for {counted(len(set(ids)), 'ID')}."
        case ["add", name, default]:
            done = client.set_identifier_rule(name, default=default)
        case ["drop", name]:
            done = client.set_identifier_rule(name, dropped=True)
        case ["reset", name]:
            done = client.set_identifier_rule(name)
            if not done.previous.WhichOneof("kind"):
                raise BadInput(f"the identifier {name!r} has no rule to reset")
        case _:
            raise BadInput("use identifiers add NAME DEFAULT, drop NAME, reset NAME or accept ID")
    return (
        f"The store had {done.series_before:,} series, and has {done.series_after:,}. "
        f"To undo: diffbench identifiers {shlex.join(_action_for(done.previous))}"
    )


def _action_for(rule: IdentifierRule) -> list[str]:
    if rule.HasField("default_value"):
        return ["add", rule.name, rule.default_value]
    return ["drop" if rule.dropped else "reset", rule.name]


def _as_json(rule: IdentifierRule) -> dict[str, object]:
    default = None if rule.dropped else rule.default_value
    return {"name": rule.name, "default": default, "dropped": rule.dropped}
