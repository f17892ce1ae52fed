"""A real `neuromast run` process, and a cable that can be pulled."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
import tty

import numpy as np

from neuromast_train.simulator.vibrating import vibrating_run

HERE, THERE = np.array([0.05, 0.1, 0.0, 1.0]), np.array([-0.1, 0.12, 0.0, 4.0])


def samples_of(rig, count, state=HERE, first_index=0):
    rng = np.random.default_rng(count)
    run = vibrating_run(rig, state, count, rng, first_index=first_index)
    return run.samples.astype(np.float32)


def error_of(fix, state=HERE):
    return np.hypot(fix["x"] - state[0], fix["y"] - state[1])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


class Cable:
    """A pseudo-terminal under a fixed name, as udev gives one."""

    def __init__(self, folder):
        self.path, self.master = folder / "port", None

    def plug(self):
        self.master, self._slave = pty.openpty()
        tty.setraw(self._slave)
        self.path.symlink_to(os.ttyname(self._slave))
        return self

    def unplug(self):
        if self.master is not None:
            self.path.unlink()
            os.close(self.master)
            os.close(self._slave)
            self.master = None

    def write(self, data):
        view = memoryview(data)
        while view:
            view = view[os.write(self.master, view) :]


class Process:
    def __init__(self, rig_file, port, *options, read_fixes=True, **popen):
        command = [sys.executable, "-m", "neuromast", "run", rig_file, "--port", port, *options]
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
        self.popen = subprocess.Popen(list(map(str, command)), text=True, **popen)
        self.fixes, self._log, self._threads = [], [], []
        if read_fixes:
            self.read_fixes()
        if self.popen.stderr:
            self._follow(self.popen.stderr, self._log.append)
            wait_until(lambda: "ready" in self.log or self.popen.poll() is not None)

    @property
    def log(self):
        return "".join(self._log)

    @property
    def valid(self):
        return [fix for fix in self.fixes if fix["valid"]]

    def read_fixes(self):
        self._follow(self.popen.stdout, lambda line: self.fixes.append(json.loads(line)))

    def says(self, words):
        return any(words in (fix["reason"] or "") for fix in self.fixes)

    def stop(self, number=signal.SIGTERM):
        """The counters that it printed."""
        self.popen.send_signal(number)
        assert self.popen.wait(60) == 0, self.log
        for thread in self._threads:
            thread.join(60)
        assert "Traceback" not in self.log
        pairs = self.log.partition("stopped: ")[2].split()
        return {name: int(count) for name, count in (pair.split("=") for pair in pairs)}

    def _follow(self, stream, take):
        self._threads.append(threading.Thread(target=lambda: list(map(take, stream)), daemon=True))
        self._threads[-1].start()
