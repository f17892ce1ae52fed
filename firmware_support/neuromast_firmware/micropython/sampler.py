"""Sample on a timer into a ring of frames. Once started, nothing here allocates.

The index counts ticks of the sampling clock, taken or not, so that an overrun keeps the phase.
"""

import os
from time import ticks_add, ticks_diff, ticks_us

import config
from adc import Adc
from frames import HEADER_BYTES, Counter, Frame
from machine import Timer

SAMPLE_BYTES = 2 * config.CHANNELS
STATUS_BYTES = 16


class Sampler:
    """The timer fills frames, and only it moves `_filling`. Only `next_frame` moves `_sending`."""

    def __init__(self, adc: Adc) -> None:
        session = int.from_bytes(os.urandom(2), "little")
        self._ring = [
            Frame(config.KIND_SAMPLES, session, SAMPLE_BYTES, config.FRAME_SAMPLES)
            for _ in range(config.RING_FRAMES)
        ]
        self._status = Frame(config.KIND_STATUS, session, STATUS_BYTES, 1)
        self._status.items = 1
        self._index, self._taken, self._lost = Counter(), Counter(), Counter()
        self._filling = self._sending = self._fraction = self._since_status = 0
        self._due = ticks_us()
        self._status_ready = self._frame_out = self._status_out = False
        self._adc, self._timer = adc, Timer(-1)
        # Binding a method allocates, so it is done once.
        self._callback = self._on_tick

    def start(self) -> None:
        self._due = ticks_add(ticks_us(), config.PERIOD_US)
        self._arm()

    def stop(self) -> None:
        self._timer.deinit()

    def next_frame(self) -> "memoryview | None":
        """A frame to send, which stays untouched until the next call."""
        if self._frame_out:
            self._ring[self._sending].items = 0
            self._sending = (self._sending + 1) % config.RING_FRAMES
        if self._status_out:
            self._status_ready = False
        self._status_out = self._status_ready
        self._frame_out = not self._status_out and self._sending != self._filling
        if self._status_out:
            return self._status.seal()
        return self._ring[self._sending].seal() if self._frame_out else None

    def _arm(self) -> None:
        """A periodic timer would round the period to a microsecond, and so shift the frequency."""
        wait = max(1, ticks_diff(self._due, ticks_us()))
        # The stubs lack the overload that takes a period together with its unit.
        self._timer.init(  # type: ignore[call-overload]
            mode=Timer.ONE_SHOT, period=wait, tick_hz=1_000_000, callback=self._callback
        )

    def _on_tick(self, timer: Timer) -> None:
        frame = self._ring[self._filling]
        late = ticks_diff(ticks_us(), self._due) > config.PERIOD_US // 2
        if late or not self._has_room():
            self._lose()
        else:
            if not frame.items:
                frame.begin(self._index)
            self._adc.read(frame.bytes, HEADER_BYTES + frame.items * SAMPLE_BYTES)
            frame.items += 1
            self._taken.add(1)
            self._advance()
            if frame.items == config.FRAME_SAMPLES:
                self._close_frame()
        while ticks_diff(ticks_us(), self._due) > 0:
            self._lose()
        if self._since_status >= config.STATUS_TICKS and not self._status_ready:
            self._report()
        self._arm()

    def _has_room(self) -> bool:
        """A frame is begun only if there will be another to move on to."""
        return (self._filling + 1) % config.RING_FRAMES != self._sending

    def _close_frame(self) -> None:
        if self._ring[self._filling].items:
            self._filling = (self._filling + 1) % config.RING_FRAMES

    def _lose(self) -> None:
        """A frame's samples are consecutive, so an overrun ends the frame."""
        self._close_frame()
        self._lost.add(1)
        self._advance()

    def _advance(self) -> None:
        self._fraction += config.PERIOD_REST
        self._due = ticks_add(self._due, config.PERIOD_US + self._fraction // config.PERIOD_PARTS)
        self._fraction %= config.PERIOD_PARTS
        self._index.add(1)
        self._since_status = min(self._since_status + 1, config.STATUS_TICKS)

    def _report(self) -> None:
        self._status.begin(self._index)
        self._taken.write(self._status.bytes, HEADER_BYTES)
        self._lost.write(self._status.bytes, HEADER_BYTES + 4)
        self._since_status, self._status_ready = 0, True
