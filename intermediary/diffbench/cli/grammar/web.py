"""The commands that show the dashboard."""

from diffbench.cli.grammar.common import Command

COMMANDS: list[Command] = []
