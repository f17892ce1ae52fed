"""Record raw samples and fixes to MCAP, so that a crash or a full disk costs the least."""

import errno
import logging
import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from neuromast.errors import NeuromastError
from neuromast.outputs.outlet import MAX_WAITING_BYTES, Outlet
from neuromast.outputs.result import Result
from neuromast.outputs.topics import Topics
from neuromast.recordings.formats import mcap_log
from neuromast.rig import Rig

FLUSH_SECONDS = 0.4
SYNC_SECONDS = 5.0
FILE_SECONDS = 2 * 3600
"""A file's index stays in memory until it is closed, so a long mission gets several files."""
RESERVE_BYTES = 100 * 2**20
"""Left free for the system, or a fiftieth of a smaller disk."""
DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
log = logging.getLogger(__name__)


class Recorder(Outlet[tuple[int, Result]]):
    batch_bytes = MAX_WAITING_BYTES // 4

    def __init__(self, target: Path, rig: Rig, keeps_phase: bool = True) -> None:
        self._keeps_phase = keeps_phase
        self._target, self._rig, self._topics = target, rig, Topics(rig)
        self._stream: IO[bytes] | None = None
        self.file, self.failure = target, ""
        self._epoch = time.time_ns() - time.monotonic_ns()
        self._flush_due = 0.0
        try:
            self._open()
        except OSError as error:
            if error.errno not in DISK_TROUBLE:
                raise NeuromastError(
                    f"--record {target}: {error.strerror}; choose a place that can be written"
                ) from None
            self._give_up(error)
        super().__init__(max_age=None)

    def send(self, result: Result) -> None:
        if not self.failure:
            # A Pi's clock may be set late. A bag's times follow that, but never go back.
            now = time.monotonic_ns()
            self._epoch = max(self._epoch, time.time_ns() - now)
            self.put((self._epoch + now, result), result.size)

    def counters(self) -> dict[str, int]:
        return {"dropped_log": self.dropped, "log_failures": int(bool(self.failure))}

    def wait_for_consumer(self) -> None:
        # Few, large chunks keep the index small. A backlog does not wait.
        while (left := self._flush_due - time.monotonic()) > 0 and not self.closing.is_set():
            if self._bytes > self.batch_bytes // 4:
                break
            self.closing.wait(min(left, 0.1))
        self._flush_due = time.monotonic() + FLUSH_SECONDS

    def deliver(self, items: list[tuple[int, Result]]) -> bool:
        if self.failure:
            return False
        try:
            if time.monotonic() > self._opened + FILE_SECONDS:
                self._finish()
                self._open()
                log.info("recording to %s", self.file)
            self._write(items)
            self._writer.flush()
            if time.monotonic() > self._synced + SYNC_SECONDS:
                self._sync()
        except OSError as error:
            self._give_up(error)
        return not self.failure

    def close(self, patience: float = 10.0) -> None:
        super().close(patience)
        if not self.failure and not self._thread.is_alive():
            try:
                self._finish()
            except OSError as error:
                self._give_up(error)

    def _open(self) -> None:
        self.file, self._stream = _create(self._target)
        names = ["time", "run", *self._rig.channel_names]
        self._writer = mcap_log.LogWriter(self._stream, self._rig, names, self._keeps_phase)
        self._writer.flush()
        self._opened = self._synced = time.monotonic()

    def _sync(self) -> None:
        assert self._stream is not None
        self._synced = time.monotonic()
        if self.file.is_file():
            os.fsync(self._stream.fileno())
            disk = shutil.disk_usage(self.file)
            if disk.free < min(RESERVE_BYTES, disk.total / 50):
                self._finish()
                raise OSError(errno.ENOSPC, "the disk is nearly full")

    def _finish(self) -> None:
        assert self._stream is not None
        self._writer.finish()
        self._stream.flush()
        if self.file.is_file():
            os.fsync(self._stream.fileno())
        self._stream.close()

    def _give_up(self, error: OSError) -> None:
        self.failure = error.strerror or str(error)
        log.error("%s: %s; the recording stops here, and the fixes go on", self.file, self.failure)
        if self._stream is not None:
            with suppress(OSError):
                self._stream.close()

    def _write(self, items: list[tuple[int, Result]]) -> None:
        results, stamps = [result for _, result in items], {id(r): stamp for stamp, r in items}
        for topic, result, content in (*self._topics.inputs(results), *self._topics.fixes(results)):
            self._writer.add(topic, stamps[id(result)], content)


def _create(target: Path) -> tuple[Path, IO[bytes]]:
    """A new file at or beside `target`, or in it if it is a folder. No log is ever overwritten."""
    if target.is_char_device():
        return target, target.open("wb")
    if target.is_dir() or not target.suffix:
        target = target / time.strftime("neuromast-%Y%m%dT%H%M%SZ.mcap", time.gmtime())
    if target.suffix.lower() != ".mcap":
        raise NeuromastError(f"--record {target}: give a name that ends in .mcap, or a folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        file = target.with_stem(f"{target.stem}-{number}") if number > 1 else target
        with suppress(FileExistsError):
            return file, file.open("xb")
    raise AssertionError("unreachable")
