"""Find the methods of a study by name: ours, the published ones, and the user's own."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from neuromast.errors import NeuromastError
from neuromast.methods.base import Method
from neuromast.methods.mle import Mle
from neuromast.rig import Rig
from neuromast_train.baselines import PUBLISHED, Baseline, Setting
from neuromast_train.tasks import digest

BUILT_IN: dict[str, type[Method]] = {"mle": Mle, **PUBLISHED}
LIMIT = "cramer_rao"


@dataclass(frozen=True)
class Entrant:
    """A method in a form that any worker can load. A user's file travels as its text."""

    name: str
    module: str = ""
    attribute: str = ""
    source: bytes = b""

    @property
    def kind(self) -> type[Method]:
        return getattr(_load(self), self.attribute) if self.module else BUILT_IN[self.name]

    @property
    def hyperparameters(self) -> dict[str, Setting]:
        return getattr(self.kind, "hyperparameters", {})

    @property
    def learns(self) -> bool:
        kind = self.kind
        return issubclass(kind, Baseline) and kind.learns()

    def settle(self, given: Mapping[str, float]) -> dict[str, float]:
        kind = self.kind
        if issubclass(kind, Baseline):
            return kind.settle(given)
        if given:
            raise NeuromastError(f"{self.name} has no hyperparameters")
        return {}

    def build(self, rig: Rig, seed: int, settings: Mapping[str, float]) -> Method:
        kind = self.kind
        return kind(rig, seed, **settings) if issubclass(kind, Baseline) else kind(rig)


def find_entrants(names: Sequence[str]) -> list[Entrant]:
    """From names such as `gn`, `my_method.py:Class` or `package.module:Class`. Or all."""
    entrants = list(dict.fromkeys(_find(name) for name in names or BUILT_IN))
    taken = [*BUILT_IN, LIMIT]
    for entrant in filter(lambda entrant: entrant.module, entrants):
        if entrant.name in taken or not entrant.name.isidentifier():
            raise NeuromastError(
                f"{entrant.module}: {entrant.attribute}.name is {entrant.name!r}; give it one of "
                "letters, digits and _ that no other method has"
            )
        taken.append(entrant.name)
    return entrants


def _find(text: str) -> Entrant:
    if text.lower() in BUILT_IN:
        return Entrant(text.lower())
    module, _, attribute = text.rpartition(":")
    if not module:
        raise NeuromastError(
            f"--methods: there is no method {text!r}; choose from {', '.join(BUILT_IN)}, "
            "or give your own as FILE.py:CLASS"
        )
    try:
        if module.endswith(".py"):
            module, source = Path(module).name, Path(module).read_bytes()
        else:
            source = inspect.getsource(import_module(module)).encode()
        kind = getattr(_load(Entrant("", module, attribute, source)), attribute, None)
    except Exception as error:
        raise NeuromastError(
            f"--methods: {text} cannot be loaded ({type(error).__name__}: {error})"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise NeuromastError(
            f"{module}: has no class {attribute!r} that derives from Method; derive yours from "
            "neuromast_train.baselines.Baseline"
        )
    return Entrant(getattr(kind, "name", attribute.lower()), module, attribute, source)


def _load(entrant: Entrant) -> ModuleType:
    if entrant.module.endswith(".py"):
        return _run_file(entrant.module, entrant.source)
    return import_module(entrant.module)


@cache
def _run_file(name: str, source: bytes) -> ModuleType:
    module = ModuleType(f"user_method_{digest(source)[:12]}")
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec"), vars(module))
    return module
