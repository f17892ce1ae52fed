"""`neuromast run` on a pseudo-terminal: 16 channels, 2,048 Hz, 10 fixes a second."""

import argparse
import json
import os
import pty
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from neuromast.arrays import Array
from neuromast.link.text import encode_lines
from neuromast.link.wire import encode_samples
from neuromast.recordings import load_runs
from neuromast.rig import parse_rig, preset_text
from neuromast_train.simulator.vibrating import vibrating_run

RIG = parse_rig(preset_text("dipole").replace("fix_rate = 1.0 ", "fix_rate = 10.0"))
RATE = round(RIG.sample_rate)


class Bench:
    """The process, its cable, and a consumer that keeps up."""

    def __init__(self, folder: Path, *options: str, take: Callable[[Any], None]) -> None:
        (folder / "rig.toml").write_text(RIG.text)
        self._path, self._opened = folder / "port", threading.Semaphore(0)
        self._log: list[str] = []
        self._plug()
        command = [sys.executable, "-m", "neuromast", "run", str(folder / "rig.toml"), *options]
        started = time.perf_counter()
        self._popen = subprocess.Popen(
            [*command, "--port", self._path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.process = psutil.Process(self._popen.pid)
        self._readers = [
            threading.Thread(target=self._read_log),
            threading.Thread(target=self._read_fixes, args=(take,)),
        ]
        for reader in self._readers:
            reader.start()
        self._await_open()
        self.ready = time.perf_counter() - started

    def write(self, data: bytes | bytearray) -> None:
        view = memoryview(data)
        while view:
            view = view[os.write(self._master, view) :]

    def replug(self, after: float) -> float:
        """Returns the seconds from the new plug to the open port."""
        self._unplug()
        time.sleep(after)
        self._plug()
        started = time.perf_counter()
        self._await_open()
        return time.perf_counter() - started

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def stop(self, kill: bool = False) -> dict[str, int]:
        (self._popen.kill if kill else self._popen.terminate)()
        if self._popen.wait() and not kill:
            raise SystemExit("the runtime crashed:\n" + "".join(self._log[-20:]))
        for reader in self._readers:
            reader.join()
        self._unplug()
        pairs = (pair.split("=") for pair in self._log[-1].partition("stopped:")[2].split())
        return {name: int(count) for name, count in pairs}

    def _await_open(self) -> None:
        if not self._opened.acquire(timeout=60):
            raise SystemExit("the port was not opened:\n" + "".join(self._log[-20:]))

    def _plug(self) -> None:
        self._master, self._slave = pty.openpty()
        tty.setraw(self._slave)
        self._path.symlink_to(os.ttyname(self._slave))

    def _unplug(self) -> None:
        self._path.unlink()
        os.close(self._master)
        os.close(self._slave)

    def _read_log(self) -> None:
        for line in self._popen.stderr or ():
            self._log.append(line.decode())
            if b"opened" in line:
                self._opened.release()

    def _read_fixes(self, take: Callable[[Any], None]) -> None:
        for line in self._popen.stdout or ():
            take(json.loads(line))


def encode(samples: Array, index: int, options: tuple[str, ...]) -> bytes:
    return encode_lines(samples) if "text" in options else encode_samples(RIG, samples, index)


def in_real_time(folder: Path, second: Array, seconds: int, burst: int, *options: str) -> str:
    arrivals: dict[int, float] = {}
    sent = []

    def take(fix: Any) -> None:
        if fix["valid"]:
            arrivals[round(fix["time"] * RATE)] = time.perf_counter()

    bench = Bench(folder, *options, take=take)
    started, cpu = time.perf_counter(), bench.cpu_seconds()
    for index in range(0, seconds * RATE, burst):
        data = encode(second[index % RATE :][:burst], index, options)
        time.sleep(max(0.0, started + (index + burst) / RATE - time.perf_counter()))
        sent.append(time.perf_counter())
        bench.write(data)
    share, memory = (bench.cpu_seconds() - cpu) / seconds, bench.megabytes()
    bench.stop()
    delays = [1000 * (moment - sent[index // burst]) for index, moment in arrivals.items()]
    median, late = np.percentile(delays, [50, 99])
    return f"{share:7.1%}{memory:7.0f}{bench.ready:9.2f}{median:11.1f}{late:8.1f}{len(delays):7}"


def flat_out(folder: Path, second: Array, seconds: int, *options: str) -> str:
    arrivals: list[float] = []
    expected = RIG.fix_count(seconds * RATE)

    def take(fix: Any) -> None:
        if fix["valid"]:
            arrivals.append(time.perf_counter())

    blocks = [encode(second, count * RATE, options) for count in range(seconds)]
    bench = Bench(folder, *options, take=take)
    started, cpu = time.perf_counter(), bench.cpu_seconds()
    for block in blocks:
        bench.write(block)
    cpu = bench.cpu_seconds() - cpu
    counters = bench.stop()
    lost = seconds * RATE - counters["samples"], expected - len(arrivals)
    return (
        f"{seconds / (arrivals[-1] - started):5.0f}× by the clock, {seconds / cpu:4.0f}× by CPU "
        f"time; lost {lost[0]} samples, {lost[1]} fixes, "
        f"{counters.get('dropped_log', 0)} log parts"
    )


def after_faults(folder: Path, second: Array) -> str:
    bench = Bench(folder, "--record", str(folder / "killed.mcap"), take=lambda fix: None)
    slowest = max(bench.replug(after) for after in (0.0, 0.05, 0.21, 0.33, 1.0))
    started, indices = time.perf_counter(), range(0, round(3.1 * RATE), 16)
    for index in indices:
        time.sleep(max(0.0, started + index / RATE - time.perf_counter()))
        bench.write(encode_samples(RIG, second[index % RATE :][:16], index))
    bench.stop(kill=True)
    lost = 16 * len(indices) - len(load_runs(folder / "killed.mcap", RIG)[0].samples)
    return f"slowest of 5 replugs {slowest:.2f} s; kill -9 cost the log {lost / RATE:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="of each real-time case")
    seconds = parser.parse_args().seconds
    state, rng = np.array([0.05, 0.12, 0.0, 1.0]), np.random.default_rng()
    second = vibrating_run(RIG, state, RATE, rng).samples
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text, record = ("--wire", "text"), ("--record", str(folder / "logs"), "--tcp", "0")
        print(f"{'in real time':34}    CPU     MB  ready s  median ms  99% ms  fixes")
        for label, burst, options in [
            ("binary, 16 samples a frame", 16, ()),
            ("binary, 1 sample a frame", 1, ()),
            ("binary, recording", 16, record),
            ("text, line by line", 1, text),
        ]:
            print(f"{label:34}{in_real_time(folder, second, seconds, burst, *options)}", flush=True)
        for label, options in [("binary", ()), ("binary, recording", record), ("text", text)]:
            print(f"flat out, {label:18}{flat_out(folder, second, 400, *options)}", flush=True)
        print(after_faults(folder, second))


if __name__ == "__main__":
    main()
