"""What `make export` runs: train and export a rig, skipping each step that is up to date.

Steps are compared by content, not by date, so a copied or touched file costs nothing.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import neuromast.rig
from neuromast import NeuromastError, load_bundle, load_rig
from neuromast.rig import PRESETS
from neuromast_train.release import TRAINING_PACKAGES, files_in, source_digest

EXPORT_PACKAGES = (*TRAINING_PACKAGES, "neuromast_export", "neuromast_firmware")
MOVING_MODELS = ("lstm", "elm")


def build(rig_file: Path, folder: Path, models: list[str] | None) -> None:
    """Make `folder`/NAME from NAME.toml, with its trained models under `folder`/trained."""
    rig, bundle = load_rig(rig_file), folder / rig_file.stem
    if models is None:
        models = [] if rig.source.vibrating else list(MOVING_MODELS)
    trained = [folder / "trained" / f"{rig_file.stem}-{name}" for name in models]
    recipe = source_digest(TRAINING_PACKAGES, [rig.text.encode()])
    for name, output in zip(models, trained, strict=True):
        _step(output, recipe, ["train", rig_file, "--model", name, "-o", output])
    weights = [file.read_bytes() for output in trained for file in files_in(output)]
    options = [word for output in trained for word in ("--model", output)]
    recipe = source_digest(EXPORT_PACKAGES, [rig.text.encode(), *weights])
    _step(bundle, recipe, ["export", rig_file, *options, "-o", bundle], _is_whole(bundle))


def _step(output: Path, recipe: str, words: list[object], whole: bool = True) -> None:
    stamp = output.with_name(f".{output.name}.made")
    if whole and output.is_dir() and stamp.exists() and stamp.read_text() == recipe:
        print(f"{output} is up to date", file=sys.stderr)
        return
    stamp.unlink(missing_ok=True)
    words = [*words, "--force"] if os.environ.get("FORCE") else words
    print("neuromast", *words, file=sys.stderr, flush=True)
    if code := subprocess.call([sys.executable, "-m", "neuromast", *map(str, words)]):
        raise SystemExit(code)
    stamp.write_text(recipe)


def _is_whole(bundle: Path) -> bool:
    try:
        load_bundle(bundle)
    except NeuromastError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rig", default="", help="a rig file (default: both presets)")
    parser.add_argument("--models", default="", help='names of networks to train, or "none"')
    args = parser.parse_args()
    models = [name for name in args.models.replace(",", " ").split() if name != "none"]
    rigs = [Path(args.rig).expanduser()]
    if not args.rig:
        rigs = [Path(neuromast.rig.__path__[0], "presets", f"{name}.toml") for name in PRESETS]
    try:
        for file in rigs:
            build(file, args.folder, models if args.models else None)
    except NeuromastError as error:
        raise SystemExit(f"neuromast: {error}") from None


if __name__ == "__main__":
    main()
