"""Bodies towed past the `tank` array, in flows that two Navier-Stokes solvers computed.

The flows are not part of the project. They lie in `cfd`, beside the published data.
"""

import runpy
from collections.abc import Iterator

import numpy as np

from neuromast import Fixes, Locator
from neuromast.arrays import Array
from neuromast_train.scoring import Outcomes
from support import SHARED_DATA

FOLDER = SHARED_DATA.parent / "cfd"
CROSSING_SECONDS = 8.63


def flow_runs(name: str, seed: int = 0) -> Iterator[tuple[Array, Array]]:
    """Each run's samples, and its truth while the body cruises inside the region."""
    script = runpy.run_path(str(FOLDER / "recordings.py"))
    for samples, path in script["runs"](FOLDER / f"{name}.npz", seed):
        yield samples, np.where(script["cruising"](path)[:, None], path * [1, 1, 0], np.nan)


def outcomes(locator: Locator, seed: int = 0, every: int = 1) -> dict[str, Outcomes]:
    """For each flow, of every so many of its runs."""
    found = {}
    for name in ("les", "sphere", "slender"):
        parts, truths = [], []
        for samples, truth in list(flow_runs(name, seed))[::every]:
            parts.append(locator.locate(samples))
            truths.append(truth[np.rint(parts[-1].position_time * 250).astype(int)])
        fixes = Fixes.join(parts)
        whole, first = Outcomes.of(fixes, np.concatenate(truths), 2), fixes.time < CROSSING_SECONDS
        if name == "les":
            found |= {"les, first crossing": whole[first], "les, stirred": whole[~first]}
        else:
            found[name] = whole
    return found
