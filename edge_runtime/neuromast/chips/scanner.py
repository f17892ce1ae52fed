"""Keep the chips to their schedule. This file also runs in MicroPython, so it imports nothing.

Channel k is on port k mod 8 of the TCA9548A at address 0x70 + k div 8. `clock` is MicroPython's
`time`, or acts like it. `settings` come from `rig/node.py`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FIRST_MULTIPLEXER, PORTS = 0x70, 8
MISSING = float("nan")
MOST_FAILURES = 3
"""After this many in a row a chip is rested, and then set up anew, since it may be another."""
REST_US = 1_000_000
_IDLE, _PRESSURE, _TEMPERATURE = range(3)


class micropython:
    """MicroPython's compiler knows this decorator by its name. Elsewhere it does nothing."""

    native = staticmethod(lambda function: function)


class Station:
    """One chip, and where it is in its work."""

    def __init__(self, channel: int, driver: "Any", now: int) -> None:
        self.driver, self.set_up, self.ready = driver, driver.set_up(), now
        self.channel, self.multiplexer = channel, FIRST_MULTIPLEXER + channel // PORTS
        self.port = bytes([1 << channel % PORTS])
        self.converting, self.failures = _IDLE, 0
        # The ticks that the conversion under way and the last one read belong to, or -2.
        self.started = self.finished = -2
        self.pressure = 0
        self.problem: OSError | None = None
        """Why the chip was last rested, until it gives a pressure again."""


class Scanner:
    def __init__(
        self,
        bus: "Any",
        driver: "Any",
        settings: "dict[str, Any]",
        clock: "Any",
        reset_multiplexers: "Callable[[], None] | None" = None,
    ) -> None:
        self._bus, self._reset_multiplexers = bus, reset_multiplexers
        self._now, self._sleep = clock.ticks_us, clock.sleep_us
        self._add, self._diff = clock.ticks_add, clock.ticks_diff
        self._period = settings["PERIOD_US"], settings["PERIOD_REST"], settings["PERIOD_PARTS"]
        self._tolerance = settings["TOLERANCE_US"]
        self._durations = 0, settings["PRESSURE_US"], settings["TEMPERATURE_US"]
        channels = range(settings["CHANNELS"])
        self.stations = [Station(k, driver(bus, settings), self._now()) for k in channels]
        self._slots = [
            (start, [self.stations[k] for k in turns], _TEMPERATURE if temperature else _PRESSURE)
            for start, turns, temperature in settings["SLOTS"]
        ]
        # An earlier run may have left any of them open.
        for station in self.stations[::PORTS]:
            self._close(station.multiplexer)
        self._open = self._fraction = self._tick = 0
        self._due = self._add(self._now(), 2000)
        self._late = False
        self.overruns = 0
        """Samples that lack a chip because the processor or the bus was late."""

    @micropython.native
    def sweep(self, row: "Any") -> int:
        """Run one period. Fills `row` with the period before, and returns that one's index."""
        while self._diff(self._now(), self._due) > self._period[0]:
            self.overruns += 1
            self._next_tick()
        tick, due, add, visit = self._tick, self._due, self._add, self._visit
        self._late = False
        for start, turns, job in self._slots:
            station = turns[tick % len(turns)]
            visit(station, add(due, start), job)
            if job == _PRESSURE:
                row[station.channel] = station.pressure if station.finished == tick - 1 else MISSING
        self.overruns += self._late
        self._next_tick()
        return tick - 1

    def _next_tick(self) -> None:
        whole, rest, parts = self._period
        self._fraction += rest
        self._due = self._add(self._due, whole + self._fraction // parts)
        self._fraction %= parts
        self._tick += 1

    @micropython.native
    def _visit(self, station: Station, start: int, job: int) -> None:
        """Read what the chip has converted, and have it begin `job` at the time `start`."""
        now, diff, driver = self._now, self._diff, station.driver
        moment = now()
        spare, busy = diff(start, moment) + self._tolerance, diff(station.ready, moment)
        if spare < 0:
            self._late = True
            return
        if busy > spare:
            return
        # A read during a conversion would spoil it.
        if busy > 0:
            self._sleep(busy)
        converted, station.converting = station.converting, _IDLE
        try:
            if self._open != station.multiplexer:
                self._close(self._open)
                self._open = station.multiplexer
            self._bus.writeto(station.multiplexer, station.port)
            if station.set_up:
                self._continue_set_up(station, start)
                return
            if converted == _PRESSURE:
                station.pressure, station.finished = driver.read_pressure(), station.started
                station.failures, station.problem = 0, None
            elif converted == _TEMPERATURE:
                driver.read_temperature()
            wait = diff(start, now())
            if wait > 0:
                self._sleep(wait)
            if job == _PRESSURE:
                driver.start_pressure()
            else:
                driver.start_temperature()
        except OSError as error:
            self._fail(station, error)
            return
        moment = now()
        station.converting, station.ready = job, self._add(moment, self._durations[job])
        station.started = self._tick
        if diff(moment, start) > self._tolerance:
            station.started, self._late = -2, True

    def _continue_set_up(self, station: Station, start: int) -> None:
        try:
            pause = next(station.set_up)
        except StopIteration:
            station.set_up, pause = None, 0
        station.ready = self._add(self._now(), pause)
        self._sleep(max(0, self._diff(start, self._now())))

    def _fail(self, station: Station, error: OSError) -> None:
        station.failures += 1
        # A conversion may have begun.
        pause = max(self._durations)
        if station.set_up or station.failures >= MOST_FAILURES:
            station.set_up, station.failures, station.problem = station.driver.set_up(), 0, error
            pause = REST_US
        station.ready = self._add(self._now(), pause)
        # A shorted branch must not stay on the bus.
        self._close(self._open)
        self._open = 0

    def _close(self, multiplexer: int) -> None:
        """The chips share an address, so two open multiplexers would mix their answers."""
        for _ in range(2 if multiplexer else 0):
            try:
                self._bus.writeto(multiplexer, b"\x00")
            except OSError:
                if self._reset_multiplexers:
                    self._reset_multiplexers()
            else:
                return
