"""The commands that read the history."""

from diffbench.cli.grammar.common import Command

COMMANDS: list[Command] = []
