"""Hold a serial device on POSIX against programs that take no lock."""

import fcntl
import termios
from contextlib import suppress

import serial


class TerminalGuard:
    """Makes further opens fail. Root is exempt from that, so the settings are watched as well."""

    def __init__(self, port: serial.SerialBase) -> None:
        self._port = port
        fcntl.ioctl(port.fileno(), termios.TIOCEXCL)
        self._settings = termios.tcgetattr(port.fileno())

    def repair(self) -> bool:
        """Whether another program had changed the settings, which are then put back."""
        descriptor = self._port.fileno()
        if termios.tcgetattr(descriptor) == self._settings:
            return False
        termios.tcsetattr(descriptor, termios.TCSANOW, self._settings)
        # A rate outside the standard list is not among those settings.
        self._port.baudrate = self._port.baudrate
        self._settings = termios.tcgetattr(descriptor)
        return True

    def release(self) -> None:
        """The hold would outlast us for as long as any other program has the device open."""
        with suppress(OSError, serial.SerialException):
            fcntl.ioctl(self._port.fileno(), termios.TIOCNXCL)
