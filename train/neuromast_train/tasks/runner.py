"""Hand tasks to Dask, on this machine or on a cluster."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cloudpickle
import dask.config
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, Nanny, Status, as_completed
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from neuromast.errors import NeuromastError
from neuromast_train.release import release
from neuromast_train.tasks.store import Result, Store, digest

Task = Callable[[], Result]
LOOPBACK = "127.0.0.1"
WORKER_BYTES = 4 * 10**9
MOST_WORKERS = 256
CONNECT_SECONDS = 15
POLL_SECONDS = 0.05
_RESUME = "finished tasks are saved, so check the memory and the cluster, and repeat the command"
# Ctrl-C reaches the whole process group. The caller closes the workers, with no tracebacks.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
_LOCAL_CONFIG: dict[str, object] = {
    # One long LAPACK call keeps a worker silent. Its nanny still notices if it dies.
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    # Dask's own setting hands every freed array back to the system, which halves NumPy's speed.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    # Dask serves HTTP even with no dashboard, so leave it nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def run_tasks(
    tasks: Mapping[str, Task],
    folder: Path,
    scheduler: str | None = None,
    workers: int | None = None,
) -> dict[str, Result]:
    """Each task's arrays, by key. Those that `folder` already holds are not computed again.

    A task is a picklable callable, such as a `functools.partial` of a module's function, whose
    arguments decide its result. `scheduler` is a Dask scheduler's address; without one, `workers`
    processes start on loopback. Results are saved by the caller, so a cluster needs no shared disk.
    """
    with Runner(folder, scheduler, workers) as runner:
        return runner.run(tasks)


class Runner(ExitStack):
    """As `run_tasks`, for several rounds on the same workers. They start when first needed."""

    def __init__(
        self, folder: Path, scheduler: str | None = None, workers: int | None = None
    ) -> None:
        super().__init__()
        if workers is not None and scheduler is not None:
            raise NeuromastError("a cluster brings its own workers; give --scheduler or --workers")
        if workers is not None and not 1 <= workers <= MOST_WORKERS:
            raise NeuromastError(f"--workers must be from 1 to {MOST_WORKERS}, not {workers}")
        self._store, self._scheduler, self._workers = Store(Path(folder)), scheduler, workers
        self._client: Client | None = None
        self._nannies: list[Nanny] = []

    def run(self, tasks: Mapping[str, Task], title: str = "tasks") -> dict[str, Result]:
        settings = {key: digest(task) for key, task in tasks.items()}
        saved = {key: self._store.load(key, settings[key]) for key in tasks}
        results = {key: result for key, result in saved.items() if result is not None}
        waiting = [key for key in tasks if key not in results]
        if not waiting:
            return results
        self._store.folder.mkdir(parents=True, exist_ok=True)
        client = self._client = self._client or self._connect(len(waiting))
        batch, keys = uuid.uuid4().hex, {}
        for place, key in enumerate(waiting):
            # Dask shuts down a worker that cannot unpickle a task, and then waits for ever. Sent
            # as bytes, behind a lambda that needs no import, such a task fails like any other.
            packed = cloudpickle.dumps(partial(_execute, tasks[key], release()))
            future = client.submit(
                lambda data: pickle.loads(data)(), packed, key=f"{key}-{batch}", priority=-place
            )
            keys[future] = key
        finished = as_completed(keys, loop=client.loop)
        with tqdm(desc=title, total=len(tasks), initial=len(results), disable=None) as progress:
            while keys:
                future = self._next(finished)
                key = keys.pop(future)
                results[key] = self._collect(key, future)
                self._store.save(key, settings[key], results[key])
                future.release()
                progress.update()
        return {key: results[key] for key in tasks}

    def _next(self, finished: as_completed) -> Future:
        """A cluster may be given new workers. Local ones that were told to stop stay away."""
        while not finished.has_ready():
            if self._nannies and all(nanny.status == Status.closed for nanny in self._nannies):
                raise NeuromastError(f"{self._store.folder}: every worker has stopped; {_RESUME}")
            time.sleep(POLL_SECONDS)
        return next(finished)

    def _collect(self, key: str, future: Future) -> Result:
        try:
            result = future.result()
        except (KilledWorker, CancelledError) as error:
            lost = "its workers" if isinstance(error, KilledWorker) else "the scheduler"
            raise NeuromastError(
                f"{self._store.folder}: the task {key} lost {lost}; {_RESUME}"
            ) from error
        except ImportError as error:
            raise NeuromastError(
                f"a worker cannot run the task {key} ({error}); install the same release of "
                "neuromast[host], and any module of your own, on every worker"
            ) from error
        if isinstance(result, NeuromastError):
            raise result
        return result

    def _connect(self, tasks: int) -> Client:
        if self._scheduler is not None:
            try:
                client = Client(self._scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise NeuromastError(
                    f"{self._scheduler}: no Dask scheduler answers ({error}); give the address "
                    "that `dask scheduler` prints, such as tcp://HOST:8786"
                ) from error
            if not client.nthreads():
                logging.getLogger(__name__).warning("%s: waiting for a worker", self._scheduler)
            return self.enter_context(client)
        self.enter_context(dask.config.set(_LOCAL_CONFIG))
        cluster = LocalCluster(
            n_workers=self._workers or max(1, min(CPU_COUNT, tasks, MEMORY_LIMIT // WORKER_BYTES)),
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            worker_dashboard_address=None,
            # Dask can spill none of a running task's memory: its limit would only stall a worker.
            memory_limit=0,
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        )
        self._nannies = list(cluster.workers.values())
        return self.enter_context(Client(self.enter_context(cluster), set_as_default=False))


def _execute(task: Task, wanted_release: str) -> Result | NeuromastError:
    """Bad input comes back as a value, so that no worker logs a traceback for it."""
    if release() != wanted_release:
        return NeuromastError(
            "a worker runs another release of Neuromast, and a study does not mix releases; "
            "install the same one on every worker"
        )
    try:
        # Sums split over threads round differently, and results must not depend on the machine.
        with threadpool_limits(1):
            result = {name: np.asarray(array) for name, array in task().items()}
    except NeuromastError as error:
        return error
    for name, array in result.items():
        if array.dtype.hasobject:
            raise TypeError(f"a task's results must be plain arrays, and {name!r} holds objects")
    return result
