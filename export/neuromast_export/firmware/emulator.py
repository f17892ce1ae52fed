"""Call a firmware image's functions on an emulated Cortex-M4F, and count their instructions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

RAM = 0x2000_0000
MEMORY_BYTES = 2**22
# A call returns to this address, where the emulator stops.
RETURN = MEMORY_BYTES - 4
PAINT = b"\xa7"
# Halfwords from here up begin a 32-bit Thumb instruction.
WIDE = 0xE800


class Emulator:
    def __init__(self, image: Path) -> None:
        self._cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        for start in (0, RAM):
            cpu.mem_map(start, MEMORY_BYTES)
        with image.open("rb") as stream:
            sections: dict[str, Any] = {s.name: s for s in ELFFile(stream).iter_sections()}
            self._flash = sections[".text"].data()
            self.static_bytes: int = sections[".bss"].data_size
            symbols = sections[".symtab"].iter_symbols()
            self.symbols: dict[str, int] = {s.name: s["st_value"] for s in symbols}
        self.flash_bytes = len(self._flash)
        cpu.mem_write(0, self._flash)
        self._free = RAM + self.static_bytes, MEMORY_BYTES - self.static_bytes
        cpu.mem_write(self._free[0], PAINT * self._free[1])
        self._lengths: dict[tuple[int, int], int] = {}

    @property
    def stack_bytes(self) -> int:
        """The most that any call so far has used."""
        return len(self._cpu.mem_read(*self._free).lstrip(PAINT))

    def write(self, address: int, data: bytes) -> None:
        self._cpu.mem_write(address, data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def call(self, function: str, *arguments: int) -> int:
        cpu = self._cpu
        for number, argument in enumerate(arguments):
            cpu.reg_write(arm.UC_ARM_REG_R0 + number, argument)
        cpu.reg_write(arm.UC_ARM_REG_SP, RAM + MEMORY_BYTES)
        cpu.reg_write(arm.UC_ARM_REG_LR, RETURN | 1)
        cpu.emu_start(self.symbols[function], RETURN)
        return cpu.reg_read(arm.UC_ARM_REG_R0)

    def profile(
        self, watched: Iterable[str], function: str, *arguments: int
    ) -> tuple[int, dict[str, list[int]]]:
        """A call's result, and the instructions of each call to a watched function within it."""
        entries = {self.symbols[name] & ~1: name for name in watched if name in self.symbols}
        counts: dict[str, list[int]] = {name: [] for name in watched}
        calls, lengths, total = [(-1, "", 0)], self._lengths, 0

        def on_block(cpu: unicorn.Uc, address: int, size: int, _: None) -> None:
            nonlocal total
            while address == calls[-1][0]:
                name, start = calls.pop()[1:]
                counts[name].append(total - start)
            if address in entries:
                calls.append((cpu.reg_read(arm.UC_ARM_REG_LR) & ~1, entries[address], total))
            total += lengths.get((address, size)) or self._measure(address, size)

        hook = self._cpu.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
        # Code that was translated without the hook would run uncounted.
        self._cpu.ctl_remove_cache(0, self.flash_bytes)
        try:
            result = self.call(function, *arguments)
            on_block(self._cpu, RETURN, 0, None)
            return result, counts
        finally:
            self._cpu.hook_del(hook)
            self._cpu.ctl_remove_cache(0, self.flash_bytes)

    def _measure(self, address: int, size: int) -> int:
        at, count = address, 0
        while at < address + size:
            at += 4 if int.from_bytes(self._flash[at : at + 2], "little") >= WIDE else 2
            count += 1
        self._lengths[address, size] = count
        return count
