"""Put the runtime together from the command's options, and take it down in good order."""

import argparse
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, redirect_stdout
from typing import Any

from neuromast.errors import NeuromastError
from neuromast.link.binary import BinaryReceiver
from neuromast.link.port import Port
from neuromast.link.receiver import Receiver
from neuromast.link.text import TextReceiver
from neuromast.locator import Locator
from neuromast.outputs.lines import Lines, StandardOutput
from neuromast.outputs.outlet import Output
from neuromast.outputs.tcp import TcpServer
from neuromast.rig import Rig
from neuromast.runtime.loop import Runtime
from neuromast.runtime.pipeline import Pipeline
from neuromast.runtime.reply import Replier

SWITCH_SECONDS = 0.001
"""How long an output's thread may wait for the interpreter."""
log = logging.getLogger("neuromast")


def serve(args: argparse.Namespace, stopping: Callable[[], bool]) -> None:
    if args.reply and args.wire != "binary":
        raise NeuromastError("--reply speaks the binary wire; leave out --wire text")
    if args.autopilot and not args.mavlink:
        raise NeuromastError("--autopilot goes with --mavlink ADDRESS")
    if args.ros_remap and not args.ros:
        raise NeuromastError("--ros-remap goes with --ros")
    locator = Locator(args.rig, args.method)
    (port, receiver), pipeline = _make_link(args, locator.rig), Pipeline(locator)
    sys.setswitchinterval(SWITCH_SECONDS)
    with ExitStack() as stack:
        errors: Any = stack.enter_context(closing(Lines(sys.stderr.fileno(), max_age=None)))
        # A library's prints must not land among the fixes.
        stack.enter_context(redirect_stdout(errors))
        handler = logging.StreamHandler(errors)
        handler.setFormatter(logging.Formatter("neuromast: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        stack.callback(log.removeHandler, handler)
        stack.callback(port.close)
        replier = None
        if args.reply and isinstance(receiver, BinaryReceiver):
            replier = stack.enter_context(closing(Replier(port, receiver, pipeline)))
        runtime = Runtime(port, receiver, pipeline, replier)
        with ExitStack() as outputs:
            viewed = not args.no_view and sys.stderr.isatty()
            runtime.outputs = _open_outputs(args, locator, runtime, viewed, outputs)
            port.open()
            wire = f", {args.wire} wire" if type(port) is Port else ""
            log.info("ready: %s on %s%s", locator.method.name, args.port, wire)
            if viewed:
                from neuromast.outputs.view import View

                view = View(locator.rig, runtime.counters, runtime.latencies)
                runtime.outputs = [*runtime.outputs, outputs.enter_context(closing(view))]
                outputs.callback(handler.setStream, handler.setStream(view))
            runtime.run(stopping)
        log.info("stopped: %s", " ".join(f"{k}={n}" for k, n in runtime.counters().items()))


def _make_link(args: argparse.Namespace, rig: Rig) -> tuple[Port, Receiver]:
    scheme = args.port.lower().partition(":")[0]
    if scheme in ("i2c", "ros") and (args.wire != "binary" or args.baud or args.reply):
        raise NeuromastError(f"--port {args.port} takes no --wire, --baud or --reply")
    if scheme == "ros":
        from neuromast.link.topics import TopicPort, TopicReceiver

        return TopicPort(args.port, rig), TopicReceiver(rig)
    if scheme == "i2c":
        from neuromast.link.bus import BusPort

        return BusPort(args.port, rig), BinaryReceiver(rig)
    port = Port(args.port, args.baud or rig.baud)
    return port, TextReceiver(rig) if args.wire == "text" else BinaryReceiver(rig, args.reply)


def _open_outputs(
    args: argparse.Namespace, locator: Locator, runtime: Runtime, viewed: bool, stack: ExitStack
) -> list[Output]:
    outputs: list[Output] = []

    def add(output: Output) -> None:
        outputs.append(stack.enter_context(closing(output)))

    # On one terminal, the lines would tear the view apart.
    if sys.__stdout__ and not (viewed and sys.__stdout__.isatty()):
        add(StandardOutput())
    if args.tcp:
        add(server := TcpServer(args.tcp))
        log.info("serving fixes on %s", server.address)
    if args.mavlink:
        from neuromast.outputs.mavlink import Mavlink

        add(Mavlink(args.mavlink, locator.rig, args.mavlink_system, args.autopilot))
    if args.ros:
        from neuromast.outputs.ros_node import RosNode

        add(RosNode(locator.rig, runtime.counters, args.ros_remap))
    if args.record:
        from neuromast.outputs.recorder import Recorder

        add(
            recorder := Recorder(args.record, locator.rig, keeps_phase=runtime.receiver.keeps_phase)
        )
        if not recorder.failure:
            log.info("recording to %s", recorder.file)
    return outputs
