"""Reads a user's suites of benchmark cases, on the client. docs/latency.md gives the format."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import msgspec

from diffbench.sdk.blobs import Content, digest_of
from diffbench.sdk.cases import JUDGE_ID, Case, Natural, refuse_duplicates
from diffbench.sdk.client import Client
from diffbench.sdk.devices import DEVICE_IDS
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Options
from diffbench.sdk.model_files import read_model
from diffbench.sdk.written_paths import find

# Room for tens of thousands of cases. A larger file is a model, given by mistake.
_MAX_SUITE_BYTES = 16 << 20
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_PLACE = re.compile(r"(.*?)(?: - at `\$\.?([^`]*)`)?", re.DOTALL)

_Filled = msgspec.Meta(min_length=1)
# Files in the order of the model's ports, or by the port's name.
_Files = list[str] | dict[str, str]


class ModelTable(Options, kw_only=True):
    id: UUID
    path: str


class InputTable(Options, kw_only=True):
    id: UUID
    files: _Files = msgspec.field(default_factory=list)
    seed: Natural = 0
    dims: dict[str, Natural] = msgspec.field(default_factory=dict)


class OutputTable(Options, kw_only=True):
    id: UUID
    files: Annotated[list[str], _Filled] | Annotated[dict[str, str], _Filled]


class CaseTable(Options, kw_only=True):
    name: Annotated[str, _Filled]
    devices: Annotated[list[str], _Filled] | None = None
    model: ModelTable
    input: InputTable
    expected_output: OutputTable | None = None
    identifiers: dict[str, str | Natural] = msgspec.field(default_factory=dict)


class _Document(Options, kw_only=True):
    case: list[CaseTable] = msgspec.field(default_factory=list)


_TABLES: dict[str, type[Options]] = {
    "": _Document,
    "case": CaseTable,
    "model": ModelTable,
    "input": InputTable,
    "expected_output": OutputTable,
}


@dataclass
class Suite:
    cases: list[Case] = field(default_factory=list)
    # What the cases name, by digest.
    blobs: dict[str, Content] = field(default_factory=dict)

    def add(self, path: Path, tables: Iterable[CaseTable]) -> None:
        """Reads the files that the cases of the suite at `path` name."""
        for table in tables:
            try:
                self.cases.append(self._case(path.parent, table))
            except BadInput as error:
                raise BadInput(f"{path}: case {table.name!r}: {error}") from None
        try:
            refuse_duplicates(self.cases)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None

    def upload(self, client: Client) -> list[dict[str, Any]]:
        """Returns the `cases` option of the `latency` eval."""
        for digest, content in self.blobs.items():
            client.upload(content, digest)
        return [msgspec.to_builtins(case) for case in self.cases]

    def _case(self, folder: Path, table: CaseTable) -> Case:
        expected = table.expected_output
        devices = tuple(map(_device_id, table.devices or ()))
        files = read_model(
            locate(folder, table.model.path),
            _arguments(folder, table.input.files),
            _arguments(folder, expected.files) if expected else [],
        )
        self.blobs.update(files.data)
        tensors = {part: self._kept(content) for part, content in files.data_sets[0].items()}
        return Case(
            name=table.name,
            model_id=str(table.model.id),
            input_id=str(table.input.id),
            expected_output_id=str(expected.id) if expected else JUDGE_ID,
            identifiers=table.identifiers,
            devices=devices,
            model=self._kept(files.model),
            data=tuple(files.data),
            inputs=tensors.get("inputs", ""),
            outputs=tensors.get("outputs", ""),
            seed=table.input.seed,
            dims=table.input.dims,
        )

    def _kept(self, content: bytes) -> str:
        digest = digest_of(content)
        self.blobs.setdefault(digest, content)
        return digest


def read_suites(paths: Sequence[Path]) -> Suite:
    suite = Suite()
    for path in paths:
        if not (tables := parse_suite(path, suite_text(path))):
            raise BadInput(f"{path}: it has no [[case]]; diffbench scaffold adds one")
        suite.add(path, tables)
    return suite


def suite_text(path: Path) -> str:
    if path.suffix == ".onnx" or path.is_dir() or path.stat().st_size > _MAX_SUITE_BYTES:
        raise BadInput(f"{path}: not a suite; diffbench scaffold makes one from a model")
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: a suite is a TOML file, saved as UTF-8; this is not") from None


def parse_suite(path: Path, text: str) -> list[CaseTable]:
    try:
        return msgspec.convert(tomllib.loads(text), _Document).case
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; write a path with / or in single quotes" if "\\" in text else ""
        raise BadInput(f"{path}: not TOML: {error}{hint}") from None
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {_explained(str(error))}") from None


def _explained(complaint: str) -> str:
    """msgspec's, in the terms of the file."""
    parts = _PLACE.fullmatch(complaint)
    assert parts
    cause, place = parts[1], parts[2] or ""
    if unknown := _UNKNOWN_KEY.fullmatch(cause):
        keys = _TABLES[place.rpartition(".")[2].partition("[")[0]].__struct_fields__
        cause = f"unknown key {unknown[1]!r}; {_suggestion(unknown[1], keys)}"
    cause = cause.replace("Object missing required field", "missing key")
    place = re.sub(r"^case\[(\d+)\]\.?", lambda found: f"case {int(found[1]) + 1}: ", place)
    return f"{place.removesuffix(': ')}: {cause}" if place else cause


def _suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(choices)}"


def _device_id(device: str) -> str:
    """A tool from elsewhere may have a device of its own, which goes by its UUID."""
    try:
        return DEVICE_IDS.get(device) or str(UUID(device))
    except ValueError:
        raise BadInput(f"unknown device {device!r}; {_suggestion(device, DEVICE_IDS)}") from None


def locate(folder: Path, written: str) -> Path:
    if re.search(r"[\x00-\x1f]", written):
        raise BadInput(f"the path {written!r} holds an escape; write it with / or in single quotes")
    return find(folder, written)


def _arguments(folder: Path, files: _Files) -> list[str]:
    """As `read_model` takes them."""
    if isinstance(files, dict):
        return [f"{name}={locate(folder, file)}" for name, file in files.items()]
    return [str(locate(folder, file)) for file in files]
