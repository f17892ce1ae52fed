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
class Competitor:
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

    def checked_settings(self, given: Mapping[str, float]) -> dict[str, float]:
        kind = self.kind
        if issubclass(kind, Baseline):
            return kind.checked_settings(given)
        if given:
            raise NeuromastError(f"{self.name} has no hyperparameters")
        return {}

    def build(self, rig: Rig, seed: int, settings: Mapping[str, float]) -> Method:
        kind = self.kind
        return kind(rig, seed, **settings) if issubclass(kind, Baseline) else kind(rig)


def find_competitors(names: Sequence[str]) -> list[Competitor]:
    """From names such as `gn`, `my_method.py:Class` or `package.module:Class`. Or all."""
    competitors = list(dict.fromkeys(_find(name) for name in names or BUILT_IN))
    taken = [*BUILT_IN, LIMIT]
    for competitor in filter(lambda competitor: competitor.module, competitors):
        if competitor.name in taken or not competitor.name.isidentifier():
            raise NeuromastError(
                f"{competitor.module}: {competitor.attribute}.name is {competitor.name!r}; "
                "give it one of letters, digits and _ that no other method has"
            )
        taken.append(competitor.name)
    return competitors


def _find(text: str) -> Competitor:
    if text.lower() in BUILT_IN:
        return Competitor(text.lower())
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
        kind = getattr(_load(Competitor("", module, attribute, source)), attribute, None)
    except Exception as error:
        raise NeuromastError(
            f"--methods: {text} cannot be loaded ({type(error).__name__}: {error})"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise NeuromastError(
            f"{module}: has no class {attribute!r} that derives from Method; derive yours from "
            "neuromast_train.baselines.Baseline"
        )
    return Competitor(getattr(kind, "name", attribute.lower()), module, attribute, source)


def _load(competitor: Competitor) -> ModuleType:
    if competitor.module.endswith(".py"):
        return _run_file(competitor.module, competitor.source)
    return import_module(competitor.module)


@cache
def _run_file(name: str, source: bytes) -> ModuleType:
    module = ModuleType(f"user_method_{digest(source)[:12]}")
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec"), vars(module))
    return module
