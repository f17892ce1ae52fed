"""The task runner, on real schedulers and worker processes on loopback."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest
from distributed import LocalCluster, get_worker

from neuromast.errors import NeuromastError
from neuromast.writing import writing_as
from neuromast_train.tasks import Runner, digest, run_tasks, store

# Workers cannot import a test module, so its functions travel whole.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def draw(number, log, gate=None):
    Path(log, f"{number}-{os.getpid()}").touch()
    if gate:
        wait_for(Path(gate).exists)
    return {"values": np.random.default_rng(number).random(3)}


def refuse():
    raise NeuromastError("rig.toml: mend this")


def retire():
    worker = get_worker()
    worker.loop.add_callback(worker.close, executor_wait=False)
    time.sleep(180)


@dataclass
class Unknown:
    """Unpickling it fails, as on a worker that lacks a module."""

    def __reduce__(self):
        return __import__, ("absent",)


def test_a_lost_worker_loses_no_result(tmp_path):
    log, gate, folder = tmp_path / "log", tmp_path / "gate", tmp_path / "tasks"
    log.mkdir()
    tasks = {f"draw/{n}": partial(draw, n, str(log), str(gate) * (n >= 4)) for n in range(12)}
    with LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(run_tasks, tasks, folder, cluster.scheduler_address)

                def held_at_the_gate():
                    starts = [map(int, file.name.split("-")) for file in log.iterdir()]
                    return {pid: number for number, pid in starts if number >= 4}

                try:
                    wait_for(lambda: len(held_at_the_gate()) == 2)
                    interrupted = held_at_the_gate()[workers[0].pid]
                    workers[0].send_signal(signal.SIGKILL)
                    workers[0].wait()
                finally:
                    gate.touch()
                results = running.result(180)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert len(list(log.glob(f"{interrupted}-*"))) == 2
    assert list(results) == list(tasks)
    for number, result in enumerate(results.values()):
        assert (result["values"] == np.random.default_rng(number).random(3)).all()
    assert len(list(folder.iterdir())) == 12


def test_local_runs_stay_on_loopback_resume_and_never_mix(tmp_path):
    folder, log = tmp_path / "tasks", tmp_path / "log"
    log.mkdir()
    tasks = {f"../{n}": partial(draw, n, str(log)) for n in range(3)}
    with Runner(folder, workers=1) as runner:
        with pytest.raises(NeuromastError, match="mend this"):
            runner.run({"../0": tasks["../0"], "bad": refuse})
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
        first = runner.run({"../0": tasks["../0"]})
        (log / next(log.iterdir())).unlink()
        results = runner.run(tasks)
        with pytest.raises(NeuromastError, match="No module named 'absent'"):
            runner.run({"unknown": partial(draw, Unknown())})
        with pytest.raises(NeuromastError, match="every worker has stopped"):
            runner.run({"last": retire})
    assert sorted(file.name[0] for file in log.iterdir()) == ["1", "2"]
    assert (results["../0"]["values"] == first["../0"]["values"]).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "tasks"]
    assert list(run_tasks(tasks, folder)["../1"]) == ["values"]

    with pytest.raises(NeuromastError, match="other settings"):
        run_tasks({"../0": tasks["../1"]}, folder)
    file = min(folder.iterdir())
    with np.load(file) as saved:
        newer = {**saved, "__version__": 2}
    np.savez(file, **newer)
    with pytest.raises(NeuromastError, match="newer"):
        run_tasks(tasks, folder)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(NeuromastError, match="damaged"):
        run_tasks(tasks, folder)


def test_digest_follows_the_settings_alone(dipole):
    def of(rig, *values):
        return digest(partial(draw, rig, *values))

    assert of(dipole, np.arange(3)) == of(replace(dipole, origin="copy", text=""), np.arange(3))
    others = [
        *(of(dipole, value) for value in (np.arange(3), np.arange(3.0), np.arange(4), 1, 1.5, "a")),
        of(replace(dipole, fix_rate=2.0), 1),
        of(replace(dipole, host_tables={"simulation": {"speed": 1}}), 1),
        digest(partial(refuse, dipole, 1)),
    ]
    assert len(set(others)) == len(others)


def test_results_of_another_release_are_refused_or_computed_again(tmp_path, monkeypatch):
    results = store.Store(tmp_path)
    results.save("a", "settings", {"x": np.ones(2)})
    assert list(results.load("a", "settings")) == ["x"]
    monkeypatch.setattr(store, "release", lambda: "the next")
    with pytest.raises(NeuromastError, match=r"another release.*--force"):
        results.load("a", "settings")
    with writing_as("study", force=True):
        assert results.load("a", "settings") is None
