import pytest

from diffbench.history.keys import keys_of
from diffbench.sdk import machine
from diffbench.sdk.identity import machine_id, machine_name
from diffbench.v1.history_pb2 import Machine

X86 = "cpu family\t: 23\nmodel\t\t: {}\nmodel name\t: AMD  EPYC\nmicrocode\t: {}\ncpu MHz\t\t: {}\n"


def test_a_cpu_is_its_model_and_not_its_clock_or_microcode():
    models = [X86.format(49, "0x1", 2245.7), X86.format(49, "0x2", 3100.1), X86.format(1, "0x1", 1)]
    arm = "BogoMIPS\t: 50.00\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n"
    assert list(map(machine.cpu_model, [*models, arm])) == [
        *("AMD EPYC (23/49)", "AMD EPYC (23/49)", "AMD EPYC (23/1)", "(0x41/0xd0c)")
    ]


@pytest.mark.parametrize("sold", [1, 4, 7, 12, 16, 20, 48, 64, 96, 384, 1024])
def test_the_kernels_share_of_memory_does_not_change_its_size(sold):
    assert {machine.nominal_gib(int(sold * 2**30 * seen)) for seen in (0.94, 0.98, 1)} == {sold}


def test_a_name_overrides_the_description(monkeypatch):
    monkeypatch.delenv("DIFFBENCH_MACHINE", raising=False)
    described = machine.describe()
    assert described.cores and described.memory_gib and described.os in machine_name(described)
    monkeypatch.setenv("DIFFBENCH_MACHINE", "ci")
    assert machine_id(machine.describe()) == machine_id(Machine(name="ci")) != machine_id(described)
    assert (machine_id(Machine()), machine_name(Machine())) == ("", "unknown")


def test_stored_keys_never_change():
    key = machine_id(Machine(cpu="c", cores=2, memory_gib=8, os="Linux", architecture="x86_64"))
    identifiers = {"model_id": "m", "input_id": {"n": 1}, "tool_id": {"tool": "t"}}
    assert (key, keys_of(identifiers, key).series) == ("f953d962f9b2", "f17a015e935550fe")
