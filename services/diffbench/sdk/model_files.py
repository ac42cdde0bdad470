"""Reads a user's model and its data on the client, so that no service is ever told a path."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import numpy_helper

from diffbench.sdk.blobs import digest_of
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.path_guard import parts_of, refuse_paths_in
from diffbench.sdk.values import encode
from diffbench.sdk.written_paths import find

Array = NDArray[Any]

MODEL_FILE = "model.onnx"
# Protobuf's limit. A larger model keeps its weights in external data.
_MAX_MODEL_BYTES = 2**31 - 1
_LFS_POINTER = b"version https://git-lfs"
# What is brought in place of a model, by its first bytes.
_OTHER_FORMATS = {
    _LFS_POINTER: "a Git LFS pointer, not the model; run git lfs pull",
    b"PK\x03\x04": "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX",
    b"\x1f\x8b": "a gzip file; unpack it",
    b"....ORTM": "in ONNX Runtime's own format; give the .onnx file that it was made from",
}
# The strings that travel in requests and reports, where the protocol takes only UTF-8.
_NAME_FIELDS = {
    "NodeProto": ("op_type", "domain"),
    "TensorProto": ("name",),
    "ValueInfoProto": ("name",),
    "Dimension": ("dim_param",),
}


@dataclass(frozen=True)
class ModelFiles:
    name: str
    # The location of each external tensor is a key of `data`.
    model: bytes
    data: Mapping[str, Path]
    # Each has "inputs" and perhaps "outputs": a serialized Value that holds tensors by name.
    data_sets: Sequence[Mapping[str, bytes]]


def model_paths(path: Path) -> list[Path]:
    """`path` itself, or the cases inside a folder of cases, such as a campaign's findings."""
    if not path.is_dir() or model_file(path).exists():
        return [path]
    if cases := sorted(
        case for case in path.glob("*/") if case.is_dir() and model_file(case).exists()
    ):
        return cases
    raise BadInput(f"{path}: the folder has no {MODEL_FILE}, nor folders that have one")


def model_file(path: Path) -> Path:
    """A folder's only model may have a name of its own, if data sets lie beside it."""
    if not path.is_dir():
        return path
    # macOS adds a hidden twin to each file that it packs.
    found = list(path.glob("[!.]*.onnx")) if data_set_folders(path) else []
    return found[0] if len(found) == 1 else path / MODEL_FILE


def data_set_folders(path: Path) -> list[Path]:
    is_layout_file = path.name == MODEL_FILE and not path.is_dir()
    return numbered(path.parent if is_layout_file else path, "test_data_set_*")


def read_model(
    path: Path, inputs: Sequence[str] = (), outputs: Sequence[str] | None = None
) -> ModelFiles:
    """`path` is an ONNX file, or a folder in ONNX's test layout.

    Each of `inputs` is `FILE` or `NAME=FILE`. They take the place of a folder's own data sets.
    So does a list of expected `outputs`, in the same form, even if it is empty.
    """
    file = model_file(path)
    try:
        content = read_bounded(file)
        model = parse_model(file, content)
        data = _adopt_external_data(model, file)
        if inputs or outputs is not None:
            given = {"input": inputs, "output": outputs}
            data_sets = [{f"{p}s": _given(model, p, files) for p, files in given.items() if files}]
        else:
            data_sets = [_data_set(model, folder) for folder in data_set_folders(path)]
    except OSError as error:
        raise BadInput(f"{error.filename or file}: {error.strerror or error}") from None
    content = model.SerializeToString() if data else content
    refuse_paths_in(model, data)
    encoded = [
        {part: encode(tensors).SerializeToString(deterministic=True) for part, tensors in s.items()}
        for s in data_sets
    ]
    # A file's name need not be valid Unicode, and the protocol's strings must.
    name = str(path).encode(errors="surrogateescape").decode(errors="replace")
    return ModelFiles(name, content, data, encoded)


def read_bounded(file: Path) -> bytes:
    if file.stat().st_size > _MAX_MODEL_BYTES:
        raise BadInput(f"{file}: an ONNX file holds at most 2 GiB; save it with external data")
    with file.open("rb") as stream:
        return stream.read(_MAX_MODEL_BYTES)


def parse_model(file: Path, content: bytes) -> onnx.ModelProto:
    if not content:
        raise BadInput(f"{file}: the file is empty")
    for start, kind in _OTHER_FORMATS.items():
        if re.match(start, content, re.DOTALL):
            raise BadInput(f"{file}: this is {kind}")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    # A model's first field is its IR version, and its opsets follow its graph.
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        began_well = content[0] == 0x08 and model.ir_version < onnx.IR_VERSION + 16
        cause = "the ONNX model is truncated or damaged" if began_well else "not an ONNX model"
        raise BadInput(f"{file}: {cause}")
    if name := undecodable_name(model):
        raise BadInput(f"{file}: the name {name!r} is not UTF-8")
    return model


def undecodable_name(model: onnx.ModelProto) -> bytes | None:
    """Protobuf hands such a string over as bytes."""
    for part in parts_of(model):
        names = [getattr(part, field) for field in _NAME_FIELDS.get(part.DESCRIPTOR.name, ())]
        if isinstance(part, onnx.NodeProto):
            names += [*part.input, *part.output]
        if found := [name for name in names if isinstance(name, bytes)]:
            return found[0]
    return None


