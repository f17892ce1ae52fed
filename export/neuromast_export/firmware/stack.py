"""The deepest stack under a firmware image's functions, along every path and not only those run."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from elftools.common.construct_utils import ULEB128
from elftools.construct import Struct, ULInt32
from elftools.elf.elffile import ELFFile

ALLOWANCE = 1.25
"""For another compiler. GCC 12 took up to an eighth more than the Clang that measures."""
# An entry of the section that Clang writes with -fstack-size-section.
_FRAME = Struct("frame", ULInt32("address"), ULEB128("size"))


def stack_bytes(image: Path) -> int:
    """Under any function of the library."""
    return max(depth(path) for name, path in deepest_paths(image).items() if name.startswith("nm_"))


def state_stack(sources: Path, size: int) -> None:
    """Add NM_STACK_BYTES to the header, which had to be compiled to find it."""
    header, before = sources / "neuromast.h", "typedef enum {\n    NM_OK"
    lines = (
        "/* The deepest stack under any call, less your nm_send. It was measured for a Cortex-M4F\n"
        " * with Clang at -O2, and has a quarter added for other optimising compilers. */\n"
        f"#define NM_STACK_BYTES {size}\n\n"
    )
    text = header.read_text(encoding="utf-8")
    header.write_text(text.replace(before, lines + before), encoding="utf-8")


def deepest_paths(image: Path) -> dict[str, list[tuple[str, int]]]:
    """For each function, the chain of calls under it that takes the most stack, with each frame.

    The library has no recursion, and its only indirect call is to the user's `nm_send`.
    """
    with image.open("rb") as stream:
        sections: dict[str, Any] = {s.name: s for s in ELFFile(stream).iter_sections()}
        code = np.frombuffer(sections[".text"].data(), "<u2", sections[".text"].data_size // 2)
        functions = {
            symbol["st_value"] & ~1: (symbol.name, symbol["st_size"])
            for symbol in sections[".symtab"].iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC"
        }
        sizes, frames = sections[".stack_sizes"], {}
        stream.seek(sizes["sh_offset"])
        while stream.tell() < sizes["sh_offset"] + sizes["sh_size"]:
            entry = _FRAME.parse_stream(stream)
            frames[entry.address & ~1] = entry.size

    @cache
    def deepest(address: int) -> list[tuple[str, int]]:
        name, length = functions[address]
        callees = (_branch_targets(code, address, length) & functions.keys()) - {address}
        return [(name, frames[address]), *max(map(deepest, callees), key=depth, default=[])]

    return {name: deepest(address) for address, (name, _) in functions.items()}


def depth(path: list[tuple[str, int]]) -> int:
    return sum(size for _, size in path)


def _branch_targets(code: np.ndarray, address: int, length: int) -> set[int]:
    """Of the Thumb instructions BL and B.W, as Arm's v7-M manual encodes them (T1 and T4)."""
    halves = code[address // 2 : (address + length) // 2].astype(np.int64)
    first, second = halves[:-1], halves[1:]
    sign = first >> 10 & 1
    offsets = (first & 0x3FF) << 12 | (second & 0x7FF) << 1
    offsets |= (~(second >> 13 ^ sign) & 1) << 23 | (~(second >> 11 ^ sign) & 1) << 22
    targets = address + 2 * np.arange(len(first)) + 4 + offsets - (sign << 24)
    return set(targets[(first >> 11 == 0b11110) & (second & 0x9000 == 0x9000)].tolist())
