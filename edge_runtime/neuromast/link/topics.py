"""`--port ros://`: samples from the ROS 2 topics that the sensors' `columns` name.

The port turns each message into a row of float64: its stamp, the first channel of its topic, and
every channel, with NaN for those of other topics. The receiver puts the rows on the rig's grid.
"""

import logging
import os
import threading
import time
from collections import deque
from typing import Any

import numpy as np

from neuromast.errors import NeuromastError
from neuromast.link.port import Port
from neuromast.link.receiver import Receiver
from neuromast.link.wire import Frame
from neuromast.recordings.formats.bag import stamp_of, value_at
from neuromast.recordings.grid import Grid, Readings
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig
from neuromast.ros import create_node, destroy_node, message_type, starting_ros

URL = "ros://"
SEARCH_SECONDS, DISCOVERY_SECONDS = 0.25, 3.0
QUEUE_DEPTH, MOST_ROWS = 1000, 2**16
log = logging.getLogger(__name__)


class TopicPort(Port):
    def __init__(self, url: str, rig: Rig) -> None:
        self._rig = rig
        self._wanted = {
            number: "/" + channel.column.lstrip("/")
            for number, channel in enumerate(rig.channels)
            if channel.enabled
        }
        self._rows: deque[bytes] = deque(maxlen=MOST_ROWS)
        self._arrived, self._complaints = threading.Event(), set[str]()
        self._thread = threading.Thread(target=self._spin, daemon=True)
        super().__init__(url, 0)

    def _check_url(self) -> None:
        if self.url.lower() != URL:
            raise NeuromastError(f"--port {self.url}: write {URL}; the rig names the topics")
        for number, column in self._wanted.items():
            if column.count("/") < 2:
                raise NeuromastError(
                    f"{self._rig.origin}: --port {URL} needs a topic and a field for "
                    f'{self._rig.channels[number].name}, as in columns = ["/p1/fluid_pressure"]'
                )

    def open(self) -> None:
        with starting_ros(f"--port {URL}"):
            from rclpy.executors import SingleThreadedExecutor

            self._node = create_node(f"neuromast_input_{os.getpid()}")
            self._executor = SingleThreadedExecutor(context=self._node.context)
        self._executor.add_node(self._node)
        self._thread.start()

    def read(self, timeout: float) -> bytes:
        self._arrived.wait(timeout)
        self._arrived.clear()
        return b"".join([self._rows.popleft() for _ in range(len(self._rows))])

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(2.0)

    def _spin(self) -> None:
        started = search_due = time.monotonic()
        while not self._closing.is_set():
            try:
                if self._wanted and (now := time.monotonic()) >= search_due:
                    search_due = now + SEARCH_SECONDS
                    self._search(may_complain=now > started + DISCOVERY_SECONDS)
                self._executor.spin_once(timeout_sec=SEARCH_SECONDS)
            except RuntimeError as error:
                self._complain(f"ROS 2: {error}; trying again")
                self._closing.wait(SEARCH_SECONDS)
        self._executor.shutdown()
        destroy_node(self._node)

    def _search(self, may_complain: bool) -> None:
        """Subscribe to the topics that have appeared. A column's is the longest that begins it."""
        offered = self._node.get_topic_names_and_types()
        causes = dict.fromkeys(self._wanted, "no topic has it")
        for topic, (name, *_) in sorted(offered, key=lambda offer: len(offer[0]), reverse=True):
            fields = {}
            for number, column in self._wanted.items():
                if (field := column.removeprefix(f"{topic}/")) == column:
                    continue
                try:
                    value_at(message_type(name)(), field)
                    fields[number] = field
                except ImportError:
                    causes[number] = f"its type {name} is not installed"
                except (AttributeError, TypeError, ValueError):
                    causes[number] = f"a {name} has no number at {field}"
            if fields:
                self._subscribe(topic, name, fields)
        waiting = [f"waiting for {column}: {causes[k]}" for k, column in self._wanted.items()]
        self.problem = waiting[0] if len(waiting) == self._rig.enabled.sum() else None
        for complaint in waiting if may_complain else ():
            self._complain(complaint)

    def _subscribe(self, topic: str, name: str, fields: dict[int, str]) -> None:
        from rclpy.qos import QoSProfile, ReliabilityPolicy

        blank = np.full(2 + len(self._rig.channels), np.nan)
        blank[1] = min(fields)

        def take(message: Any) -> None:
            row = blank.copy()
            row[0] = stamp_of(message, time.time())
            for number, field in fields.items():
                row[2 + number] = value_at(message, field)
            self._rows.append(row.tobytes())
            self._arrived.set()

        # Best effort suits every publisher, also one that replaces the present one.
        quality = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._node.create_subscription(message_type(name), topic, take, quality)
        self._wanted = {k: column for k, column in self._wanted.items() if k not in fields}
        log.info("subscribed to %s", topic)

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            self._complaints.add(complaint)
            log.warning("%s", complaint)


class TopicReceiver(Receiver):
    hint = "messages arrive, but no samples; check their stamps"
    keeps_phase = False

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._grid = Grid(rig, URL, live=True)

    def feed(self, data: bytes) -> list[Piece | Frame]:
        rows = np.frombuffer(data).reshape(-1, 2 + len(self.rig.channels))
        readings = Readings(rows[:, 2:], rows[:, 0], stream=rows[:, 1].astype(int))
        readings.time_source = "its stamps"
        try:
            return self._numbered(self._grid.feed(readings))
        except NeuromastError as error:
            self.counters.refused_frames += len(rows)
            self.interrupt(unplugged=False)
            self.mismatch = str(error).removeprefix(f"{URL}: ")
            return []

    def interrupt(self, unplugged: bool) -> None:
        self._grid = Grid(self.rig, URL, live=True)
