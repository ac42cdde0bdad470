"""The commands that generate and check ONNX graphs."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from functools import partial
from pathlib import Path

from diffbench.cli.grammar.common import (
    MOST_JOBS,
    Command,
    add_bench,
    add_json,
    dimension,
    integer,
    seconds,
)

KNOWN_FILE = Path("diffbench-known.txt")
FINDINGS = Path("findings")
_MOST_REPETITIONS = 1000
_EXPERIMENTS = ("mixed", "pick-rate", "small", "large")
GENDICE_GLUE = r"flatten_node\d+|concat_outputs"


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"is not a regular expression: {error}") from None


def add_known_file(parser: ArgumentParser) -> None:
    about = f"IDs of faults that do not fail the command (default: {KNOWN_FILE}, if it exists)"
    parser.add_argument("--known", type=Path, metavar="FILE", help=about)


def _out(parser: ArgumentParser) -> None:
    about = "where findings are saved (default: %(default)s)"
    parser.add_argument("--out", type=Path, default=FINDINGS, metavar="DIR", help=about)


def _recipe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--seconds", type=seconds, metavar="N", help="stop after this long (default: 60)")
    add("--count", type=integer(1), metavar="N", help="stop after this many models")
    add("--strategy", help="guided (the default), dice, or the baselines random and incremental")
    add("--ops", metavar="SET", help="all (the default), gendice, or a list such as Add,Relu")
    add("--focus", action="append", metavar="OP", help="put this operator in every model")
    _generator(parser)


def _generator(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=integer(0), metavar="S", help="default: a new one, which is printed")
    add("--jobs", type=integer(1, MOST_JOBS), metavar="J", help="default: one for each core")
    add("--min-nodes", type=integer(1), metavar="N", help="default: 1")
    add("--max-nodes", type=integer(1), metavar="N", help="default: 30")
    about = "how often an operand is an earlier tensor (default: 0.95)"
    add("--pick-rate", type=float, metavar="P", help=about)
    add("--max-rank", type=integer(1), metavar="N", help="of an input or constant (default: 5)")
    add("--max-length", type=integer(1), metavar="N", help="of each of its axes (default: 5)")
    add("--max-inputs", type=integer(1), metavar="N", help="of a variadic operator (default: 5)")


def _fuzz(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-reduce", action="store_true", help="cut out failing nodes, but do not simplify them"
    )
    about = "test derivatives (default tools: tvm, and jax and pytorch if they are installed)"
    parser.add_argument("--gradients", action="store_true", help=about)
    about = "spread the campaign over the workers of this Dask scheduler, such as tls://HOST:8786"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=about)


def _generate(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="save the models here (default: drop them)"
    )
    parser.add_argument("--metrics", action="store_true", help="measure GenDice's twelve metrics")


def _metrics(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "a folder, which is searched for .onnx files at any depth, or one file"
    add("paths", nargs="+", type=Path, metavar="PATH", help=about)
    about = "the types to cover: all (the default), gendice, found, or a list such as Add,Relu"
    add("--ops", default="all", metavar="SET", help=about)
    about = "of a variadic operator, for IDC (default: %(default)s)"
    add("--max-inputs", type=integer(1), default=5, metavar="N", help=about)
    about = "the names of nodes that only join outputs (default: GenDice's, %(default)s)"
    add("--glue", type=_pattern, default=GENDICE_GLUE, metavar="REGEX", help=about)
    add("--skip-bad", action="store_true", help="leave out files that cannot be measured")
    add("--out", type=Path, metavar="DIR", help="save the tables and a plot here")


def _experiment(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", action="append", choices=_EXPERIMENTS, help="run this experiment; repeats")
    about = "CPU seconds for each trial (default: %(default)s; the paper: 900)"
    add("--seconds", type=seconds, default=60, metavar="N", help=about)
    add("--interval", type=seconds, metavar="N", help="between samples (default: a thirtieth)")
    about = "trials of each generator, which are averaged (default: %(default)s; the paper: 5)"
    add("--repetitions", type=integer(1, _MOST_REPETITIONS), default=1, metavar="N", help=about)
    about = "one to compare; repeats (default: dice, random and incremental)"
    add("--strategy", action="append", dest="strategies", metavar="NAME", help=about)
    add("--ops", metavar="SET", help="gendice (the default), all, or a list such as Add,Relu")
    _generator(parser)
    about = "where the tables and plots are saved (default: %(default)s)"
    add("--out", type=Path, default=Path("experiment"), metavar="DIR", help=about)


def add_models(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="an .onnx file, or a test folder")
    about = "a .pb, .npy or .npz file; repeats. Inputs that are not given are made up"
    add("--input", action="append", default=[], metavar="[NAME=]FILE", help=about)
    about = "a symbolic length, for inputs that are made up; repeats"
    add("--dim", action="append", default=[], type=dimension, metavar="NAME=N", help=about)
    add("--seed", type=integer(0), default=0, metavar="S", help="for inputs that are made up")


def _saved_findings(parser: ArgumentParser) -> None:
    about = f"a finding's ID or folder, or a folder of them (default: {FINDINGS})"
    parser.add_argument(
        "findings", nargs="*", default=[str(FINDINGS)], metavar="FINDING", help=about
    )


def _mark(parser: ArgumentParser) -> None:
    about = "an ID, a finding's folder, or a folder of them"
    parser.add_argument("faults", nargs="+", metavar="FAULT", help=about)


def _conformance(parser: ArgumentParser) -> None:
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases so named")


COMMANDS: list[Command] = [
    ("fuzz", "Find bugs in ONNX compilers.", _recipe, _fuzz, _out, add_known_file, add_bench),
    (
        "check",
        "Say which compiler gets a model wrong, and where.",
        add_models,
        add_known_file,
        add_bench,
    ),
    ("reduce", "Shrink a failing model to a finding.", add_models, _out, add_known_file, add_bench),
    (
        "recheck",
        "Replay saved findings to see which are fixed.",
        _saved_findings,
        add_known_file,
        partial(add_bench, tools="each finding's own"),
    ),
    ("mark", "Mark faults as known, so that only new ones fail.", _mark, add_known_file),
    ("conformance", "Run ONNX's own node cases.", _conformance, add_bench),
    ("generate", "Generate models without running them.", _recipe, _generate, add_json),
    ("metrics", "Measure the diversity of any generator's ONNX models.", _metrics, add_json),
    ("experiment", "Redo GenDice's four experiments.", _experiment, add_json),
]
