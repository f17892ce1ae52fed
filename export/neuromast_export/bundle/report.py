"""A manifest's figures, as a table for the terminal and as the bundle's report."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from neuromast import Rig
from neuromast_train.coverage import blind_spots
from neuromast_train.plots.maps import error_maps
from neuromast_train.plots.page import Page
from neuromast_train.plots.style import PAPER_STYLE
from neuromast_train.scoring import Outcomes

HEADER = ("method", "scored on", "mean error", "median error", "valid", "in ellipse", "file")


def method_rows(manifest: dict[str, Any]) -> list[tuple[str, ...]]:
    rows = []
    for name, figures in manifest["methods"].items():
        label = name + " (default)" * (name == manifest["default_method"])
        origin = figures.get("trained_on")
        if "on_recordings" in figures:
            shown = figures["on_recordings"] | {"bytes": figures.get("bytes")}
            rows.append(_row(label, "held-out recordings", shown))
        if origin != "recordings" and "valid_share" in figures:
            rows.append(_row(label, origin or "simulator, ideal flow", figures))
        if "in_tank" in figures:
            rows.append(_row(label, "simulator", figures["in_tank"]))
    return rows


def firmware_rows(firmware: dict[str, Any]) -> list[tuple[str, str]]:
    if not firmware["methods"]:
        return []
    return [
        ("methods in C", ", ".join(firmware["methods"])),
        ("flash", f"{firmware['flash_bytes']:,} bytes"),
        ("RAM", f"{firmware['ram_bytes']:,} bytes"),
        ("of which stack", f"{firmware['stack_bytes']:,} bytes"),
        *((f"instructions: {key}", f"{n:,.0f}") for key, n in firmware["instructions"].items()),
    ]


def write_report(
    rig: Rig, manifest: dict[str, Any], scenes: dict[str, dict[str, Outcomes]], file: Path
) -> None:
    """`scenes` holds, for each description of some data, the methods' outcomes on them."""
    page = Page(f"Neuromast bundle: {Path(rig.origin).stem}")
    page.text(
        f"{int(rig.enabled.sum())} channels at {rig.sample_rate:g} Hz, fixes at "
        f"{rig.fix_rate:g} Hz, a {rig.source.kind} source. "
        f"Rig fingerprint {manifest['rig_fingerprint']}."
    )
    page.heading("Accuracy")
    page.text(
        "The exported files were scored on sources that no earlier step saw. The errors, and how "
        "often the 95% ellipse holds the truth, are those of the valid fixes."
    )
    page.table(HEADER, method_rows(manifest))
    for scene, methods in scenes.items():
        default = manifest["default_method"]
        named = {
            name + " (default)" * (name == default): own.mapped for name, own in methods.items()
        }
        if named:
            caption = f"The median error of the valid fixes on {scene}, at the source's position."
            with rc_context(PAPER_STYLE):
                page.figure(error_maps(rig, named), caption, dpi=150)
    if spots := blind_spots.blind_spots(rig):
        page.heading("What this array can exclude")
        page.text(blind_spots.CAPTION)
        page.table(blind_spots.HEADER, [spot.cells() for spot in spots])
    networks = {name: f for name, f in manifest["methods"].items() if "operators" in f}
    if networks:
        page.heading("Networks")
        page.table(
            ("model", "float error", "quantised error", "TFLite Micro arena", "operators"),
            [_network_row(name, figures) for name, figures in networks.items()],
        )
        page.figure(_quantisation_bars(networks), "What quantisation costs.")
    page.heading("Firmware, on an emulated Cortex-M4F")
    page.table(("what", "measured"), firmware_rows(manifest["firmware"]))
    for note in manifest["notes"]:
        page.text(f"Note: {note}")
    page.heading("Versions")
    page.table(("package", "version"), manifest["versions"].items())
    page.write(file)


def _row(label: str, scene: str, figures: dict[str, Any]) -> tuple[str, ...]:
    errors = (_shown(figures.get(key), "{:.1f} mm", 1e3) for key in ("mean_error", "median_error"))
    shares = (_shown(figures.get(key), "{:.0%}") for key in ("valid_share", "coverage"))
    return label, scene, *errors, *shares, _shown(figures.get("bytes"), "{:.0f} kB", 1e-3)


def _network_row(name: str, figures: dict[str, Any]) -> tuple[str, ...]:
    errors = (_shown(figures[key], "{:.2f} mm", 1e3) for key in ("float_mean_error", "mean_error"))
    arena = _shown(figures["arena_bytes"], "{:,.0f} bytes")
    return name, *errors, arena, ", ".join(figures["operators"])


def _quantisation_bars(networks: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7, 1.2 + 0.7 * len(networks)), layout="constrained")
    axes = figure.subplots()
    for shift, key, label in ((-0.2, "float_mean_error", "float"), (0.2, "mean_error", "TFLite")):
        rows = [row + shift for row in range(len(networks))]
        bars = axes.barh(rows, [f[key] * 1e3 for f in networks.values()], 0.4, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(yticks=range(len(networks)), yticklabels=list(networks), xlabel="mean error (mm)")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    figure.legend(loc="outside right upper")
    return figure


def _shown(value: float | None, layout: str, scale: float = 1.0) -> str:
    return "" if value is None else layout.format(value * scale)
