"""Finds tools and evals by name, without importing them.

Our own backends and evals are found in their source, so a new module needs no other edit. Any
package adds more through entry points.
"""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import is_name

Kind = Literal["tool", "eval"]

# Set in a tool's environment as a hint: it need not get ready for modules that go by name.
ONLY_MODELS = "DIFFBENCH_ONLY_MODELS"

_PACKAGES = {"tool": "diffbench.backends", "eval": "diffbench.evals"}
# A class whose body states an id and a name. Parsing with `ast` would slow every process's start.
_BODY = r"(?:(?:[ )].*)?\n)*?"
_DECLARATION = re.compile(rf'\nclass (\w+)\(.*\n(?={_BODY}    id = "){_BODY}    name = "(.+?)"')


def installed(kind: Kind) -> Mapping[str, EntryPoint]:
    return _scan(kind, tuple(sys.path))


@cache
def _scan(kind: Kind, search_path: tuple[str, ...]) -> Mapping[str, EntryPoint]:
    """It reads every installed package's metadata, so it is done once for each search path."""
    group = f"diffbench.{kind}s"
    points = [*entry_points(group=group), *_declared_in(_PACKAGES[kind], group)]
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def _declared_in(package: str, group: str) -> Iterator[EntryPoint]:
    spec = find_spec(package)
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    for file in folder.rglob("*.py"):
        parts = file.relative_to(folder).with_suffix("").parts
        # Not the copies that editors leave, such as .ipynb_checkpoints/tvm-checkpoint.py.
        if not all(map(str.isidentifier, parts)):
            continue
        for class_name, name in _DECLARATION.findall(file.read_text("utf-8")):
            module = ".".join([package, *parts]).removesuffix(".__init__")
            yield EntryPoint(name, f"{module}:{class_name}", group)


def autodiff_evals() -> list[str]:
    points = installed("eval").values()
    return [point.name for point in points if point.module.startswith("diffbench.evals.autodiff.")]


def take_only_models(evals: Sequence[str]) -> bool:
    """Whether these are all known not to be GradBench's kind of eval."""
    return bool(evals) and set(evals) <= installed("eval").keys() - set(autodiff_evals())


def command_of(kind: Kind, label: str) -> list[str]:
    """The words of a command that speaks GradBench's JSON, or none for an installed name."""
    if is_name(label):
        if label not in installed(kind) and shutil.which(label):
            return [label]
        find(kind, label.partition(":")[0])
        return []
    if set(label.split(",")) <= installed(kind).keys():
        raise BadInput(f"{kind} {label!r} is a list; give --{kind} once for each")
    try:
        # GradBench marks a command with a dollar sign.
        words = shlex.split(label.removeprefix("$ "))
    except ValueError as error:
        raise BadInput(f"{kind} {label!r} is not a command: {str(error).lower()}") from None
    if not words:
        raise BadInput(f"{kind} {label!r} is not a command: it has no words")
    return words


def find(kind: Kind, name: str) -> EntryPoint:
    points = installed(kind)
    if name not in points:
        raise BadInput(
            f"unknown {kind} {name!r}; the {kind}s are {', '.join(points)}, and one of your own "
            f"must be installed with an entry point in diffbench.{kind}s"
        )
    return points[name]
