"""Stable keys for sets of identifiers."""

import hashlib
import json
from collections.abc import Mapping

from diffbench.sdk.errors import encodable
from diffbench.sdk.values import encode_struct
from diffbench.v1.history_pb2 import Machine
from diffbench.v1.result_pb2 import BenchmarkCase, Participant

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode

_MACHINE_FIELDS = ("cpu", "cores", "memory_gib", "os", "architecture")
_SHORT_DIGITS = 12


def digest(identifiers: Mapping[str, object]) -> str:
    """SHA-256 of the canonical form: JSON with sorted keys, no spaces and only ASCII.

    Stored keys and finding IDs depend on this form, so it must never change.
    """
    return hashlib.sha256(canonical(identifiers).encode()).hexdigest()


def short_id(parts: Mapping[str, object]) -> str:
    """For people to type, as in a file of known faults."""
    return digest(parts)[:_SHORT_DIGITS]


def fault_id(tool_id: str, model_digest: str, verdict: str) -> str:
    """The same in `check`, `latency` and `compare`, so that marking it once covers all three."""
    return short_id({"tool": tool_id, "model": model_digest, "verdict": verdict})


def benchmark_case(
    name: str, *, model_id: object, input_id: object, expected_output_id: object
) -> BenchmarkCase:
    """Each identifier is a string, or a dict of the identifiers of its parts."""
    identifiers = {
        "model_id": model_id,
        "input_id": input_id,
        "expected_output_id": expected_output_id,
    }
    return BenchmarkCase(name=encodable(name), identifiers=encode_struct(identifiers))


def tool_identifiers(tool: Participant) -> dict[str, object]:
    """The tool's share of a result's key. Its version is a point in the series, so it is left out.

    So are settings at their default: a tool that gains a setting keeps its series.
    """
    described = tool.description
    defaults = {setting.name: setting.default_value for setting in described.settings}
    settings = {key: value for key, value in tool.settings.items() if value != defaults.get(key)}
    return {
        "tool_id": {"tool": described.id, "settings": settings, "threads": described.threads},
        "target_device_id": described.device.id,
    }


def machine_id(machine: Machine) -> str:
    """Empty if nothing is known of it. Stored series depend on this form too."""
    facts = {name: getattr(machine, name) for name in _MACHINE_FIELDS} | {"gpus": [*machine.gpus]}
    facts = {"name": machine.name} if machine.name else {k: v for k, v in facts.items() if v}
    return short_id(facts) if facts else ""


def machine_handle(machine: Machine) -> str:
    """Short enough for a table's column."""
    return machine.name or machine.id or "unknown"


def machine_name(machine: Machine) -> str:
    """For people."""
    parts = [
        machine.cpu,
        machine.cores and f"{machine.cores} core{'s' * (machine.cores > 1)}",
        machine.memory_gib and f"{machine.memory_gib} GiB",
        f"{machine.os} {machine.architecture}".strip(),
        *machine.gpus,
    ]
    return machine.name or ", ".join(part for part in parts if part) or "unknown"