def _adopt_external_data(model: onnx.ModelProto, file: Path) -> dict[str, Path]:
    """Replaces each location with its file's digest."""
    digests: dict[str, tuple[str, Path]] = {}
    for tensor in parts_of(model):
        if not isinstance(tensor, onnx.TensorProto) or tensor.data_location != tensor.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        # Protobuf hands over bytes if it is not UTF-8.
        location = os.fsdecode(entries.get("location", ""))
        if location not in digests:
            path = _data_file(file, location)
            digests[location] = digest_of(path), path
        _check_extent(digests[location][1], entries)
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=digests[location][0])
        for key in ("offset", "length"):
            if key in entries:
                tensor.external_data.add(key=key, value=entries[key])
    return dict(digests.values())


def _data_file(file: Path, location: str) -> Path:
    """A model from a stranger must not make the client upload the user's other files."""
    path = find(file.parent, location.replace("\0", "")).resolve()
    # In a download cache, the model and its data are both links into one other folder.
    homes = (file.parent.resolve(), file.resolve().parent)
    if not any(path.is_relative_to(home) for home in homes):
        raise BadInput(f"{file}: its external data {location!r} is outside its folder")
    if not path.is_file():
        raise BadInput(f"{file}: its external data file {location!r} is missing")
    with path.open("rb") as stream:
        # Small tensors fit in a pointer's text, and would be read from it.
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise BadInput(f"{path}: this is {_OTHER_FORMATS[_LFS_POINTER]}")
    return path


def _check_extent(path: Path, entries: Mapping[str, str]) -> None:
    numbers = [str(entries.get(key, 0)) for key in ("offset", "length")]
    if not all(map(str.isdecimal, numbers)):
        raise BadInput(f"{path}: the model gives {numbers} as an offset and a length in it")
    if (size := path.stat().st_size) < (end := sum(map(int, numbers))):
        raise BadInput(f"{path}: the external data is truncated: {size:,} of {end:,} bytes")


def _input_names(model: onnx.ModelProto) -> list[str]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [info.name for info in model.graph.input if info.name not in constants]


def numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=_number)


def _number(path: Path) -> int:
    return int(re.sub(r"\D", "", path.stem) or 0)


def _data_set(model: onnx.ModelProto, folder: Path) -> dict[str, dict[str, Array]]:
    graph = model.graph
    data_set = {}
    for part, ports, positional in (
        ("input", graph.input, _input_names(model)),
        ("output", graph.output, [info.name for info in graph.output]),
    ):
        kinds = {info.name: info.type.WhichOneof("value") for info in ports}
        tensors = {}
        for file in folder.glob(f"{part}_*.pb"):
            by_position = positional[_number(file)] if _number(file) < len(positional) else ""
            if kinds.get(by_position) not in (None, "tensor_type"):
                raise BadInput(f"{file}: {by_position!r} is not a tensor, and only those are read")
            name, array = _read_tensor(file)
            if name not in kinds and not by_position:
                raise BadInput(f"{file}: the model has only {len(positional)} {part}s")
            tensors[name if name in kinds else by_position] = array
        if tensors:
            data_set[f"{part}s"] = tensors
    return data_set


def _given(model: onnx.ModelProto, part: str, arguments: Sequence[str]) -> dict[str, Array]:
    """A tensor with no name, or one that the model does not know, fills the next free port."""
    declared = [info.name for info in getattr(model.graph, part)]
    named: dict[str, Array] = {}
    unnamed: list[tuple[Path, Array]] = []
    for argument in arguments:
        name, _, rest = argument.partition("=")
        name, file = (
            (name, Path(rest)) if rest and not Path(argument).exists() else ("", Path(argument))
        )
        for own_name, array in _read_arrays(file):
            key = name or next((n for n in (own_name, file.stem) if n in declared), "")
            if file.suffix.lower() == ".npz" and not re.fullmatch(r"arr_\d+", own_name):
                key = name or own_name
            if key in named:
                raise BadInput(f"{file}: {part} {key!r} is given twice")
            if key:
                named[key] = array
            else:
                unnamed.append((file, array))
    if part == "output" and (unknown := named.keys() - declared):
        raise BadInput(f"the model has no output {min(unknown)!r}; it has {', '.join(declared)}")
    ports = declared if part == "output" else _input_names(model)
    free = [name for name in ports if name not in named]
    if len(unnamed) > len(free):
        raise BadInput(f"{unnamed[len(free)][0]}: the model has no {part} left for it")
    return named | {name: array for name, (_, array) in zip(free, unnamed, strict=False)}


def _read_arrays(file: Path) -> list[tuple[str, Array]]:
    suffix = file.suffix.lower()
    if suffix == ".pb":
        return [_read_tensor(file)]
    if suffix not in (".npy", ".npz"):
        raise BadInput(f"{file}: an input is a .pb, .npy or .npz file")
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = [("", loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise BadInput(f"{file}: not a whole NumPy file of plain arrays") from None
    except MemoryError:
        raise BadInput(
            f"{file}: its header declares an array that does not fit in memory"
        ) from None
    return [(name, _portable(file, array)) for name, array in arrays]


def _portable(file: Path, array: object) -> Array:
    if not isinstance(array, np.ndarray):
        raise BadInput(f"{file}: not a whole NumPy file of plain arrays")
    if array.dtype.kind == "V":
        raise BadInput(
            f"{file}: it holds records, or a type that NumPy files cannot name, such as "
            "bfloat16; save the tensor as a .pb file"
        )
    try:
        return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    except UnicodeDecodeError:
        raise BadInput(f"{file}: its strings are not UTF-8") from None


def _read_tensor(file: Path) -> tuple[str, Array]:
    try:
        tensor = onnx.TensorProto.FromString(file.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError("its data is external")
        return tensor.name, numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{file}: not a whole ONNX tensor ({first_line(error)})") from None
