"""The live view on a terminal: each channel's level and health, the link, and the current fix."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from neuromast.arrays import Array
from neuromast.outputs.result import Result
from neuromast.recordings.pieces import Piece
from neuromast.rig import Rig

REFRESH_SECONDS = 0.5
MAX_PIECES, MAX_ROWS = 512, 2048
BAR_CELLS, BAR_DECADES = 10, 4
RATE_SECONDS = 5.0
ALWAYS_SHOWN = ("samples", "lost_samples", "bad_frames", "resets", "unplugs")
NO_FAULTS = ("samples", "fixes", "valid_fixes", "messages")
LINES_AROUND_CHANNELS = 8
TABLE_WIDTH = 52


class View:
    """Draws on its own thread, so that a frozen terminal holds nothing up."""

    def __init__(
        self, rig: Rig, counters: Callable[[], dict[str, int]], latencies: Sequence[float]
    ) -> None:
        self._rig, self._read_counters, self._latencies = rig, counters, latencies
        self._console = Console(stderr=True)
        self._recent: deque[tuple[float, Array]] = deque(maxlen=MAX_PIECES)
        self._counts: deque[tuple[float, int]] = deque(maxlen=round(RATE_SECONDS / REFRESH_SECONDS))
        self._notes: deque[str] = deque(maxlen=2)
        self._fix: dict[str, Any] | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def send(self, result: Result) -> None:
        if isinstance(result.event, Piece):
            self._recent.append((time.monotonic(), result.event.samples[-MAX_ROWS // 8 :].copy()))
        if result.records:
            self._fix = result.records[-1]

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

    def render(self) -> RenderableType:
        notes = [Text(note, "dim", no_wrap=True, overflow="ellipsis") for note in list(self._notes)]
        return Group(self._fix_line(), *self._link_lines(), *notes, Text(), self._channels())

    def _draw(self) -> None:
        options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
        with Live(console=self._console, auto_refresh=False, **options) as live:
            while not self._closing.is_set():
                self._closing.wait(REFRESH_SECONDS if self._counts else 0.05)
                live.update(self.render(), refresh=True)

    def _fix_line(self) -> Text:
        fix = self._fix
        if fix is None:
            return Text("fix      none yet", "yellow")
        start = f"fix      {fix['time']:.2f} s  {fix['method']}  "
        if not fix["valid"]:
            return Text(start + fix["reason"], "yellow")
        place = "  ".join(f"{axis} {fix[axis]:+.4f}" for axis in "xyz"[: self._rig.dimensions])
        sigma = math.sqrt(np.trace(fix["covariance"])) * 1000
        snr = "" if fix["snr"] is None else f"  SNR {fix['snr']:.0f} dB"
        return Text(f"{start}{place} m  ± {sigma:.1f} mm{snr}", "bold green")

    def _link_lines(self) -> list[Text]:
        counters, now = self._read_counters(), time.monotonic()
        self._counts.append((now, counters["samples"]))
        then, before = self._counts[0]
        rate = (counters["samples"] - before) / max(now - then, 1e-3)
        link = Text("link     ")
        for name, value in counters.items():
            if value or name in ALWAYS_SHOWN:
                style = "red" if value and name not in NO_FAULTS else ""
                link.append(f"{name.replace('_', ' ')} {value:,}".replace(" ", "\xa0"), style)
                link.append("  ")
        pace = Text(f"rate     {rate:,.0f} of {self._rig.sample_rate:,g} samples/s")
        if latencies := sorted(self._latencies):
            median, worst = latencies[len(latencies) // 2] * 1000, latencies[-1] * 1000
            pace.append(f"   latency {median:.1f} ms, at worst {worst:.1f} ms")
        return [link, pace]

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

    def _channels(self) -> Columns:
        levels, faults = self._levels(), self._fix["left_out"] if self._fix else {}
        means, spreads = levels or np.full((2, len(self._rig.channels)), np.nan)
        loudest = max((rms for rms in spreads if rms > 0), default=1.0)
        rows: list[tuple[Any, ...]] = []
        for channel, mean, rms in zip(self._rig.channels, means, spreads, strict=True):
            health = faults.get(channel.name) or ("ok" if self._fix else "waiting")
            health = "off" if not channel.enabled else health if levels else "no data"
            style = {"ok": "green", "off": "dim", "waiting": "dim"}.get(health, "bold red")
            share = 1 + math.log10(rms / loudest) / BAR_DECADES if 0 < rms < math.inf else 0
            bar = "■" * max(0, round(BAR_CELLS * share))
            numbers = [f"{value:.2g}" if math.isfinite(value) else "" for value in (mean, rms)]
            rows.append((Text(channel.name), *numbers, Text(bar, style), Text(health, style)))
        height = max(8, self._console.height - LINES_AROUND_CHANNELS)
        if len(rows) > height:
            # The screen may not hold them all, and the faulty ones are what is looked for.
            rows.sort(key=lambda row: row[-1].style != "bold red")
            height = math.ceil(len(rows) / max(1, self._console.width // TABLE_WIDTH))
        tables = []
        for start in range(0, len(rows), height):
            table = Table("channel", "mean", "rms", "level", "health", box=None, pad_edge=False)
            for row in rows[start : start + height]:
                table.add_row(*row)
            tables.append(table)
        return Columns(tables, padding=(0, 3))
