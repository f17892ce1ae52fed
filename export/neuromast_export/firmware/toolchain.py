"""Compile a c/ folder with the Clang inside the ziglang package, which needs no root."""

import errno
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
        "-fstack-size-section",
    ),
)
BOARD = Path("boards", "mps2-an386")


def build_image(sources: Path, image: Path) -> Path:
    """The reference board's firmware, as an ELF file."""
    files = [*sources.glob("*.c"), *(sources / BOARD).glob("*.c")]
    link = ["ld.lld", "--gc-sections", "-T", str(BOARD / "link.ld")]
    return _build(sources, files, CORTEX_M4, link, image)


def build_shared(sources: Path, library: Path, extra: Sequence[Path] = ()) -> Path:
    """The library for this machine, to be loaded with ctypes."""
    # The few functions that it needs are in the process already. Zig would build its own first.
    link = ["cc", "-shared", *["-nostdlib"] * (sys.platform == "linux")]
    flags = "-fPIC", "-fno-semantic-interposition", "-I."
    return _build(sources, [*sources.glob("*.c"), *extra], flags, link, library)


def _build(
    sources: Path, files: list[Path], flags: Sequence[str], link: list[str], output: Path
) -> Path:
    zig = Path(import_module("ziglang").__file__ or "").with_name("zig")
    with tempfile.TemporaryDirectory() as scratch:
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), scratch)
        # The tools trip over quotes, % and other bytes in a path, so they never see the user's.
        copy = shutil.copytree(sources, Path(scratch, "c"), ignore=shutil.ignore_patterns(".*"))

        def run(words: list[str]) -> None:
            done = subprocess.run(
                [zig, *words], capture_output=True, cwd=copy, env=os.environ | caches
            )
            if done.returncode:
                said = done.stderr.decode(errors="replace")[:2000]
                if "NoSpaceLeft" in said or os.strerror(errno.ENOSPC) in said:
                    raise NeuromastError(f"{tempfile.gettempdir()}: is full; make room there")
                raise NeuromastError(f"{sources}: does not compile:\n{said}")

        names = [f.relative_to(sources) if sources in f.parents else f.absolute() for f in files]
        objects = {str(name): f"{scratch}/{name.stem}.o" for name in sorted(names)}
        commands = [["cc", *FLAGS, *flags, "-c", c, "-o", o] for c, o in objects.items()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, commands))
        run([*link, *objects.values(), "-o", f"{scratch}/linked"])
        shutil.move(f"{scratch}/linked", output)
    return output
