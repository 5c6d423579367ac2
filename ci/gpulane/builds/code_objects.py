"""Finds the GPU code in a binary, and tells which GPUs it runs on.

Code is found by the headers of its containers, wherever they lie: a library, a static archive and a C array
all embed them unchanged.
"""

import mmap
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gpulane.model.project import Architecture, Vendor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Buffer = bytes | mmap.mmap

ELF = b"\x7fELF"
FAT_BINARY = b"\x50\xed\x55\xba"
BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_BUNDLE = b"CCOB"

_EM_CUDA, _EM_AMDGPU = 190, 224
_FAT_KINDS: dict[int, Literal["ptx", "binary"]] = {1: "ptx", 2: "binary"}  # others must be linked first
_FAT_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_COMPRESSED_HEADERS = {
    1: "<8xI8x",
    2: "<8xII8x",
    3: "<8xQQ8x",
}  # by version: its size, if told, and unpacked size
_LONGEST_INDEX = 1 << 20
_CODE_SECTIONS = {b".nv_fatbin", b".hip_fatbin", b".rocm_kpack_ref", b".llvm.offloading"}
_AMD_TARGET = re.compile(
    rb"amdhsa-[a-z]*-(gfx[0-9a-f]+(?:(?:-[0-9]+)?-generic)?|amdgcnspirv)((?::(?:xnack|sramecc)[+-])*)"
)
_AMD_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx94.|gfx950",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
    "gfx12-5-generic": "gfx125.",
    "amdgcnspirv": "gfx.*",
}


@dataclass(frozen=True, order=True)
class CodeObject:
    vendor: Vendor
    target: str  # "sm_90a", "compute_80" for PTX, "gfx942:xnack+"

    def runs_on(self, arch: Architecture) -> bool:
        if self.vendor != arch.vendor:
            return False
        return (_runs_on_amd if self.vendor == "amd" else _runs_on_nvidia)(self.target, arch.compiler_target)


@dataclass
class Contents:
    code: set[CodeObject] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)  # the reasons


def _runs_on_amd(code: str, gpu: str) -> bool:
    (name, *features), (gpu_name, *gpu_features) = code.split(":"), gpu.split(":")
    opposed = any(ours[:-1] == theirs[:-1] and ours != theirs for ours in features for theirs in gpu_features)
    return bool(re.fullmatch(_AMD_FAMILIES.get(name, name), gpu_name)) and not opposed


def _runs_on_nvidia(code: str, gpu: str) -> bool:
    made, has = re.fullmatch(r"(\w+)_(\d+)([af]?)", code), re.match(r"(\d+)\.(\d)", gpu)
    if not (made and has):
        return False
    ours, theirs = int(made[2]), int(has[1] + has[2])
    if made[3] == "a":
        return ours == theirs
    # Plain PTX is compiled for any later GPU. All else stays within its major version.
    return ours <= theirs and (ours // 10 == theirs // 10 or (made[1] == "compute" and not made[3]))


def read_binary(data: Buffer) -> Contents:
    readers: dict[bytes, Callable[[Buffer, int], Iterator[CodeObject]]] = {
        FAT_BINARY + b"\x01\x00\x10\x00": _fat_binary,
        BUNDLE: _bundle,
        COMPRESSED_BUNDLE: _compressed_bundle,
    }
    contents = Contents()
    for magic, read in readers.items():
        _read_each(data, magic, read, contents)
    if not contents.code:  # a container's own account of its code is the better one
        _read_each(data, ELF + b"\x02\x01", _device_elf, contents)
    if not (contents.code or contents.unreadable):
        sections = _CODE_SECTIONS.intersection(_section_names(data))
        contents.unreadable |= {f"its section {name.decode()} is in an unknown format" for name in sections}
    return contents


def read_ptx(text: bytes) -> Contents:
    targets = re.findall(rb"^\s*\.target\s+sm_(\d+[af]?)", text, re.MULTILINE)
    return Contents({CodeObject("nvidia", f"compute_{target.decode()}") for target in targets})


def _read_each(
    data: Buffer, magic: bytes, read: Callable[[Buffer, int], Iterator[CodeObject]], contents: Contents
) -> None:
    start = -1
    while (start := data.find(magic, start + 1)) >= 0:
        try:
            contents.code.update(list(read(data, start)))
        except (ValueError, OverflowError, struct.error, zlib.error, zstd.ZstdError) as error:
            contents.unreadable.add(f"its GPU code is damaged or in an unknown format ({error})")


def _fat_binary(data: Buffer, start: int) -> Iterator[CodeObject]:
    at = start + 16
    end = at + struct.unpack_from("<Q", data, start + 8)[0]
    if end > len(data):
        raise ValueError("a fat binary is cut off")
    while at < end:
        kind, header, size, capability, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, at)
        body, at = at + header, at + header + size
        if header < 48 or at > end:
            raise ValueError("an entry does not fit into its fat binary")
        # nvcc's link step adds an empty object for its default architecture.
        is_stub = data[body : body + 4] == ELF and data.find(b".text.", body, at) < 0
        if kind in _FAT_KINDS and not is_stub:
            suffix = "".join(letter for flag, letter in _FAT_SUFFIXES.items() if flags & flag)
            prefix = "compute" if _FAT_KINDS[kind] == "ptx" else "sm"
            yield CodeObject("nvidia", f"{prefix}_{capability}{suffix}")


