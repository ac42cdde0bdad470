"""The commands that time ONNX models."""

from argparse import ArgumentParser
from pathlib import Path

from diffbench.cli.grammar.common import Command, add_bench, integer
from diffbench.cli.grammar.graphs import add_known_file, add_models
from diffbench.sdk.devices import DEVICE_IDS


def _latency(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "a TOML file of cases (default: a small built-in suite)"
    add("suites", nargs="*", type=Path, metavar="SUITE", help=about)
    add("--match", metavar="TEXT", help="only the cases whose name holds this")
    about = "fresh processes for each case and tool (default: 5)"
    add("--trials", type=integer(1), metavar="N", help=about)
    about = "warm calls in each trial, at least (default: 3)"
    add("--min-runs", type=integer(1), metavar="N", help=about)
    about = "their time in each trial, at least (default: 0.1)"
    add("--min-seconds", type=float, metavar="S", help=about)


def _scaffold(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "the suite to make or add to (default: %(default)s)"
    add("--suite", type=Path, default=Path("suite.toml"), metavar="FILE", help=about)
    add("--name", help="of the case (default: that of the file or its folder)")
    about = "one to run on; repeats (default: any)"
    add("--device", action="append", choices=DEVICE_IDS, help=about)


COMMANDS: list[Command] = [
    ("latency", "Time ONNX models on each backend.", _latency, add_known_file, add_bench),
    ("scaffold", "Add models to a suite for latency, with new IDs.", add_models, _scaffold),
]
