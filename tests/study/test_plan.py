"""States, conditions and the published figures, with no cluster."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from neuromast.errors import NeuromastError
from neuromast.rig import parse_rig, preset_text
from neuromast_train.scoring import area_under, position_error
from neuromast_train.study.conditions import conditions_of
from neuromast_train.study.plan import Study, StudyPlan
from neuromast_train.study.published import published_areas
from neuromast_train.study.states import by_cell_turns, cell_size, poisson_disc, read_states
from neuromast_train.study.tuning import folds_of, normalised_error
from support import SHARED_DATA, needs_shared_data, preset_with


@given(st.integers(0, 2**32), st.floats(0.05, 5), st.floats(0.05, 5))
def test_poisson_disc_states_keep_apart_and_fill_the_region(seed, width, depth):
    rig = preset_with(x=f"[0, {width}]", y=f"[1, {1 + depth}]")
    states = poisson_disc(rig, 0.09, 169, np.random.default_rng(seed))
    scale = np.sqrt(width * depth / 0.5)
    assert len(states) == 169
    assert pdist(states / [scale, scale, 1, 2 * np.pi]).min() >= 0.09 - 1e-6
    shares = (states[:, [0, 1, 3]] - [0, 1, 0]) / [width, depth, 2 * np.pi]
    assert ((shares >= 0) & (shares <= 1)).all()
    assert np.abs(shares.mean(axis=0) - 0.5).max() < 0.1
    assert 100 < width * depth / cell_size(rig) ** 2 < 5100


def test_the_first_states_cover_every_cell_evenly(dipole):
    states = poisson_disc(dipole, 0.01, 20_000, np.random.default_rng(0))
    rows, turns = by_cell_turns(states, 0.02, np.random.default_rng(1))
    assert sorted(rows) == list(range(len(states)))
    cells = np.rint(states[:, :2] / 0.02) + 0.0
    whole = np.unique(cells, axis=0, return_counts=True)[1]
    first = np.unique(cells[rows[turns < 3]], axis=0, return_counts=True)[1]
    assert (first == np.minimum(whole, 3)).all()


def test_axis_settings(dipole):
    names = {c.label: c.rig.channel_names for c in conditions_of("axes", dipole)}
    assert list(names) == ["x+y", "x|y", "x", "y"]
    assert names["x+y"] == dipole.channel_names
    assert names["x|y"][:3] == ["s1_x", "s2_y", "s3_x"]
    assert names["y"] == dipole.channel_names[1::2]


def test_a_missing_axis_is_added_in_the_sensors_own_frame():
    def turned(axes):
        text = preset_text("dipole").replace(
            '\naxes = "xy"', f'\naxes = "{axes}"\nrotation_deg = 30'
        )
        return parse_rig(text, "turned")

    for axes in "xy":
        (both,) = conditions_of("axes", turned(axes), ["x+y"])
        assert np.allclose(both.rig.axes, turned("xy").axes)
        assert {c.axes for c in conditions_of("noise", turned(axes))} == {axes}
    assert [c.label for c in conditions_of("axes", turned("xyz"))][-1] == "rig"


def test_noise_and_data_conditions(dipole):
    noises = [c.rig.sample_noise[0] for c in conditions_of("noise", dipole)]
    assert noises == pytest.approx([1e-5, 1e-4, 1e-3, 1.8e-2])
    plan = StudyPlan(Study("data", dipole, ["elm", "mle"]))
    elm, mle = ([e.job for e in plan.entries[k::2]] for k in range(2))
    assert [len(job.training) for job in elm] == [169, 874, 3796, 90_435]
    assert [job.settings["nodes"] for job in elm] == [120, 75, 1383, 11_169]
    assert (elm[0].front_end, mle[0].front_end, len(plan.states)) == ("paper", "neuromast", 90_502)
    assert len({key for job in mle for key in job.parts()}) == 1

    folds = folds_of(elm[0], elm[0].training)
    assert sorted(x for fold in folds for x in fold.states[:, 0]) == sorted(elm[0].training[:, 0])
    for fold in folds:
        assert len({*fold.states[:, 0], *fold.training[:, 0]}) == 169
        assert len(fold.states) + len(fold.training) == 169


def test_normalised_error_is_equation_6(dipole):
    predicted, truth = np.array([[0.1, 0.3, 0, 6.2]]), np.array([[0.0, 0.2, 0, 0.1]])
    turn = (2 * np.pi - 6.1) / (2 * np.pi)
    assert normalised_error(dipole, predicted, truth) == pytest.approx(0.1 + 0.2 + turn)


def test_state_files(dipole, tmp_path):
    file, table = tmp_path / "states.mat", np.tile([0.1, 0.2, -1.0], (12, 1))
    for variables in ({"test_sources": table}, {"mine": table.T.astype("f4"), "note": "text"}):
        savemat(file, variables)
        assert np.allclose(read_states(file, dipole), [0.1, 0.2, 0, 2 * np.pi - 1])
    for variables, message in [
        ({"a": table * [100, 100, 1]}, "row 1.*metres"),
        ({"a": table * [1, 1, 57]}, "radians"),
        ({"a": table * np.nan}, "row 1"),
        ({"a": table, "b": table}, "2 tables"),
        ({"a": table[:, :2]}, "0 tables"),
    ]:
        savemat(file, variables)
        with pytest.raises(NeuromastError, match=message):
            read_states(file, dipole)
    file.write_text("b,d,phi\n" * 30)
    with pytest.raises(NeuromastError, match="cannot be read"):
        read_states(file, dipole)


@needs_shared_data
@pytest.mark.slow
def test_published_areas_reproduce_on_the_authors_states(dipole):
    folder, methods = SHARED_DATA / "quadrature-study", ["qm", "gn", "lcmv", "knn"]
    per_cell = {"gn": 8, "lcmv": 2, "knn": 3}
    for condition, job in StudyPlan(
        Study("axes", dipole, methods, ["x+y"], folder, per_cell=per_cell)
    ).entries:
        with threadpool_limits(1):
            errors = position_error(job()["predicted"], job.states)
        areas = [area_under(job.states, errors, threshold) for threshold in (0.01, 0.03)]
        assert areas == pytest.approx(published_areas(job.competitor.name, condition)[:2], abs=0.02)
