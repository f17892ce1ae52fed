"""Runs kept on disk, since a few hundred places of a large array would fill the memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neuromast import NeuromastError
from neuromast.arrays import Array
from neuromast.recordings import Run


class Shelf(Sequence[Run]):
    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder, 0

    def append(self, run: Run) -> None:
        arrays = {name: array for name, array in vars(run).items() if array is not None}
        try:
            np.savez(self._folder / f"{self._count}.npz", **arrays)
        except OSError as error:
            remedy = "make room there, or set TMPDIR to another folder"
            raise NeuromastError(f"{self._folder.parent}: {error.strerror}; {remedy}") from None
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        with np.load(self._folder / f"{range(self._count)[index]}.npz") as stored:
            return Run(**stored)


class Reordered(Sequence[Run]):
    """The same runs, with their channels in another order."""

    def __init__(self, runs: Sequence[Run], order: Array) -> None:
        self._runs, self._order = runs, order

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: Any) -> Any:
        run = self._runs[index]
        return Run(**vars(run) | {"samples": run.samples[:, self._order]})
