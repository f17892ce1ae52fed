"""The live view on a terminal: each channel's level and health, the link, and the current fix."""

import math
import sys
import textwrap
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from neuromast.arrays import Array
from neuromast.outputs.result import Result
from neuromast.outputs.screen import Line, Screen, Span, Style
from neuromast.outputs.vehicle import speed_of
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

REFRESH_SECONDS = 0.5
MAX_PIECES, MAX_ROWS = 512, 2048
BAR_CELLS, BAR_DECADES = 10, 4
RATE_SECONDS = 5.0
ALWAYS_SHOWN = ("samples", "lost_samples", "bad_frames", "resets", "unplugs")
NO_FAULTS = ("samples", "fixes", "valid_fixes", "messages")
NAME_WIDTH = 24
STYLES = {"ok": Style.GREEN, "off": Style.DIM, "waiting": Style.DIM}


class View:
    """Draws on its own thread, so that a frozen terminal holds nothing up."""

    def __init__(
        self, rig: Rig, counters: Callable[[], dict[str, int]], latencies: Sequence[float]
    ) -> None:
        self._rig, self._read_counters, self._latencies = rig, counters, latencies
        self._screen = Screen(sys.stderr)
        self._recent: deque[tuple[float, Array]] = deque(maxlen=MAX_PIECES)
        self._counts: deque[tuple[float, int]] = deque(maxlen=round(RATE_SECONDS / REFRESH_SECONDS))
        self._notes: deque[str] = deque(maxlen=2)
        self._fixes: list[dict[str, Any]] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def send(self, result: Result) -> None:
        if isinstance(result.event, Piece):
            self._recent.append((time.monotonic(), result.event.samples[-MAX_ROWS // 8 :].copy()))
        if result.records:
            self._fixes = result.latest

    def write(self, text: str) -> None:
        """Show a line of the log."""
        self._notes.append(text.strip())

    def flush(self) -> None:
        pass

    def counters(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1.0)

    def render(self, width: int, height: int) -> list[Line]:
        notes = [[Span(note, Style.DIM)] for note in list(self._notes)]
        top = [*self._fix_lines(width), *self._own_lines(), *self._link_lines(width), *notes, []]
        return top + self._channels(width, max(1, height - len(top) - 1))

    def _draw(self) -> None:
        while not self._closing.is_set():
            self._closing.wait(REFRESH_SECONDS if self._counts else 0.05)
            self._screen.show(self.render(*self._screen.size()))

    def _fix_lines(self, width: int) -> list[Line]:
        lines = []
        for fix in self._fixes:
            text = f"fix {fix.get('source', ''):<5}{fix['time']:.2f} s  {fix['method']}  "
            text += self._estimate(fix) if fix["valid"] else fix["reason"]
            if others := fix.get("other_sources"):
                text += f"  (and {others} more than source.count)"
            style = Style.GREEN if fix["valid"] else Style.YELLOW
            lines += [[Span(part, style)] for part in textwrap.wrap(text, width)]
        return lines or [[Span("fix      none yet", Style.YELLOW)]]

    def _own_lines(self) -> list[Line]:
        if not (fixes := self._fixes) or not (velocity := fixes[0]["own_velocity"]):
            return []
        speed, sigma = speed_of(np.array(velocity), np.array(fixes[0]["own_covariance"]))
        parts = "  ".join(f"{axis} {v:+.3f}" for axis, v in zip("xyz", velocity, strict=True))
        return [[Span(f"own      {speed:.3f} ± {sigma:.3f} m/s   {parts}")]]

    def _estimate(self, fix: dict[str, Any]) -> str:
        text = "  ".join(f"{axis} {fix[axis]:+.4f}" for axis in "xyz"[: self._rig.dimensions])
        text += f" m  ± {math.sqrt(np.trace(fix['covariance'])) * 1000:.1f} mm"
        return text + ("" if fix["snr"] is None else f"  SNR {fix['snr']:.0f} dB")

    def _link_lines(self, width: int) -> list[Line]:
        counters, now = self._read_counters(), time.monotonic()
        self._counts.append((now, counters["samples"]))
        then, before = self._counts[0]
        rate = (counters["samples"] - before) / max(now - then, 1e-3)
        lines = [[Span("link     ")]]
        for name, value in counters.items():
            if value or name in ALWAYS_SHOWN:
                style = Style.RED if value and name not in NO_FAULTS else Style.PLAIN
                span = Span(f"{name.replace('_', ' ')} {value:,}  ", style)
                if sum(len(part.text) for part in (*lines[-1], span)) > width:
                    lines.append([Span(" " * len("link     "))])
                lines[-1].append(span)
        pace = f"rate     {rate:,.0f} of {self._rig.sample_rate:,g} samples/s"
        if latencies := sorted(self._latencies):
            median, worst = latencies[len(latencies) // 2] * 1000, latencies[-1] * 1000
            pace += f"   latency {median:.1f} ms, at worst {worst:.1f} ms"
        return [*lines, [Span(pace)]]

    def _levels(self) -> tuple[Array, Array] | None:
        """Mean and rms about the mean of each channel's latest samples."""
        horizon = time.monotonic() - max(REFRESH_SECONDS, 8 / self._rig.sample_rate)
        parts = [samples for moment, samples in list(self._recent) if moment > horizon]
        if not parts:
            return None
        samples = np.concatenate(parts)[-MAX_ROWS:].astype(float)
        known = np.isfinite(samples)
        with np.errstate(all="ignore"):
            mean = np.sum(samples, axis=0, where=known) / known.sum(axis=0)
            power = np.sum((samples - mean) ** 2, axis=0, where=known) / known.sum(axis=0)
        return mean, np.sqrt(power)

    def _channels(self, width: int, height: int) -> list[Line]:
        levels = self._levels()
        faults = {name: fault for fix in self._fixes for name, fault in fix["left_out"].items()}
        means, spreads = levels or np.full((2, len(self._rig.channels)), np.nan)
        loudest = max((rms for rms in spreads if rms > 0), default=1.0)
        names = min(NAME_WIDTH, max(map(len, ["channel", *self._rig.channel_names])))

        def row(name: str, mean: str, rms: str, level: str, health: str, style: Style) -> Line:
            figures = Span(f"{name:{names}.{names}}  {mean:9} {rms:8} ")
            return [figures, Span(f"{level:{BAR_CELLS}}  {health:10}", style)]

        rows = []
        for channel, mean, rms in zip(self._rig.channels, means, spreads, strict=True):
            health = faults.get(channel.name) or ("ok" if self._fixes else "waiting")
            health = "off" if not channel.enabled else health if levels else "no data"
            share = 1 + math.log10(rms / loudest) / BAR_DECADES if 0 < rms < math.inf else 0
            bar = "■" * max(0, round(BAR_CELLS * share))
            mean, rms = (f"{value:.2g}" if math.isfinite(value) else "" for value in (mean, rms))
            rows.append(row(channel.name, mean, rms, bar, health, STYLES.get(health, Style.RED)))
        if len(rows) > height:
            # The screen may not hold them all, and the faulty ones are what is looked for.
            rows.sort(key=lambda line: line[-1].style != Style.RED)
        header = row("channel", "mean", "rms", "level", "health", Style.PLAIN)
        fitting = max(1, width // sum(len(span.text) for span in header))
        tables = [[header, *rows[k : k + height]] for k in range(0, len(rows), height)][:fitting]
        return [[span for line in lines if line for span in line] for lines in zip_longest(*tables)]
