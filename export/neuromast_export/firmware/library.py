"""Write a bundle's c/ folder: the kernels that this rig needs, and their generated tables."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from neuromast import Locator, NeuromastError, Rig
from neuromast.bundle import SEARCH_TABLE
from neuromast.methods.fit.search import SearchTable
from neuromast.methods.mle import Mle
from neuromast.methods.none import NoMethod
from neuromast.methods.qm import Qm
from neuromast.methods.registry import METHOD_NAMES
from neuromast.networks import load_network
from neuromast_export.firmware import tables
from neuromast_export.firmware.demodulation import add_demodulation
from neuromast_export.firmware.golden import Golden, add_goldens
from neuromast_export.firmware.golden_scenes import make_goldens
from neuromast_export.firmware.macros import shared_macros
from neuromast_export.firmware.networks import add_networks
from neuromast_export.firmware.own_velocity import add_own_velocity, plain_golden
from neuromast_export.firmware.source import BANNER, GeneratedC
from neuromast_firmware import C_SOURCES
from neuromast_train.networks import Trained

# Limits beyond any microcontroller's memory, which also keep an export quick.
MOST_WINDOWS = 32
MOST_WINDOW_SAMPLES = 2**16
MOST_OPEN_VALUES = 2**22
MOST_TABLE_VALUES = 2**19
MOST_HOP = 2**24

COMMON = ("math", "fix", "background", "stream", "link", "self_test")
SOLVING = ("response", "fit", "integrity", "errors", "assessment")
TONE = ("tone", "demodulation", "holes", "spectrum", "retuning", "evidence", "phase")
FRONT_ENDS = {
    "vibrating": (TONE, add_demodulation),
    "moving": (("interval",), tables.add_intervals),
}
"""For each kind of source, its kernels, and what writes their tables."""


@dataclass
class Library:
    methods: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    goldens: list[Golden] = field(default_factory=list)


def write_library(
    rig: Rig, bundle: Path, models: Mapping[str, Trained], ranking: Sequence[str] = ()
) -> Library:
    """`bundle` already holds the models' files, and the search table if a solver serves the rig.

    The default method is the first of `ranking` that C has.
    """
    source, library, kernels = GeneratedC(), Library(), ["wire"]
    locators = _locators(rig, bundle, models, library.notes)
    library.methods = methods = list(locators)
    models = {name: model for name, model in models.items() if name in methods}
    tables.add_wire(source, rig)
    source.define(False, **shared_macros(rig))
    source.define(True, method_count=len(methods), has_network=bool(models))
    source.define(True, **{f"has_{m}": m in methods for m in METHOD_NAMES if m != "track"})
    if methods:
        front_end, add_front_end = FRONT_ENDS[rig.source.kind]
        kernels += [*COMMON, *front_end]
        default = next(name for name in (*ranking, *methods) if name in methods)
        tables.add_stream(source, rig, methods, default)
        if "mle" in methods or "qm" in methods:
            kernels += [*SOLVING, *(name for name in methods if name not in models)]
            tables.add_fit(source, rig)
        elif any(len(model.config.model_gains) for model in models.values()):
            kernels.append("response")
            tables.add_response(source, rig, rig.region_response(weights=rig.channel_weights))
        add_front_end(source, rig)
        if "mle" in methods:
            kernels.append("search")
            tables.add_search(source, SearchTable.load(bundle / SEARCH_TABLE))
        if "qm" in methods:
            tables.add_qm(source, rig)
        if models:
            kernels += ["features", "network", "layers"]
            add_networks(source, rig, methods, models)
        kernels += ["own_velocity"] * add_own_velocity(source, rig)
        plain = locators.get(NoMethod.name)
        library.goldens = [plain_golden(plain)] if plain else make_goldens(locators, models)
        add_goldens(source, rig, library.goldens)
    _write(source, kernels, bundle / "c")
    if methods:
        for name in ("examples", "boards"):
            shutil.copytree(C_SOURCES / name, bundle / "c" / name, copy_function=shutil.copyfile)
    return library


def _obstacle(rig: Rig) -> str | None:
    """What keeps the C front end from serving this rig."""
    windows, length = tables.open_windows(rig), rig.window_samples
    if rig.source.band:
        return "C has no search over a band of frequencies; state one source.frequency"
    if windows > MOST_WINDOWS:
        return f"{windows} windows overlap, and C keeps {MOST_WINDOWS}; lower fix_rate"
    if length > MOST_WINDOW_SAMPLES or windows * length * len(rig.channels) > MOST_OPEN_VALUES:
        return f"{length:,} samples behind each fix are more than C takes; use fewer"
    if rig.samples_per_fix > MOST_HOP:
        return f"fixes are over {MOST_HOP:,} samples apart; raise fix_rate"
    return None


def _locators(
    rig: Rig, bundle: Path, models: Mapping[str, Trained], notes: list[str]
) -> dict[str, Locator]:
    """The host's counterpart of each method that C can have."""
    if obstacle := _obstacle(rig):
        notes.append(f"c/ holds only the wire protocol, and no method: {obstacle}")
        return {}
    locators = _solvers(rig, bundle, notes) if (bundle / SEARCH_TABLE).exists() else {}
    for name in models:
        locators[name] = Locator(rig, load_network(name, rig, bundle / "models"))
    if not locators and NoMethod.is_default(rig):
        locators[NoMethod.name] = Locator(rig, NoMethod(rig))
    return locators


def _solvers(rig: Rig, bundle: Path, notes: list[str]) -> dict[str, Locator]:
    notes.append("track is left out of c/, as it has no C version")
    locators, table = {}, SearchTable.load(bundle / SEARCH_TABLE)
    if table.bases.size <= MOST_TABLE_VALUES:
        locators["mle"] = Locator(rig, Mle(rig, table))
    else:
        notes.append(
            f"mle is left out of c/: its search table takes {table.bases.nbytes:,} bytes, and the "
            f"limit is {4 * MOST_TABLE_VALUES:,}; shrink the region"
        )
    # Where qm cannot serve a rig, the bundle's own notes say why.
    with suppress(NeuromastError):
        locators["qm"] = Locator(rig, Qm(rig))
    return locators


def _write(source: GeneratedC, kernels: list[str], folder: Path) -> None:
    names = ["nm_internal.h", "CMakeLists.txt", "neuromast.h", *(f"nm_{k}.c" for k in kernels)]
    texts = {name: (C_SOURCES / name).read_text(encoding="utf-8") for name in names}
    rig_part = BANNER + "\n".join(source.public)
    texts["neuromast.h"] = texts["neuromast.h"].replace("/* @RIG@ */", rig_part)
    texts["nm_tables.h"] = BANNER + "\n".join(source.private) + "\n"
    for name, definitions in source.files.items():
        texts[name] = BANNER + "\n\n".join(['#include "nm_internal.h"', *definitions]) + "\n"
    folder.mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
