"""What `make export` runs: train and export a rig, skipping each step that is up to date.

Steps are compared by content, not by date, so a copied or touched file costs nothing.
"""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import neuromast.rig
from neuromast import NeuromastError, Rig, load_bundle, load_rig
from neuromast.methods.mle import Mle
from neuromast.rig import PRESETS
from neuromast.writing import checksum
from neuromast_train.networks.data.simulated import trains_under_way
from neuromast_train.release import TRAINING_PACKAGES, files_in, source_digest

EXPORT_PACKAGES = (*TRAINING_PACKAGES, "neuromast_export", "neuromast_firmware")


def build(
    rig_files: Sequence[Path], folder: Path, models: list[str] | None, recordings: Sequence[Path]
) -> None:
    """Make `folder`/NAME from each NAME.toml, with its trained models under `folder`/trained."""
    if lost := [file for file in recordings if not file.is_file()]:
        raise NeuromastError(f"{lost[0]}: no such file; in RECORDINGS, quote a name with spaces")
    rigs = {file: load_rig(file) for file in rig_files}
    chosen = {
        f: _usual_models(rig, bool(recordings)) if models is None else models
        for f, rig in rigs.items()
    }
    if recordings and not all(chosen.values()):
        raise NeuromastError("only networks learn from RECORDINGS; drop that, or MODELS=none")
    contents = [checksum(file).encode() for file in recordings]

    def described(file: Path) -> list[bytes]:
        """A hull's mesh can change while the rig's text does not."""
        return [rigs[file].text.encode(), repr(rigs[file].surroundings).encode()]

    def train(file: Path, name: str) -> Path:
        output = folder / "trained" / f"{file.stem}-{name}"
        recipe = source_digest(TRAINING_PACKAGES, [*described(file), *contents])
        _step(output, recipe, ["train", file, *recordings, "--model", name, "-o", output])
        return output

    def export(file: Path) -> None:
        trained, bundle = (
            [trainings[file, name].result() for name in chosen[file]],
            folder / file.stem,
        )
        weights = [each.read_bytes() for output in trained for each in files_in(output)]
        options = [word for output in trained for word in ("--model", output)]
        recipe = source_digest(EXPORT_PACKAGES, [*described(file), *weights])
        _step(bundle, recipe, ["export", file, *options, "-o", bundle], _is_whole(bundle))

    # Each job waits on a process that uses one core, and a small machine has two. The long
    # trainings start first, and the exports that wait for the most of them start last.
    jobs = sorted(((f, name) for f in rigs for name in chosen[f]), key=lambda job: job[1] == "elm")
    pool = ThreadPoolExecutor(min(2, os.cpu_count() or 1))
    try:
        trainings = {job: pool.submit(train, *job) for job in jobs}
        list(pool.map(export, sorted(rigs, key=lambda file: len(chosen[file]))))
    finally:
        pool.shutdown(cancel_futures=True)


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
    sys.stderr.write(f"neuromast {' '.join(map(str, words))}\n")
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
        build(rigs, args.folder, models if args.models else None, recordings)
    except NeuromastError as error:
        raise SystemExit(f"neuromast: {error}") from None


if __name__ == "__main__":
    main()
