"""The systemd unit that keeps the runtime going on a Raspberry Pi."""

from pathlib import Path

from neuromast.rig import Rig

UNIT = "neuromast.service"


def write_service(rig: Rig, bundle_folder: Path) -> None:
    """Write the unit into a bundle that is being built."""
    template = Path(__file__).with_name(f"{UNIT}.in").read_text(encoding="utf-8")
    text = template.replace("@FINGERPRINT@", f"{rig.fingerprint:08x}")
    (Path(bundle_folder) / UNIT).write_text(text, encoding="utf-8")
