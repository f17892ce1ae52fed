"""Helpers that several test files share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from neuromast.rig import parse_rig, preset_text
from neuromast_train.scoring import CHI_SQUARED_95, mahalanobis

ROOT = Path(__file__).parent.parent
SHARED_DATA = Path(os.environ.get("NEUROMAST_DATA") or ROOT.parent / "shared" / "data")
NO_SHARED_DATA = "the published data sets are absent; set NEUROMAST_DATA to their folder"
# Where their folder is named, a test that cannot find them fails.
needs_shared_data = pytest.mark.skipif(
    not (SHARED_DATA.is_dir() or os.environ.get("NEUROMAST_DATA")), reason=NO_SHARED_DATA
)


def unavailable(reason):
    """Skip the test, except in CI, where it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_tool(name):
    """The path of a program that a test cannot do without."""
    return shutil.which(name) or unavailable(f"{name} is not installed")


def neuromast(*words, **options):
    """Run the command as a user would."""
    command = [sys.executable, "-m", "neuromast", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def preset_with(name="dipole", **changes):
    """A preset with keys given new TOML values, or removed where the value is None."""
    lines = []
    for line in preset_text(name).splitlines():
        key = line.split(" = ")[0]
        if key not in changes:
            lines.append(line)
        elif changes[key] is not None:
            lines.append(f"{key} = {changes[key]}")
    return parse_rig("\n".join(lines) + "\n", name)


def inside_ellipse(position, covariance, truth, dimensions=2):
    """Whether each fix's 95% ellipse holds the truth. Give it valid fixes only."""
    offset = position[:, :dimensions] - truth[:, :dimensions]
    return mahalanobis(offset, covariance) <= CHI_SQUARED_95[dimensions]
