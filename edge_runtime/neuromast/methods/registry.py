"""The table of method names."""

from collections.abc import Callable

from neuromast.bundle import SEARCH_TABLE, Bundle
from neuromast.errors import NeuromastError
from neuromast.methods.base import Method
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.mle import Mle
from neuromast.methods.none import NoMethod
from neuromast.methods.qm import Qm
from neuromast.methods.several.method import SeveralSources, SeveralTracks
from neuromast.methods.tracker.method import TrackMethod
from neuromast.rig import Rig


def _mle(rig: Rig, table: SearchTable | None) -> Method:
    return Mle(rig, table) if rig.source.count == 1 else SeveralSources(Mle(rig, table))


def _track(rig: Rig, table: SearchTable | None) -> Method:
    return (
        TrackMethod(rig, table) if rig.source.count == 1 else SeveralTracks(TrackMethod(rig, table))
    )


SOLVERS: dict[str, Callable[[Rig, SearchTable | None], Method]] = {
    "mle": _mle,
    "qm": lambda rig, table: Qm(rig),
    "track": _track,
}
NETWORKS = ("lstm", "elm", "mlp")
METHOD_NAMES = (*SOLVERS, *NETWORKS, NoMethod.name)


def make_method(name: str, rig: Rig, bundle: Bundle | None = None) -> Method:
    """The named method for this rig, with the bundle's tables and models where there is one."""
    if name in SOLVERS:
        # A bundle of networks alone has no search table.
        if bundle is None or "mle" not in bundle.methods:
            return SOLVERS[name](rig, None)
        return SOLVERS[name](rig, SearchTable.load(bundle.path / SEARCH_TABLE))
    if name == NoMethod.name:
        return NoMethod(rig)
    if name not in NETWORKS:
        raise NeuromastError(f"there is no method {name!r}; choose {', '.join(METHOD_NAMES)}")
    if bundle is None or name not in bundle.methods:
        raise NeuromastError(
            f"{bundle.path if bundle else rig.origin}: holds no {name} model; use a bundle made by "
            f"`neuromast train --model {name}` and `neuromast export --model`"
        )
    # Imported late, because the interpreter is slow to load and the solvers do not need it.
    from neuromast.networks import load_network

    return load_network(name, rig, bundle.path / "models")
