"""What makes results one series: their identifiers, as the store's rules read them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from diffbench.sdk import identity
from diffbench.sdk.errors import BadInput

Identifiers = Mapping[str, Any]

_TOOLS_SHARE = ("tool_id", "target_device_id")
_DIGITS = 16


class Keys(NamedTuple):
    series: str
    # Shared by the series that put the same question to other tools, or on other machines.
    workload: str
    # The tool with its settings, threads and device.
    tool: str


def key_of(identifiers: Identifiers) -> str:
    try:
        return identity.digest(identifiers)[:_DIGITS]
    except (TypeError, ValueError) as error:
        raise BadInput(f"an identifier is not made of strings and numbers: {error}") from None


def keys_of(identifiers: Identifiers, machine: str) -> Keys:
    """Stored rows depend on this form, so it must never change."""
    workload = key_of({k: v for k, v in identifiers.items() if k not in _TOOLS_SHARE})
    tool = key_of({k: v for k, v in identifiers.items() if k in _TOOLS_SHARE})
    return Keys(key_of({"workload": workload, "tool": tool, "machine": machine}), workload, tool)


def flattened(identifiers: Identifiers, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each identifier and each of its parts, under its name with dots."""
    for key, value in identifiers.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


@dataclass(frozen=True)
class Rules:
    defaults: Mapping[str, str] = field(default_factory=dict)
    dropped: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.defaults or self.dropped)

    def keys(self, identifiers: Identifiers, machine: str = "") -> Keys:
        """A value at its default counts as absent, so a new identifier leaves old keys alone."""
        return keys_of(self._essential(identifiers, ""), machine)

    def shown(self, identifiers: Identifiers) -> dict[str, Any]:
        """Without those that are dropped, and with the defaults under their full names."""
        essential = self._essential(identifiers, "")
        present = dict(flattened(essential))
        return essential | {k: v for k, v in self.defaults.items() if k not in present}

    def _essential(self, identifiers: Identifiers, prefix: str) -> dict[str, Any]:
        kept = {}
        for key, value in identifiers.items():
            name = prefix + key
            is_default = name in self.defaults and self.defaults[name] == _as_text(value)
            if not is_default and name not in self.dropped:
                kept[key] = self._essential(value, f"{name}.") if isinstance(value, dict) else value
        return kept


@dataclass(frozen=True)
class Grouping:
    """The stored series under some rules. Never changed, so threads may share it."""

    rules: Rules = field(default_factory=Rules)
    # By stored series. Empty while there is no rule.
    keys: Mapping[str, Keys] = field(default_factory=dict)
    # The stored series that make up each one that users see.
    members: Mapping[str, list[str]] = field(default_factory=dict)

    def series_of(self, stored_id: str) -> str:
        return self.keys[stored_id].series if stored_id in self.keys else stored_id

    def members_of(self, series_id: str) -> list[str]:
        """Also takes the ID that a series had before a rule joined it to others."""
        return self.members.get(self.series_of(series_id), [series_id])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else identity.canonical(value)
