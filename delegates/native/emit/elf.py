"""Turns LLVM's object file for one function into machine code that runs at any aligned address.

A kernel calls nothing, and refers only to its own constants, so a few kinds of relocation are all that it can have.
With this done once, a warm start needs no linker, and so no LLVM.
"""

import struct
from typing import NamedTuple

CODE_ALIGNMENT = 64
_SECTION_HEADER, _SYMBOL, _RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_PROGRAM_BITS, _RELOCATIONS = 1, 4  # types of section
_IS_LOADED, _IS_CODE = 2, 4  # flags of a section
_X86_RELATIVE = (2, 4)  # PC32 and PLT32
_ARM_PAGE = 275  # ADR_PREL_PG_HI21
_ARM_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # ADD and LDST*_ABS_LO12_NC, with their shifts
_ARM_ADR, _ARM_REACH, _PAGE = 0x10000000, 2**20, 4096


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # for relocations: the symbol table
    info: int  # for relocations: the section that they change
    alignment: int
    entry_size: int


def machine_code(elf: bytes) -> bytes:
    """The function comes first, and its constants follow."""
    (first,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*_SECTION_HEADER.unpack_from(elf, first + k * _SECTION_HEADER.size)) for k in range(count)]
    loaded = [k for k, section in enumerate(sections) if section.type == _PROGRAM_BITS and section.flags & _IS_LOADED]
    code, starts = bytearray(), {}
    for index in sorted(loaded, key=lambda k: not sections[k].flags & _IS_CODE):
        starts[index] = len(code)
        code += _contents(elf, sections[index])
        code += bytes(-len(code) % CODE_ALIGNMENT)
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(_contents(elf, section)):
                _, _, _, owner, value, _ = _SYMBOL.unpack_from(
                    elf, sections[section.link].offset + symbol * _SYMBOL.size
                )
                if owner not in starts:
                    raise RuntimeError("LLVM made a kernel that calls a library")
                _relocate(code, kind, at=starts[section.info] + offset, target=starts[owner] + value + addend)
    return bytes(code)


def _contents(elf: bytes, section: _Section) -> bytes:
    return elf[section.offset : section.offset + section.size]


def _relocate(code: bytearray, kind: int, at: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", code, at)
    to_page = target - target % _PAGE - at
    if kind in _X86_RELATIVE:
        word = (target - at) % 2**32
    elif kind == _ARM_PAGE and abs(to_page) < _ARM_REACH:
        # ADRP would tie the code to the start of a page. ADR finds the same "page", counted from the code's own start.
        word = _ARM_ADR | (to_page & 3) << 29 | (to_page >> 2 & 0x7FFFF) << 5 | word & 31
    elif kind in _ARM_WITHIN_PAGE:
        word |= target % _PAGE >> _ARM_WITHIN_PAGE[kind] << 10
    else:
        raise RuntimeError(f"LLVM made a kernel with a relocation of kind {kind}")
    struct.pack_into("<I", code, at, word)
