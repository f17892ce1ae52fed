import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import zscore

from neuromast.errors import NeuromastError
from neuromast_train.baselines import wolf
from neuromast_train.networks.learning.oselm import SequentialLeastSquares
from neuromast_train.simulator.tank import moving_runs


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 40), st.integers(1, 60))
def test_sequential_updates_equal_the_batch_solution(seed, nodes, batch, initial):
    rng, ridge = np.random.default_rng(seed), 1e-2
    hidden, targets = rng.standard_normal((120, nodes)), rng.standard_normal((120, 2))
    solver = SequentialLeastSquares(nodes, 2, ridge)
    solver.gather(hidden[:initial], targets[:initial])
    for at in range(initial, 120, batch):
        solver.update(hidden[at : at + batch], targets[at : at + batch])
    stacked = np.vstack([hidden, ridge**0.5 * np.eye(nodes)])
    expected = np.linalg.lstsq(stacked, np.pad(targets, ((0, nodes), (0, 0))), rcond=None)[0]
    np.testing.assert_allclose(solver.weights, expected, atol=1e-8)


def test_the_elm_never_copies_its_one_large_matrix():
    nodes, rng = 1200, np.random.default_rng(0)
    tracemalloc.start()
    solver = SequentialLeastSquares(nodes, 2, 1.0)
    for learn in (solver.gather, solver.gather, solver.update, solver.update):
        learn(rng.standard_normal((64, nodes)), rng.standard_normal((64, 2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * 8 * nodes**2


def test_the_five_normalisations():
    steps = np.random.default_rng(0).normal(1, 3, (40, 14))
    done = {number: scale(steps) for number, scale in wolf.NORMALISATIONS.items()}
    np.testing.assert_array_equal(done[1], steps)
    np.testing.assert_allclose(np.abs(done[2]).max(axis=0), 1)
    np.testing.assert_allclose(np.abs(done[3]).max(axis=1), 1)
    np.testing.assert_allclose(done[4], zscore(steps, axis=0))
    np.testing.assert_allclose(done[5], zscore(steps, axis=1))


@pytest.mark.parametrize(("window", "stride", "factor"), [(15, 2, 16), (30, 1, 8), (1, 30, 4)])
def test_windows_are_labelled_at_their_last_sample(tank, window, stride, factor):
    (run,) = moving_runs(tank, 1, 0)
    recipe = replace(wolf.PAPER_LSTM, window=window, downsampling=factor)
    windows = wolf.cut_windows(tank, [run], recipe, stride)
    assert windows.inputs.shape[1:] == (window, 14)
    assert set(np.diff(windows.end)) == {stride * factor}
    np.testing.assert_array_equal(windows.truth, run.truth[windows.end, :2])


def test_the_papers_first_window_depends_on_the_end_of_the_run(tank):
    (run,) = moving_runs(tank, 1, 0)
    before = wolf.cut_windows(tank, [run], wolf.PAPER_LSTM).inputs[0]
    run.samples[900:] *= 2
    assert not np.allclose(wolf.cut_windows(tank, [run], wolf.PAPER_LSTM).inputs[0], before)


def test_runs_shorter_than_a_window_are_refused(tank):
    with pytest.raises(NeuromastError, match="longer runs"):
        wolf.cut_windows(tank, moving_runs(tank, 1, 0), replace(wolf.PAPER_LSTM, window=200))


def test_the_papers_elm_learns_and_its_updates_match_one_batch(tank):
    recipe = replace(wolf.PAPER_ELM, nodes=150)
    train, test = (wolf.cut_windows(tank, moving_runs(tank, n, n), recipe) for n in (40, 5))
    sequential, batch = (
        wolf.fit_recipe(tank, replace(recipe, batch=size), train, test, 0) for size in (64, 0)
    )
    np.testing.assert_allclose(
        sequential.predict(test.inputs), batch.predict(test.inputs), atol=1e-6
    )
    assert sequential.curve[0] < 0.07
