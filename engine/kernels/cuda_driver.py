"""Making the NVIDIA driver loadable under the name that Quadrants asks for.

torch loads `libcuda.so.1`. Quadrants loads `libcuda.so`, a development link that WSL and many
containers lack, or that names the CUDA toolkit's non-functional stub.
"""

import ctypes
import functools
import struct
import sys
import tempfile

_ALIAS_NAME, _DRIVER_NAME = b"libcuda.so", b"libcuda.so.1"

# Constants of the System V ABI, as in elf.h.
_ET_DYN, _EM_X86_64 = 3, 62
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _PF_READ_WRITE = 1, 2, 0x6474E551, 6
_DT_NULL, _DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB = 0, 1, 4, 5, 6
_DT_STRSZ, _DT_SYMENT, _DT_SONAME = 10, 11, 14
_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_PROGRAM_HEADER, _DYNAMIC_ENTRY = struct.Struct("<IIQQQQQQ"), struct.Struct("<QQ")
_PROGRAM_HEADER_COUNT, _SYMBOL_SIZE, _PAGE_SIZE = 3, 24, 4096


@functools.cache
def alias_driver_library() -> None:
    """On Linux, make `dlopen("libcuda.so")` resolve to `libcuda.so.1` in this process.

    The dynamic loader matches a name against loaded libraries' sonames before it searches the
    disk, and `dlsym` searches a library's dependencies. So loading an empty library with that
    soname, which depends on the driver, is enough. A symbolic link would need LD_LIBRARY_PATH,
    which is read only when the process starts.

    Raises OSError if the driver is not installed.
    """
    if sys.platform == "linux":
        with tempfile.NamedTemporaryFile(suffix=".so", buffering=0) as file:
            file.write(_build_empty_library(_ALIAS_NAME, _DRIVER_NAME))
            ctypes.CDLL(file.name)


def _build_empty_library(soname: bytes, dependency: bytes) -> bytes:
    """Return an x86-64 ELF shared object with no code. Quadrants has CUDA only on x86-64."""
    strings = b"\0" + soname + b"\0" + dependency + b"\0"
    hash_table = struct.pack("<4I", 1, 1, 0, 0)  # one empty bucket, and the null symbol's chain
    symbols_offset = _FILE_HEADER.size + _PROGRAM_HEADER_COUNT * _PROGRAM_HEADER.size
    hash_offset = symbols_offset + _SYMBOL_SIZE
    strings_offset = hash_offset + len(hash_table)
    tables = bytes(_SYMBOL_SIZE) + hash_table + strings + bytes(-len(strings) % 8)
    entries = {
        _DT_SONAME: 1,
        _DT_NEEDED: len(soname) + 2,
        _DT_SYMTAB: symbols_offset,
        _DT_SYMENT: _SYMBOL_SIZE,
        _DT_HASH: hash_offset,
        _DT_STRTAB: strings_offset,
        _DT_STRSZ: len(strings),
        _DT_NULL: 0,
    }
    dynamic = b"".join(_DYNAMIC_ENTRY.pack(*entry) for entry in entries.items())
    dynamic_offset = symbols_offset + len(tables)
    segments = (
        (_PT_LOAD, 0, dynamic_offset + len(dynamic), _PAGE_SIZE),
        (_PT_DYNAMIC, dynamic_offset, len(dynamic), 8),
        (_PT_GNU_STACK, 0, 0, 16),  # without it, the loader would make the stack executable
    )
    program_headers = b"".join(
        _PROGRAM_HEADER.pack(kind, _PF_READ_WRITE, offset, offset, offset, size, size, alignment)
        for kind, offset, size, alignment in segments
    )
    file_header = _FILE_HEADER.pack(
        b"\x7fELF\x02\x01\x01",  # 64-bit, little-endian, version 1
        *(_ET_DYN, _EM_X86_64, 1),  # type, machine, version
        *(0, _FILE_HEADER.size, 0, 0),  # entry point, program and section header offsets, flags
        *(_FILE_HEADER.size, _PROGRAM_HEADER.size, _PROGRAM_HEADER_COUNT),
        *(0, 0, 0),  # no sections
    )
    return file_header + program_headers + tables + dynamic
