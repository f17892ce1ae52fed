"""Hand tasks to Dask, on this machine or on a cluster."""

import logging
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack
from pathlib import Path

import dask.config
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from neuromast.errors import NeuromastError
from neuromast_train.tasks.store import Result, Store, digest

Task = Callable[[], Result]
LOOPBACK = "127.0.0.1"
WORKER_BYTES = 4 * 10**9
MOST_WORKERS = 256
CONNECT_SECONDS = 15
_LOCAL_CONFIG: dict[str, object] = {
    # One long LAPACK call keeps a worker silent. Its nanny still notices if it dies.
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1GB",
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
    arguments settle its result. `scheduler` is a Dask scheduler's address; without one, `workers`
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

    def run(self, tasks: Mapping[str, Task], title: str = "tasks") -> dict[str, Result]:
        settings = {key: digest(task) for key, task in tasks.items()}
        saved = {key: self._store.load(key, settings[key]) for key in tasks}
        results = {key: result for key, result in saved.items() if result is not None}
        waiting = [key for key in tasks if key not in results]
        if not waiting:
            return results
        self._store.folder.mkdir(parents=True, exist_ok=True)
        client = self._client = self._client or self._connect(len(waiting))
        batch = uuid.uuid4().hex
        keys = {
            client.submit(_execute, tasks[key], key=f"{key}-{batch}", priority=-place): key
            for place, key in enumerate(waiting)
        }
        with tqdm(desc=title, total=len(tasks), initial=len(results), disable=None) as progress:
            for future in as_completed(keys, loop=client.loop):
                key = keys.pop(future)
                try:
                    result = future.result()
                except (KilledWorker, CancelledError) as error:
                    lost = "its workers" if isinstance(error, KilledWorker) else "the scheduler"
                    raise NeuromastError(
                        f"{self._store.folder}: the task {key} lost {lost}; finished tasks are "
                        "saved, so check the memory and the cluster, then repeat the command"
                    ) from error
                if isinstance(result, NeuromastError):
                    raise result
                self._store.save(key, settings[key], result)
                results[key] = result
                future.release()
                progress.update()
        return {key: results[key] for key in tasks}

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
            silence_logs=logging.CRITICAL,
        )
        return self.enter_context(Client(self.enter_context(cluster), set_as_default=False))


def _execute(task: Task) -> Result | NeuromastError:
    """Bad input comes back as a value, so that no worker logs a traceback for it."""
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
