"""Importing this checks that the network namespace has only loopback, and brings that up."""

import fcntl
import socket
import struct

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
SET_INTERFACE_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49
fcntl.ioctl(
    socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING)
)
