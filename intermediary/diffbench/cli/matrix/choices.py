"""Turns `--eval` and the flags after `--` into evals with their options."""

import re
import shlex
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NoReturn

from msgspec import inspect

from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import is_name

_ALL_AUTODIFF = "autodiff"
_FLAG = re.compile(r"--?[a-z]", re.IGNORECASE)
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
    choices, parsers = [], {}
    unused = groups = _grouped(flags)
    for label in _expanded(labels):
        name, *own = [label] if is_name(label) else plugins.command_of("eval", label)
        if name not in plugins.installed("eval") or label.startswith("$ "):
            if flags:
                plugins.command_of("eval", label)
            choices.append(Choice(label, f"{label} {shlex.join(flags)}" if flags else label))
            unused = []
        elif own or flags:
            parser = parsers[name] = _parser(name)
            known = [group for group in groups if parser.parse_known_args(group)[1] != group]
            unused = [group for group in unused if group not in known]
            options = parser.parse_args(own, parser.parse_args([*chain(*known)]))
            choices.append(Choice(label, name, vars(options)))
        else:
            choices.append(Choice(label, name))
    if parsers and {"-h", "--help"} & set(flags):
        print("\n".join(parser.format_help() for parser in parsers.values()), end="")
        raise SystemExit
    if unused:
        raise BadInput(f"no eval of this run takes {shlex.join(chain(*unused))} (see -- --help)")
    return choices


def _grouped(words: Sequence[str]) -> list[list[str]]:
    """Each flag with its values."""
    groups: list[list[str]] = []
    for word in words:
        if not groups or _FLAG.match(word):
            groups.append([])
        groups[-1].append(word)
    return groups


def _expanded(labels: Sequence[str]) -> Iterator[str]:
    for label in labels:
        first, space, rest = label.partition(" ")
        names = plugins.autodiff_evals() if first == _ALL_AUTODIFF else [first]
        yield from (name + space + rest for name in names)


def _parser(name: str) -> ArgumentParser:
    options_type = inspect.type_info(plugins.find("eval", name).load().options_type)
    assert isinstance(options_type, inspect.StructType)
    parser = _Parser(prog=name, add_help=False, allow_abbrev=False, argument_default=SUPPRESS)
    for option in options_type.fields:
        if terms := _terms(option.type):
            key = option.encode_name
            flag = f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}"
            parser.add_argument(flag, dest=key, **terms)
    return parser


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
