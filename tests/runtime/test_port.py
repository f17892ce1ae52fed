"""Holding a port, and finding it again."""

import fcntl
import os
import termios
from contextlib import closing

import pytest
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from neuromast.link.port import Port
from neuromast.link.usb import UsbDevice
from runtime.harness import Cable, wait_until

TIOCGEXCL = 0x80045440


def usb(name, serial="A", location="1-1", model=(0x2E8A, 5)):
    port = ListPortInfo(str(name), skip_link_detection=True)
    (port.vid, port.pid), port.serial_number, port.location = model, serial, location
    return port


def test_the_port_is_held_and_its_settings_are_restored(cable, caplog):
    other = os.open(cable.path, os.O_RDWR | os.O_NOCTTY)

    def is_held():
        return any(fcntl.ioctl(other, TIOCGEXCL, bytes(4)))

    with closing(Port(str(cable.path), 921600)) as port:
        port.open()
        assert is_held()
        settings = termios.tcgetattr(other)
        changed = [*settings[:3], settings[3] | termios.ICANON, *[termios.B9600] * 2, settings[6]]
        termios.tcsetattr(other, termios.TCSANOW, changed)
        wait_until(lambda: port.read(0) or port.intrusions)
        assert termios.tcgetattr(other) == settings and "another program" in caplog.text
        cable.write(b"no line end")
        assert port.read(60) == b"no line end" and port.intrusions == 1
    assert not is_held()
    os.close(other)


def test_a_usb_device_is_followed_to_its_new_name(cable, tmp_path, monkeypatch):
    ports = [usb(cable.path)]
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    (tmp_path / "new").mkdir()
    with closing(Port(str(cable.path), 115200)) as port:
        port.open()
        ports[:] = [usb(cable.path, "autopilot", model=(0x1209, 0x5741))]
        cable.unplug()
        cable.plug()
        wait_until(lambda: port.read(0.01) or "taken its name" in (port.problem or ""))
        moved = Cable(tmp_path / "new").plug()
        ports.append(usb(moved.path, location="1-2"))
        wait_until(lambda: port.problem is None)
        moved.write(b"ours")
        assert port.read(60) == b"ours"
        moved.unplug()


@pytest.mark.parametrize("serial", [None, "0001"])
def test_alike_adapters_are_told_apart_by_their_sockets(serial, monkeypatch):
    ports = [usb("COM3", serial, "1-1"), usb("COM4", serial, "1-2")]
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    device = UsbDevice.at("COM3")
    ports[:] = [usb("COM3", serial, "1-2")]
    assert device.find("COM3") is None
    ports.append(usb("COM5", serial, "1-1"))
    assert device.find("COM3") == "COM5"
    ports[:] = [usb("COM3", "a spare", "1-3")]
    assert device.find("COM3") == "COM3"
