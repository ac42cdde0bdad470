"""`diffbench scaffold`."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import tomli_w

from diffbench.cli import exits
from diffbench.cli.models import expanded
from diffbench.cli.output import say
from diffbench.graphs.inputs import complete_feeds
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.model_files import (
    MODEL_FILE,
    data_set_folders,
    model_file,
    numbered,
    parse_model,
    read_model,
)
from diffbench.sdk.suites import Suite, locate, parse_suite, suite_text
from diffbench.sdk.values import decode
from diffbench.sdk.wire import MAX_TENSOR_BYTES
from diffbench.v1.value_pb2 import Value

Table = dict[str, Any]

_HEADER = """\
# Cases for `diffbench latency`. Paths are relative to this file.
# A name may change freely. An ID keeps a series together: replace it when its bytes change.
"""


def main(arguments: Namespace) -> int:
    """Only appends, and only once the whole is known to be a valid suite."""
    path: Path = arguments.suite
    old = suite_text(path) if path.exists() else ""
    folder = path.parent.resolve()
    model_ids = {
        locate(folder, t.model.path).resolve(): str(t.model.id) for t in parse_suite(path, old)
    }
    tables: list[Table] = []
    for source in expanded(arguments.paths):
        file = model_file(source)
        model = {
            "id": model_ids.setdefault(file.resolve(), str(uuid4())),
            "path": _relative(file, folder),
        }
        tables += _cases(source, model, folder, arguments)
    addition = ("" if old.endswith("\n") else "\n" if old else _HEADER) + "\n"
    addition += tomli_w.dumps({"case": tables})
    if "\r\n" in old:
        addition = addition.replace("\n", "\r\n")
    whole = parse_suite(path, old + addition)
    if taken := {table.name for table in whole[: -len(tables)]} & {t["name"] for t in tables}:
        raise BadInput(f"{path} has a case named {min(taken)!r} already; pass another --name")
    try:
        content = addition.encode()
    except UnicodeEncodeError:
        raise BadInput("a suite cannot hold a path or a name that is not UTF-8") from None
    # The files of the older cases need not be at hand.
    Suite().add(folder / path.name, whole[-len(tables) :])
    with path.open("ab") as stream:
        stream.write(content)
    for table in tables:
        say(f"Added {table['name']} to {path}")
    return exits.CLEAN


def _cases(source: Path, model: Table, folder: Path, arguments: Namespace) -> Iterator[Table]:
    """One for each of a test folder's data sets."""
    _check_inputs(source, arguments)
    file = model_file(source)
    name = arguments.name or (file.absolute().parent.name if file.name == MODEL_FILE else file.stem)
    data_sets = [] if arguments.input else data_set_folders(source)
    # With no data set there is still a case: the model's file stands for an empty folder.
    for data_set in data_sets or [file]:
        inputs, outputs = (
            [_relative(found, folder) for found in numbered(data_set, f"{part}_*.pb")]
            for part in ("input", "output")
        )
        files = inputs or _given_files(arguments.input, folder)
        recipe = {"files": files, "seed": arguments.seed, "dims": dict(arguments.dim)}
        yield _filled(
            {
                "name": f"{name}/{data_set.name}" if data_sets[1:] else name,
                "devices": arguments.device,
                "model": model,
                "input": _filled({"id": str(uuid4()), **recipe}),
                "expected_output": outputs and {"id": str(uuid4()), "files": outputs},
            }
        )


def _check_inputs(source: Path, arguments: Namespace) -> None:
    """A wrong --dim is cheaper to hear of now than once its ID is in the store."""
    files = read_model(source, arguments.input)
    model = parse_model(source, files.model)
    for data_set in files.data_sets or [{}]:
        given = decode(Value.FromString(data_set.get("inputs", b""))) or {}
        try:
            complete_feeds(model, given, dims=dict(arguments.dim), max_bytes=MAX_TENSOR_BYTES)
        except ValueError as error:
            raise BadInput(f"{source}: {first_line(error)}") from None


def _given_files(inputs: list[str], folder: Path) -> list[str] | dict[str, str]:
    named = dict(text.split("=", 1) for text in inputs if not Path(text).exists())
    if 0 < len(named) < len(inputs):
        raise BadInput("give every --input a NAME=, or none")
    by_name = {name: _relative(Path(file), folder) for name, file in named.items()}
    return by_name or [_relative(Path(file), folder) for file in inputs]


def _relative(file: Path, folder: Path) -> str:
    # In a download cache the file is a link, and what it points to has lost its name.
    return os.path.relpath(file.parent.resolve() / file.name, folder)


def _filled(table: Mapping[str, object]) -> Table:
    return {key: value for key, value in table.items() if value or key == "seed"}
