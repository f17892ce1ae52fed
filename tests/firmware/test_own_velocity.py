"""The C library's own velocity, against NumPy's."""

import numpy as np
import pytest

from firmware.kit import line_rig, write_c
from neuromast import Locator
from neuromast.cli.main import main
from neuromast.rig import parse_rig
from neuromast_export.bundle import export_bundle
from neuromast_export.firmware.native import NativeLibrary
from scenes import cruise

HULL = cruise.reference_rig()
PROBE = '[[sensor]]\nname = "u"\nposition = [0.9, 0, 0]\naxes = "xy"\nnoise = 0.001\n'


def assert_alike(ours, theirs):
    assert np.array_equal(np.isnan(ours.own_velocity), np.isnan(theirs.own_velocity))
    known = np.isfinite(ours.own_velocity[:, 0])
    ours, theirs = ours[known], theirs[known]
    sigmas = np.sqrt(ours.own_covariance.diagonal(0, 1, 2))
    assert np.quantile(np.abs(theirs.own_velocity - ours.own_velocity) / sigmas, 0.99) < 0.02
    apart = (theirs.own_covariance - ours.own_covariance) / sigmas[:, None] / sigmas[..., None]
    assert np.quantile(np.abs(apart), 0.99) < 0.02


@pytest.mark.parametrize("more", ["", PROBE + "[mount]\nrotation_deg = [5, 10, 20]\n"])
def test_c_agrees_on_a_hull_at_rest_under_way_and_with_faults(more, tmp_path):
    rig, rng = parse_rig(HULL.text + more), np.random.default_rng(0)
    runs = [cruise.cruise(HULL, rng, 0.4, speeds=(u, u), drift=5) for u in (0, 0.3, 0.8, -1, 2)]
    samples, truth = (np.vstack(parts) for parts in list(zip(*runs, strict=True))[:2])
    samples += 101_325
    if more:
        samples = np.c_[samples, rng.normal(-truth[:, :2], 0.001)]
    samples[160:200, 4] += 900
    samples[320:360, :3], samples[376:384] = np.nan, np.nan
    samples = samples.astype(np.float32)
    library = NativeLibrary(write_c(rig, tmp_path))
    assert library.link().trouble is None
    assert_alike(Locator(rig).locate(samples), library.locate(rig, "none", samples))


def test_c_agrees_on_the_means_of_a_vibrating_sources_windows(tmp_path):
    rig = line_rig(sensor="rotation_deg = 30\ngain = 2000\noffset = 512", fixes=4)
    rng = np.random.default_rng(1)
    flow = rig.axes @ [-0.4, 0.1, 0] + rng.normal(0, 1e-3, (600, 12))
    samples = (flow * rig.gains + rig.offsets).astype(np.float32)
    theirs = NativeLibrary(write_c(rig, tmp_path)).locate(rig, "mle", samples)
    assert theirs.own_velocity[0] == pytest.approx([0.4, -0.1, 0], abs=1e-3)
    assert_alike(Locator(rig).locate(samples), theirs)


def test_a_hull_without_a_network_exports_its_own_velocity_and_passes_hil(tmp_path):
    manifest = export_bundle(HULL, tmp_path / "log")
    assert manifest["default_method"] == "none"
    assert 0 < manifest["firmware"]["instructions"]["own velocity"] < 200_000
    words = [tmp_path / "log", "--target", "c", "--sweep", 1, "-o", tmp_path / "hil"]
    assert main(["hil", *map(str, words)]) == 0
