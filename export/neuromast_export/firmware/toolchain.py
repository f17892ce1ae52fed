"""Compile a c/ folder with the Clang inside the ziglang package, which needs no root."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

from neuromast import NeuromastError

FLAGS = ("-std=c99", "-O2", "-g0", "-fno-math-errno", "-ffp-contract=fast", "-fno-stack-protector")
# Like arm-none-eabi-gcc at -O2, it fuses products with sums and unrolls only where it is asked to.
CORTEX_M4 = (
    *("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp-slowfpvfmx"),
    *(
        "-ffunction-sections",
        "-fdata-sections",
        "-fomit-frame-pointer",
        "-fno-unroll-loops",
        "-ffreestanding",
    ),
)
BOARD = Path("boards", "mps2-an386")


def build_image(sources: Path, image: Path) -> Path:
    """The reference board's firmware, as an ELF file."""
    files = [*sources.glob("*.c"), *(sources / BOARD).glob("*.c")]
    link = ["ld.lld", "--gc-sections", "-T", str(sources / BOARD / "link.ld")]
    return _build(files, CORTEX_M4, link, image)


def build_shared(sources: Path, library: Path, extra: Sequence[Path] = ()) -> Path:
    """The library for this machine, to be loaded with ctypes."""
    # The few functions that it needs are in the process already. Zig would build its own first.
    link = ["cc", "-shared", *["-nostdlib"] * (sys.platform == "linux")]
    flags = "-fPIC", "-fno-semantic-interposition", f"-I{sources}"
    return _build([*sources.glob("*.c"), *extra], flags, link, library)


def _build(files: list[Path], flags: Sequence[str], link: list[str], output: Path) -> Path:
    zig = Path(import_module("ziglang").__file__ or "").with_name("zig")
    with tempfile.TemporaryDirectory() as scratch:
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), scratch)

        def run(words: list[str]) -> None:
            done = subprocess.run([zig, *words], capture_output=True, env=os.environ | caches)
            if done.returncode:
                said = done.stderr.decode(errors="replace")[:2000]
                raise NeuromastError(f"{files[0].parent}: does not compile:\n{said}")

        objects = {str(file): f"{scratch}/{file.stem}.o" for file in sorted(files)}
        commands = [["cc", *FLAGS, *flags, "-c", c, "-o", o] for c, o in objects.items()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, commands))
        # The linker takes a % in its output's path for a pattern, so it never sees the user's.
        run([*link, *objects.values(), "-o", f"{scratch}/linked"])
        shutil.move(f"{scratch}/linked", output)
    return output
