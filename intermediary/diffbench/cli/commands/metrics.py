"""`diffbench metrics`: GenDice's metrics for ONNX files from any generator."""

import os
import re
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.folders import write_files
from diffbench.cli.output import counted, note, say_json
from diffbench.cli.status_line import status_line
from diffbench.cli.study import plots
from diffbench.cli.study.output import claim_folder, show_table
from diffbench.cli.study.workbook import workbook
from diffbench.graphs.metrics.corpus import Corpus
from diffbench.graphs.metrics.outline import Outline, model_outline
from diffbench.graphs.metrics.scope import measured_operators
from diffbench.graphs.metrics.tables import markdown, operator_table, summary_table
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.model_files import parse_model, read_bounded

_NAMED_OUTSIDERS = 5


def main(arguments: Namespace) -> int:
    try:
        chosen = () if arguments.ops == "found" else measured_operators(arguments.ops)
    except ValueError as error:
        raise BadInput(str(error)) from None
    files = _model_files(arguments.paths)
    if arguments.out:
        claim_folder(arguments.out)
    start = time.monotonic()
    corpus, skipped = _measure(files, arguments, constant_nodes="Constant" in chosen)
    seconds = time.monotonic() - start
    nodes = corpus.distribution
    operators = chosen or tuple(nodes)
    if outside := sorted(nodes.keys() - operators):
        more = ", ..." * (len(outside) > _NAMED_OUTSIDERS)
        names = ", ".join(outside[:_NAMED_OUTSIDERS])
        note(f"Counted at the graph level only, as --ops {arguments.ops} lacks them: {names}{more}")
    metrics = corpus.metrics(operators, arguments.max_inputs)
    sources = ", ".join(map(str, arguments.paths))
    title = f"{sources}, over {counted(len(operators), 'operator type')}"
    summary = summary_table(title, corpus.models, metrics)
    if arguments.out:
        tables = [summary, operator_table(corpus, operators, arguments.max_inputs)]
        report = "\n".join([*map(markdown, tables), "![Distribution](distribution.png)\n"])
        counts = {op: nodes[op] for op in (*operators, *outside)}
        written = {
            "report.md": report.encode(),
            "metrics.xlsx": workbook(tables),
            "distribution.png": plots.distribution("Operator types", {"models": counts}),
        }
        write_files(arguments.out, written)
    if arguments.json:
        totals = {"models": corpus.models, "seconds": seconds, "metrics": metrics}
        say_json({**totals, "distribution": nodes, "skipped": skipped})
    else:
        show_table(summary)
    return exits.CLEAN


def _model_files(paths: Sequence[Path]) -> list[Path]:
    """A file that two of the paths lead to is measured once."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise BadInput(f"{path}: no such file or folder")
        found = sorted(_walk(path)) if path.is_dir() else [path]
        if not found:
            raise BadInput(f"{path}: no .onnx file in it or in its folders")
        files.update((file.parent.resolve() / file.name, file) for file in found)
    return list(files.values())


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    # Path.rglob would pass over a folder that it may not read, and so give wrong figures.
    for parent, _, names in os.walk(folder, onerror=fail):
        yield from (Path(parent, name) for name in names if name.lower().endswith(".onnx"))


def _measure(
    files: Sequence[Path], arguments: Namespace, constant_nodes: bool
) -> tuple[Corpus, list[str]]:
    corpus, skipped = Corpus(), []
    with status_line() as show:
        for file in files:
            try:
                corpus.add(_read_outline(file, arguments.glue, constant_nodes))
            except BadInput as error:
                if not arguments.skip_bad:
                    raise BadInput(f"{error} (--skip-bad leaves such files out)") from None
                note(f"Skipped {error}")
                skipped.append(str(file))
            show(f"{corpus.models:,} of {counted(len(files), 'model')}")
    if not corpus.models:
        raise BadInput("none of the files could be measured")
    return corpus, skipped


def _read_outline(file: Path, glue: re.Pattern[str], constant_nodes: bool) -> Outline:
    """External data is never opened: the metrics need the shapes of weights, and no values."""
    try:
        if not file.is_file():
            raise BadInput(f"{file}: not a regular file")
        return model_outline(parse_model(file, read_bounded(file)), glue, constant_nodes)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(f"{file}: {first_line(error)}") from None
