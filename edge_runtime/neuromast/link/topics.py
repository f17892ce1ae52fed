"""`--port ros://`: samples from the ROS 2 topics that the sensors' `columns` name.

The port turns each message into a row of float64: its stamp, the first channel of its topic, and
every channel, with NaN for those of other topics. The receiver puts the rows on the rig's grid.
"""

import logging
import os
import time
from collections.abc import Iterator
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
POLL_SECONDS, QUEUE_DEPTH = 0.01, 1000
log = logging.getLogger(__name__)


class TopicPort(Port):
    """Takes the messages itself, since an executor spends several times as long on each."""

    def __init__(self, url: str, rig: Rig) -> None:
        self._rig = rig
        self._wanted = {
            number: "/" + channel.column.lstrip("/")
            for number, channel in enumerate(rig.channels)
            if channel.enabled
        }
        self._node: Any = None
        self._subscriptions: list[tuple[Any, dict[int, str]]] = []
        self._complaints: set[str] = set()
        self._started = self._search_due = 0.0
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
            self._node = create_node(f"neuromast_input_{os.getpid()}")
        self._started = time.monotonic()

    def read(self, timeout: float) -> bytes:
        time.sleep(min(timeout, POLL_SECONDS))
        try:
            if self._wanted and (now := time.monotonic()) >= self._search_due:
                self._search_due = now + SEARCH_SECONDS
                self._search(may_complain=now > self._started + DISCOVERY_SECONDS)
            taken = [each for pair in self._subscriptions for each in self._take(*pair)]
        except RuntimeError as error:
            self._complain(f"ROS 2: {error}; trying again")
            return b""
        taken.sort(key=lambda each: each[0])
        return np.array([row for _, row in taken], float).tobytes()

    def close(self) -> None:
        if self._node is not None:
            destroy_node(self._node)

    def _take(self, subscription: Any, fields: dict[int, str]) -> Iterator[tuple[float, list]]:
        """Each waiting message's time of sending, and its row."""
        with subscription.handle:
            for _ in range(QUEUE_DEPTH):
                if not (taken := subscription.handle.take_message(subscription.msg_type, False)):
                    return
                message, sent = taken[0], taken[1]["source_timestamp"] * 1e-9 or time.time()
                row = [stamp_of(message, sent), min(fields), *[np.nan] * len(self._rig.channels)]
                for number, field in fields.items():
                    row[2 + number] = value_at(message, field)
                yield sent, row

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

        # Best effort suits every publisher, also one that replaces the present one.
        quality = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        made = self._node.create_subscription(message_type(name), topic, lambda _: None, quality)
        self._subscriptions.append((made, fields))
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
        self._restart()

    def feed(self, data: bytes) -> list[Piece | Frame]:
        rows = np.frombuffer(data).reshape(-1, 2 + len(self.rig.channels))
        readings = Readings(rows[:, 2:], rows[:, 0], stream=rows[:, 1].astype(int))
        readings.time_source = "its stamps"
        try:
            return self._numbered(self._grid.feed(readings))
        except NeuromastError as error:
            self.counters.refused_frames += len(rows)
            self.mismatch = str(error).removeprefix(f"{URL}: ")
            self._restart()
            return []

    def interrupt(self, unplugged: bool) -> None:
        # This is called throughout a silence, also while a new grid still waits for a topic.
        if self.counters.samples > self._samples_before:
            self._restart()

    def _restart(self) -> None:
        self._grid, self._samples_before = Grid(self.rig, URL, live=True), self.counters.samples
