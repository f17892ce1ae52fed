"""A bounded queue with its own thread, so that no consumer can hold up the reading."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Generic, Protocol, TypeVar

from neuromast.outputs.result import Result

MAX_AGE_SECONDS = 2.0
"""A fix that has waited this long is dropped: nobody should steer by it."""
MAX_WAITING_BYTES = 2**24
MAX_BATCH_BYTES = 2**16
CLOSE_SECONDS = 3.0
Item = TypeVar("Item")


class Output(Protocol):
    def send(self, result: Result) -> None:
        """Must not block."""

    def counters(self) -> dict[str, int]: ...

    def close(self) -> None:
        """Deliver what is left, but give up on a consumer that does not take it."""


class Outlet(ABC, Generic[Item]):
    """When the queue is too full or too old, its oldest items are dropped and counted."""

    batch_bytes = MAX_BATCH_BYTES
    idle_seconds: float | None = None
    """If set, `deliver` is also called with no items after this long."""

    def __init__(self, max_age: float | None = MAX_AGE_SECONDS) -> None:
        self.dropped = 0
        self.closing = threading.Event()
        self._max_age = max_age
        self._queue: deque[tuple[float, int, Item]] = deque()
        self._bytes = self._in_hand = 0
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @abstractmethod
    def deliver(self, items: list[Item]) -> bool:
        """Runs on the outlet's thread, and may block. Returns whether the items got out."""

    def wait_for_consumer(self) -> None:
        """Runs before each batch is taken, and may block."""

    def put(self, item: Item, size: int) -> None:
        with self._changed:
            self._queue.append((time.monotonic(), size, item))
            self._bytes += size
            self._prune()
            self._changed.notify()

    def close(self, patience: float = CLOSE_SECONDS) -> None:
        with self._changed:
            self.closing.set()
            self._changed.notify()
        self._thread.join(patience)
        with self._changed:
            self.dropped += len(self._queue) + self._in_hand
            self._queue.clear()

    def _prune(self) -> None:
        oldest = time.monotonic() - (self._max_age or float("inf"))
        while self._queue and (self._bytes > MAX_WAITING_BYTES or self._queue[0][0] < oldest):
            self._bytes -= self._queue.popleft()[1]
            self.dropped += 1

    def _work(self) -> None:
        while self._queue or not self.closing.is_set():
            with self._changed:
                self._changed.wait_for(
                    lambda: self._queue or self.closing.is_set(), self.idle_seconds
                )
            self.wait_for_consumer()
            with self._changed:
                self._prune()
                items, floor = [], self._bytes - self.batch_bytes
                while self._queue and self._bytes > floor:
                    _, size, item = self._queue.popleft()
                    items.append(item)
                    self._bytes -= size
                self._in_hand = len(items)
            delivered = self.deliver(items) if items or self.idle_seconds else True
            with self._changed:
                self.dropped += 0 if delivered else len(items)
                self._in_hand = 0
