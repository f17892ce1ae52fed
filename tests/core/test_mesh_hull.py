"""Hulls from meshes, against boundary elements, and as users' files really come."""

import shutil
import sys

import numpy as np
import pytest
import trimesh

from neuromast import Locator, NeuromastError, limits, load_bundle, load_rig
from neuromast.physics import voxels
from neuromast.rig import mesh as mesh_reader
from neuromast.rig import solutions
from neuromast_export.bundle import export_bundle
from neuromast_train.calibration.rig_file import text_for
from scenes import cruise, hulls
from scenes import surroundings as water

FISH = hulls.fish()


@pytest.fixture(scope="module")
def fish(tmp_path_factory):
    return hulls.rig_on(FISH, tmp_path_factory.mktemp("fish"))


@pytest.fixture
def coarse(monkeypatch):
    """A quick grid, for tests of the reader."""
    monkeypatch.setattr(voxels, "NODES", 60_000)
    mesh_reader._grid_of.cache_clear()


@pytest.mark.slow
def test_a_flattened_fish_agrees_with_boundary_elements_and_is_at_the_limit(fish):
    green, rng = hulls.Panels(FISH).green, np.random.default_rng(0)
    places, moments = hulls.sources(fish, 200, 1e-6, rng)
    theirs = water.amplitudes(green, fish, places, moments)
    misses = fish.region_response().readings(places.T, moments.T).T - theirs
    shares = np.linalg.norm(misses, axis=1) / np.linalg.norm(theirs, axis=1)
    assert np.median(shares) < 0.005
    assert np.quantile(shares, 0.9) < 0.01
    outcomes, limit = hulls.locate_scene(green, fish, 150, rng)
    assert np.median(outcomes.error) < 1.15 * limit
    assert outcomes.wrong.sum() <= 1


@pytest.mark.slow
def test_a_bundle_gives_the_own_velocity_with_no_trimesh_and_no_solving(tmp_path, monkeypatch):
    for folder in ("cad", "rigs"):
        (tmp_path / folder).mkdir()
    text = hulls.spheroid_rig(tmp_path / "cad").text.replace('mesh = "', 'mesh = "../cad/')
    (tmp_path / "rigs" / "auv.toml").write_text(text)
    export_bundle(load_rig(tmp_path / "rigs" / "auv.toml"), tmp_path / "bundle")
    monkeypatch.setitem(sys.modules, "trimesh", None)
    monkeypatch.setattr(solutions, "_solve", None)
    monkeypatch.setattr(solutions, "full_model", None)
    mesh_reader._grid_of.cache_clear()
    with pytest.raises(NeuromastError, match=r"needs neuromast\[host\]"):
        load_rig(tmp_path / "rigs" / "auv.toml")
    shutil.rmtree(tmp_path / "cad")
    bundle, rng = load_bundle(tmp_path / "bundle"), np.random.default_rng(2)
    assert (bundle.path / "spheroid.stl").is_file()
    runs = [cruise.cruise(bundle.rig, rng, 1.0) for _ in range(20)]
    fixes = Locator(bundle).locate(np.vstack([run.samples for run in runs]))
    truth = cruise.per_fix(bundle.rig, np.vstack([run.own_velocity for run in runs]))
    found = cruise.own_scores(fixes, truth)
    assert found.speed < 0.005
    assert found.degrees < 1


def variants():
    turned, hollow = FISH.copy(), FISH.copy().apply_scale(0.95)
    turned.faces[::3] = turned.faces[::3, ::-1]
    battery = trimesh.creation.box([0.1, 0.02, 0.04])
    fin = trimesh.creation.box([0.08, 0.0005, 0.1]).apply_translation([-0.21, 0, 0])
    moved = FISH.copy().apply_transform(
        trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    )
    yield "text.stl", FISH.export(file_type="stl_ascii").encode(), ""
    yield "hull.obj", FISH.export(file_type="obj").replace(" ", "\t").encode("utf-8-sig"), ""
    yield "mm.PLY", FISH.copy().apply_scale(1000).export(file_type="ply"), "scale = 0.001"
    yield "flipped.stl", turned.export(file_type="stl"), ""
    yield "assembly.stl", (FISH + hollow + battery + fin).export(file_type="stl"), ""
    placed = "rotation_deg = [-90, 0, 0]\nposition = [-3, 0, 0]"
    yield "y-up.stl", moved.apply_translation([3, 0, 0]).export(file_type="stl"), placed


@pytest.mark.parametrize(("name", "content", "keys"), list(variants()), ids=lambda v: str(v)[:12])
def test_every_way_of_saving_a_hull_gives_the_same_shape(name, content, keys, tmp_path, coarse):
    (tmp_path / name).write_bytes(content)
    hull = hulls.rig_on(FISH, tmp_path, name, keys).surroundings.hull
    front = FISH.triangles_center[:, 0] > -0.1
    for height in (0, 0.01, 0.04):
        points = (FISH.triangles_center + height * FISH.face_normals)[front]
        assert hull.clearance(points) == pytest.approx(height, abs=2.5e-3)
        feet = hull.nearest(points)
        assert np.linalg.norm(feet - points, axis=1) == pytest.approx(height, abs=2.5e-3)
    assert hull.clearance(np.array([[0.9, 0, 0]])) == pytest.approx(0.7, abs=2e-3)
    assert hull.contains(0.9 * FISH.vertices[FISH.vertices[:, 0] > -0.1]).all()


def faulty():
    whole, holed = FISH.export(file_type="stl"), trimesh.Trimesh(FISH.vertices, FISH.faces[1:])
    yield holed.export(file_type="stl"), "", "is open, at 3 edges"
    for factor, unit in ((1000, "0.001"), (100, "0.01"), (1 / 0.0254, "0.0254")):
        content = FISH.copy().apply_scale(factor).export(file_type="stl")
        yield content, "", f"another unit.* scale = {unit}$"
    yield whole, "scale = 0.001", "another unit.* in metres"
    yield whole, "position = [0.01, 0, 0]", "inside the hull"
    yield whole, "profile = [[0, 0], [1, 1]]", "keep one"
    yield whole[:5000], "", "damaged"
    yield b"", "", "damaged"
    yield trimesh.creation.box([0.4, 0.001, 0.3]).export(file_type="stl"), "", "too thin"
    yield hulls.fish(2).export(file_type="stl"), "", "too large, with 8,032 triangles"


@pytest.mark.parametrize(("content", "keys", "message"), list(faulty()), ids=lambda v: str(v)[:12])
def test_a_bad_mesh_is_refused_with_its_cause(
    content, keys, message, tmp_path, coarse, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_MESH_TRIANGLES", 5000)
    (tmp_path / "bad.stl").write_bytes(content)
    with pytest.raises(NeuromastError, match=message):
        hulls.rig_on(FISH, tmp_path, "bad.stl", keys)


def test_a_calibrated_rig_in_another_folder_still_finds_its_mesh(fish, tmp_path):
    moved = tmp_path / "calibrated.toml"
    moved.write_text(text_for(fish, moved))
    assert load_rig(moved).surroundings == fish.surroundings