def _bundle(data: Buffer, start: int, size: int | None = None) -> Iterator[CodeObject]:
    """Reads a bundle's index. With `size`, `data` may hold only the start of the bundle."""
    at = start + len(BUNDLE)
    if named := _AMD_TARGET.search(data[at : at + 128]) if data[at : at + 3] == b"hip" else None:
        yield _amd_code(named)  # the name of a section of a relocatable object
        return
    count = int.from_bytes(data[at : at + 8], "little")
    if not 0 < count < 1 << 12:  # just the word, as in a program that reads bundles
        return
    at += 8
    for _ in range(count):
        offset, length, name_length = struct.unpack_from("<QQQ", data, at)
        name = data[at + 24 : at + 24 + min(name_length, 256)]
        at += 24 + name_length
        if offset + length > (size or len(data) - start):
            raise ValueError("an offload bundle is cut off")
        if length and (target := _AMD_TARGET.search(name)):
            yield _amd_code(target)


def _compressed_bundle(data: Buffer, start: int) -> Iterator[CodeObject]:
    version, method = struct.unpack("<HH", data[start + 4 : start + 8].ljust(4, b"\xff"))
    if version not in _COMPRESSED_HEADERS or method > 1:  # four letters also occur by chance
        if start == 0:
            raise ValueError(f"a compressed bundle has version {version} and method {method}")
        return
    header = struct.Struct(_COMPRESSED_HEADERS[version])
    *packed, unpacked = header.unpack_from(data, start)
    end = start + packed[0] if packed else len(data)
    if end > len(data):
        raise ValueError("a compressed bundle is cut off")
    body = start + header.size
    decompressor = zstd.ZstdDecompressor() if method else zlib.decompressobj()
    index = decompressor.decompress(data[body : min(end, body + 2 * _LONGEST_INDEX)], _LONGEST_INDEX)
    if not index.startswith(BUNDLE):
        raise ValueError("a compressed bundle holds no bundle")
    yield from _bundle(index, 0, unpacked)


def _device_elf(data: Buffer, start: int) -> Iterator[CodeObject]:
    machine = int.from_bytes(data[start + 18 : start + 20], "little")
    if machine not in (_EM_CUDA, _EM_AMDGPU):
        return
    abi, sections, flags, count = struct.unpack_from("<8xB31xQI8xH", data, start)
    end = start + sections + count * 64
    if end > len(data):
        raise ValueError("a code object is cut off")
    if machine == _EM_AMDGPU:
        if not (target := _AMD_TARGET.search(data, start, end)):
            raise ValueError("a code object names no target")
        yield _amd_code(target)
    elif data.find(b".text.", start, end) >= 0:
        # The flags' layout changed with ABI 8, whose suffix stands only in the compiler's note.
        capability = (flags >> 8 if abi >= 8 else flags) & 0xFF
        noted = data.find(b"-arch sm_%da" % capability, start, end) >= 0
        yield CodeObject("nvidia", f"sm_{capability}{'a' if noted or (abi < 8 and flags & 0x800) else ''}")


def _amd_code(target: re.Match[bytes]) -> CodeObject:
    return CodeObject("amd", (target[1] + target[2]).decode())


def _section_names(data: Buffer) -> list[bytes]:
    if data[:6] != ELF + b"\x02\x01":
        return []
    try:
        table, index = struct.unpack_from("<40xQ14xH", data)
        offset, size = struct.unpack_from("<24xQQ", data, table + 64 * index)
    except (struct.error, OverflowError):
        return []
    return data[offset : offset + min(size, _LONGEST_INDEX)].split(b"\0") if table else []
