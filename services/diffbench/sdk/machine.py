"""The machine, and what this process may use of it."""

import hashlib
import math
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from diffbench.sdk.errors import encodable
from diffbench.v1.history_pb2 import Machine
from diffbench.v1.tool_pb2 import Host

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CPUS = Path("/proc/cpuinfo")
_GPUS = Path("/proc/driver/nvidia/gpus")
# Hypervisors give many generations one name, so the numbers count too. ARM has only the last two.
_CPU_NUMBERS = ("cpu family", "model", "CPU implementer", "CPU part")


def cores() -> int:
    """In a container, these can be far fewer than the process sees."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        return max(min(count or 1, quota // period), 1)
    return count or 1


def describe() -> Machine:
    """DIFFBENCH_MACHINE names it, for people who know which machines are alike."""
    return Machine(
        name=encodable(os.environ.get("DIFFBENCH_MACHINE", "").strip()),
        cpu=cpu_model(_CPUS.read_text()) if _CPUS.exists() else platform.processor(),
        cores=cores(),
        memory_gib=nominal_gib(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")),
        os=platform.system(),
        architecture=platform.machine(),
        gpus=sorted(_field(gpu.read_text(), "Model") for gpu in _GPUS.glob("*/information")),
    )


def host() -> Host:
    """Containers have host names of their own, but share their kernel's boot ID."""
    name = _BOOT_ID.read_text() if _BOOT_ID.exists() else platform.node()
    key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
    return Host(id=key, machine=describe().SerializeToString())


def cpu_model(cpuinfo: str) -> str:
    numbers = "/".join(filter(None, (_field(cpuinfo, name) for name in _CPU_NUMBERS)))
    return f"{_field(cpuinfo, 'model name')} {numbers and f'({numbers})'}".strip()


def nominal_gib(size: int) -> int:
    """Up to the next of 1 to 8, 10, 12, 14, 16, 20...: each kernel keeps a different share."""
    gib = math.ceil(size / 2**30)
    step = 1 << max(gib.bit_length() - 3, 0)
    return math.ceil(gib / step) * step


def _field(text: str, name: str) -> str:
    found = re.search(rf"^{name}[ \t]*:(.*)", text, re.MULTILINE)
    return " ".join(found[1].split()) if found else ""
