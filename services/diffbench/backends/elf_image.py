"""Loads an object file from TVM's code generator into this process, without a linker."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import platform
import struct
import sys
from typing import NamedTuple

CAN_LINK = sys.platform == "linux" and platform.machine() == "x86_64"


class CannotLinkError(Exception):
    """The object file needs more than `Image` does, so TVM's JIT has to take its kernels."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA, _SHT_NOBITS = 1, 2, 4, 8
_SHF_ALLOC = 2
_STT_OBJECT, _STT_FUNC = 1, 2
_R_PC32, _R_PLT32 = 2, 4
_R_GOTPCREL = (9, 41, 42)
# `jmp *2(%rip)` and padding. The address that follows doubles as the symbol's GOT entry.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
_STUB_SIZE = len(_JUMP) + 8

_process = ctypes.CDLL(None, use_errno=True) if CAN_LINK else None


@functools.cache
def _process_symbol(name: str) -> int:
    try:
        return ctypes.cast(getattr(_process, name), ctypes.c_void_p).value or 0
    except AttributeError:
        raise CannotLinkError(f"undefined symbol {name}") from None


class Image:
    """An x86-64 ELF object file, linked into this process for as long as this object lives.

    TVM's JIT runs LLVM's back end at its highest level whatever the target says, and that is
    most of a stock compile. Object files do honour the target's level, but TVM cannot load one
    without starting a linker.
    """

    def __init__(self, elf: bytes) -> None:
        if elf[:6] != b"\x7fELF\x02\x01" or struct.unpack_from("<HH", elf, 16) != (1, 62):
            raise CannotLinkError("not a relocatable x86-64 ELF file")
        (table,) = struct.unpack_from("<Q", elf, 40)
        (count,) = struct.unpack_from("<H", elf, 60)
        headers = struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])
        sections = [_Section(*header) for header in headers]

        def contents(section: _Section) -> bytes:
            return elf[section.offset : section.offset + section.size]

        # Unwind tables and TVM's empty start-up function are left behind.
        code = bytearray()
        starts: dict[int, int] = {}
        for index, section in enumerate(sections):
            if section.flags & _SHF_ALLOC and section.kind in (_SHT_PROGBITS, _SHT_NOBITS):
                code += bytes(-len(code) % max(section.alignment, 1))
                starts[index] = len(code)
                code += contents(section) if section.kind == _SHT_PROGBITS else bytes(section.size)

        (symbol_table,) = (section for section in sections if section.kind == _SHT_SYMTAB)
        symbols = list(struct.iter_unpack("<IBBHQQ", contents(symbol_table)))
        names = contents(sections[symbol_table.link])
        self._memory = mmap.mmap(-1, len(code) + _STUB_SIZE * len(symbols), mmap.MAP_PRIVATE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))

        def name_at(offset: int) -> str:
            return names[offset : names.index(0, offset)].decode()

        @functools.cache
        def position(symbol: int) -> int:
            name, info, _, section, value, _ = symbols[symbol]
            if section not in starts:
                return stub(_process_symbol(name_at(name)))
            if info & 15 == _STT_OBJECT and name_at(name).startswith("__"):
                # Kernels reach the runtime's function F through a pointer named __F.
                address = _process_symbol(name_at(name)[2:])
                struct.pack_into("<Q", code, starts[section] + value, address)
            return int(starts[section] + value)

        @functools.cache
        def stub(address: int) -> int:
            code.extend(_JUMP + struct.pack("<Q", address))
            return len(code) - _STUB_SIZE

        for section in sections:
            if section.kind != _SHT_RELA or section.info not in starts:
                continue
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                is_defined = symbols[symbol][3] in starts
                if kind == _R_PLT32 or (kind == _R_PC32 and is_defined):
                    destination = position(symbol)
                elif kind in _R_GOTPCREL:
                    entry = stub(base + position(symbol)) if is_defined else position(symbol)
                    destination = entry + len(_JUMP)
                else:
                    raise CannotLinkError(f"relocation of type {kind}")
                site = starts[section.info] + offset
                struct.pack_into("<i", code, site, destination + addend - site)

        self._memory.write(code)
        assert _process is not None
        size, protection = ctypes.c_size_t(len(self._memory)), mmap.PROT_READ | mmap.PROT_EXEC
        if _process.mprotect(ctypes.c_void_p(base), size, protection):
            raise CannotLinkError(os.strerror(ctypes.get_errno()))
        self.addresses = {
            name_at(name): base + starts[section] + value
            for name, info, _, section, value, _ in symbols
            if info & 15 == _STT_FUNC and section in starts
        }
