"""`neuromast run`: the onboard runtime."""

import argparse
import signal
from pathlib import Path

from neuromast.cli import Once
from neuromast.runtime import use_one_thread


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rig", metavar="RIG|BUNDLE", type=Path, help="a rig file or a bundle folder")
    add(
        "--port",
        required=True,
        metavar="URL",
        help="a device, socket://HOST:PORT, i2c://BUS or ros://",
    )
    add("--wire", type=str.lower, choices=("binary", "text"), default="binary")
    add("--baud", type=_positive, help="of a UART (default: the rig's node.baud, or 115200)")
    add(
        "--method",
        action=Once,
        help="mle, qm, track, or a network in the bundle (default: the bundle's best)",
    )
    add("--tcp", metavar="[HOST:]PORT", help="also serve the fixes; on loopback, without HOST")
    add("--mavlink", metavar="ADDRESS", help="send fixes to udpout:HOST:PORT, tcp:... or a device")
    add("--mavlink-system", type=_system, default=1, metavar="ID", help="the vehicle's (1)")
    add(
        "--autopilot",
        type=str.lower,
        choices=("ardupilot", "px4"),
        help="whose obstacle message to send (default: both, until its heartbeat tells)",
    )
    add("--ros", action="store_true", help="publish ROS 2 topics, through your own rclpy")
    add("--ros-remap", action="append", default=[], metavar="FROM:=TO", help="may be repeated")
    add("--record", type=Path, metavar="PATH", help="log samples and fixes to a .mcap or a folder")
    add("--reply", action="store_true", help="answer on the port, for `neuromast hil --port`")
    add("--no-view", action="store_true", help="on a terminal, print lines instead of the view")


def run(args: argparse.Namespace) -> int:
    signals: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    # `nohup` asks us to outlive the terminal, by ignoring this signal.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda number, frame: signals.append(number))
    use_one_thread()
    from neuromast.runtime.assembly import serve

    serve(args, stopping=lambda: bool(signals))
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _system(text: str) -> int:
    if _positive(text) > 255:
        raise argparse.ArgumentTypeError("a MAVLink system ID is at most 255")
    return int(text)
