"""Write a bundle's library/ folder, which PlatformIO and the Arduino IDE take as it is.

Both compile every file under src/, so it holds the kernels and their tables, and nothing else.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

from neuromast import Rig
from neuromast_firmware import C_SOURCES

SKETCH = "Locate"
# The Arduino IDE lets no library set flags. These only make the code faster.
FLAGS = ["-O2", "-fno-math-errno", "-ffp-contract=fast"]


def write_package(rig: Rig, sources: Path, folder: Path, with_sketch: bool) -> None:
    (folder / "src").mkdir(parents=True)
    for file in sources.glob("*.[ch]"):
        shutil.copyfile(file, folder / "src" / file.name)
    if with_sketch:
        example = folder / "examples" / SKETCH / f"{SKETCH}.ino"
        example.parent.mkdir(parents=True)
        shutil.copyfile(C_SOURCES / "sketch" / example.name, example)
    both = {"name": "Neuromast", "version": version("neuromast")}
    summary = f"Position fixes from an artificial lateral line, for rig {rig.fingerprint:08x}"
    platformio = both | {
        "description": summary,
        "headers": "neuromast.h",
        "build": {"flags": FLAGS},
    }
    (folder / "library.json").write_text(json.dumps(platformio, indent=2) + "\n", encoding="utf-8")
    # Arduino's tools want each of these keys, even an empty one.
    arduino = both | {
        **dict.fromkeys(("author", "maintainer"), "Neuromast"),
        "sentence": summary,
        "paragraph": "",
        "category": "Sensors",
        "url": "",
        "architectures": "*",
        "includes": "neuromast.h",
    }
    lines = "".join(f"{key}={value}\n" for key, value in arduino.items())
    (folder / "library.properties").write_text(lines, encoding="utf-8")
