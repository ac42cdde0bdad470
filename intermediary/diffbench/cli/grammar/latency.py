"""The commands that time ONNX models."""

from diffbench.cli.grammar.common import Command

COMMANDS: list[Command] = []
