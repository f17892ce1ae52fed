"""Follow a USB serial device that returns under another name, as ttyACM0 does as ttyACM1."""

import os
from collections.abc import Sequence

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo


class UsbDevice:
    def __init__(self, found: ListPortInfo, ports: Sequence[ListPortInfo]) -> None:
        self._model = found.vid, found.pid
        # Cheap adapters have no serial number or share one. Only their socket tells them apart.
        numbers = [port.serial_number for port in self._same_model(ports)]
        is_unique = found.serial_number and numbers.count(found.serial_number) == 1
        self._key = "serial_number" if is_unique else "location"
        self._value = getattr(found, self._key)
        self._others = {_identity(port) for port in ports if port is not found}

    @classmethod
    def at(cls, name: str) -> "UsbDevice | None":
        """The device that has this name now, or None if that is no USB port."""
        ports = list_ports.comports()
        found = _named(name, ports)
        return cls(found, ports) if found and found.vid is not None else None

    def find(self, usual_name: str) -> str | None:
        """Its present name. If it is absent, that of a spare which has taken its place, or None."""
        ports = list_ports.comports()
        alike = self._same_model(ports)
        for port in alike:
            if self._value and getattr(port, self._key) == self._value:
                return port.device
        there = _named(usual_name, ports)
        is_spare = there is None or (there in alike and _identity(there) not in self._others)
        return usual_name if is_spare else None

    def _same_model(self, ports: Sequence[ListPortInfo]) -> list[ListPortInfo]:
        return [port for port in ports if (port.vid, port.pid) == self._model]


def _identity(port: ListPortInfo) -> tuple[str | None, str | None]:
    return port.serial_number, port.location


def _named(name: str, ports: Sequence[ListPortInfo]) -> ListPortInfo | None:
    return next((port for port in ports if port.device in (name, os.path.realpath(name))), None)
