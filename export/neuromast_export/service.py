"""The systemd unit that keeps the runtime going on a Raspberry Pi."""

from pathlib import Path

from neuromast.rig import Rig

UNIT = "neuromast.service"
DEFAULT_BAUD = 115_200


def write_service(rig: Rig, bundle_folder: Path) -> None:
    """Write the unit into a bundle that is being built."""
    template = Path(__file__).with_name(f"{UNIT}.in").read_text(encoding="utf-8")
    baud = round(rig.table("node").number("baud", positive=True) or DEFAULT_BAUD)
    (Path(bundle_folder) / UNIT).write_text(template.replace("@BAUD@", str(baud)), encoding="utf-8")
