"""Turns `--eval` and the flags after `--` into evals with their options."""

import shlex
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from msgspec import inspect

from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import is_name

_ALL_AUTODIFF = "autodiff"
_SCALARS = {inspect.IntType: int, inspect.FloatType: float, inspect.StrType: str}


@dataclass(frozen=True)
class Choice:
    # As the user wrote it, such as "lse -n 10".
    label: str
    # What a bench calls it: a name, or a command.
    service: str
    options: dict[str, Any] = field(default_factory=dict)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{self.prog}: {message}")


def choose(labels: Sequence[str], flags: Sequence[str]) -> list[Choice]:
    """Each eval takes those of the flags that it has. A command is handed all of them."""
    choices, unused = [], list(flags)
    for label in _expanded(labels):
        name, *own = [label] if is_name(label) else plugins.command_of("eval", label)
        if name in plugins.installed("eval") and not label.startswith("$ "):
            options, others = _parse(name, own, flags) if own or flags else ({}, [])
            choices.append(Choice(label, name, options))
            unused = [word for word in unused if word in others]
        elif flags:
            plugins.command_of("eval", label)
            choices.append(Choice(label, f"{label} {shlex.join(flags)}"))
            unused = []
        else:
            choices.append(Choice(label, label))
    if unused:
        raise BadInput(f"no eval of this run takes {shlex.join(unused)} (see -- --help)")
    return choices


def _expanded(labels: Sequence[str]) -> list[str]:
    names = (plugins.autodiff_evals() if label == _ALL_AUTODIFF else [label] for label in labels)
    return [name for group in names for name in group]


def _parse(
    name: str, own: Sequence[str], shared: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Returns the options, and the shared words that this eval does not know."""
    options_type = inspect.type_info(plugins.find("eval", name).load().options_type)
    assert isinstance(options_type, inspect.StructType)
    parser = _Parser(prog=name, allow_abbrev=False, argument_default=SUPPRESS)
    for option in options_type.fields:
        if terms := _terms(option.type):
            key = option.encode_name
            flag = f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}"
            parser.add_argument(flag, dest=key, **terms)
    options, others = parser.parse_known_args(shared)
    return vars(parser.parse_args(own, options)), others


def _terms(kind: inspect.Type) -> dict[str, Any]:
    """Arguments for argparse, or none for a type that has no flag. The eval checks the bounds."""
    match kind:
        case inspect.Metadata(type=inner, extra_json_schema=schema):
            about = (schema or {}).get("description", "").replace("%", "%%")
            return (terms := _terms(inner)) and terms | {"help": about}
        case inspect.UnionType(types=[inner, inspect.NoneType()]):
            return _terms(inner)
        case inspect.ListType(item_type=inner) | inspect.VarTupleType(item_type=inner):
            return (terms := _terms(inner)) and terms | {"nargs": "+"}
        case inspect.BoolType():
            return {"action": "store_true"}
        case inspect.LiteralType(values=values):
            return {"choices": values, "type": type(values[0])}
    return {"type": _SCALARS[type(kind)]} if type(kind) in _SCALARS else {}
