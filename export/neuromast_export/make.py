"""What `make export` runs: train and export a rig, skipping each step that is up to date.

Steps are compared by content, not by date, so a copied or touched file costs nothing.
"""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path
from typing import Any

import neuromast.rig
from neuromast import NeuromastError, Rig, load_bundle, load_rig
from neuromast.methods.mle import Mle
from neuromast.rig import PRESETS
from neuromast.writing import checksum
from neuromast_train.networks.simulated import trains_under_way
from neuromast_train.release import TRAINING_PACKAGES, files_in, source_digest

EXPORT_PACKAGES = (*TRAINING_PACKAGES, "neuromast_export", "neuromast_firmware")


def build(
    rig_file: Path, folder: Path, models: list[str] | None, recordings: Sequence[Path] = ()
) -> None:
    """Make `folder`/NAME from NAME.toml, with its trained models under `folder`/trained."""
    rig, bundle = load_rig(rig_file), folder / rig_file.stem
    if models is None:
        models = _usual_models(rig, bool(recordings))
    if recordings and not models:
        raise NeuromastError("only networks learn from RECORDINGS; drop that, or MODELS=none")
    if lost := [file for file in recordings if not file.is_file()]:
        raise NeuromastError(f"{lost[0]}: no such file; in RECORDINGS, quote a name with spaces")
    trained = [folder / "trained" / f"{rig_file.stem}-{name}" for name in models]
    contents = [checksum(file).encode() for file in recordings]
    recipe = source_digest(TRAINING_PACKAGES, [rig.text.encode(), *contents])

    def train(name: str, output: Path) -> None:
        _step(output, recipe, ["train", rig_file, *recordings, "--model", name, "-o", output])

    _side_by_side(train, models, trained)
    weights = [file.read_bytes() for output in trained for file in files_in(output)]
    options = [word for output in trained for word in ("--model", output)]
    recipe = source_digest(EXPORT_PACKAGES, [rig.text.encode(), *weights])
    _step(bundle, recipe, ["export", rig_file, *options, "-o", bundle], _is_whole(bundle))


def _side_by_side(job: Callable[..., None], *arguments: Iterable[Any]) -> None:
    """Each job waits on a process that uses one core, and a small machine has two."""
    with ThreadPoolExecutor(min(2, os.cpu_count() or 1)) as pool:
        list(pool.map(job, *arguments))


def _usual_models(rig: Rig, recorded: bool) -> list[str]:
    """An `elm` is too weak for recordings, under way, and for an array that no solver can serve."""
    if rig.source.count > 1:
        return []
    best = [rig.source.networks[0]]
    try:
        Mle(rig)
    except NeuromastError:
        return best
    if recorded or trains_under_way(rig, "elm"):
        return best
    return [*best, "elm"] if rig.source.has_wake else []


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
    parser.add_argument("--rig", default="", help="a rig file (default: the presets)")
    parser.add_argument("--models", default="", help='names of networks to train, or "none"')
    parser.add_argument(
        "--recordings", type=shlex.split, default=[], help="files to train on, as shell words"
    )
    args = parser.parse_args()
    models = [name for name in args.models.replace(",", " ").split() if name != "none"]
    rigs = [Path(args.rig).expanduser()]
    # The shell leaves a pattern in a make variable as it is.
    names = map(os.path.expanduser, args.recordings)
    recordings = [Path(file) for name in names for file in sorted(glob(name)) or [name]]  # noqa: PTH207
    if recordings and not args.rig:
        raise SystemExit("neuromast: RECORDINGS needs RIG, the rig that made them")
    if not args.rig:
        rigs = [Path(neuromast.rig.__path__[0], "presets", f"{name}.toml") for name in PRESETS]
    try:
        chosen = models if args.models else None
        _side_by_side(lambda file: build(file, args.folder, chosen, recordings), rigs)
    except NeuromastError as error:
        raise SystemExit(f"neuromast: {error}") from None


if __name__ == "__main__":
    main()
