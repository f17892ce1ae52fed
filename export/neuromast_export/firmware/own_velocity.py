"""The tables and the golden vectors of nm_own_velocity.c."""

import math

import numpy as np

from neuromast import Locator, Rig
from neuromast.arrays import Array
from neuromast.own_velocity import OwnVelocity, fit
from neuromast.own_velocity.models import VELOCITY_DRIFT, Model, models_of, vehicle_axes
from neuromast_export.firmware.golden import STREAM, Golden, GoldenScene
from neuromast_export.firmware.source import GeneratedC, braces, initialiser

# C may differ from NumPy by this share of the least deviation, and by this ratio in variance.
SIGMA_TOLERANCE, VARIANCE_TOLERANCE = 0.2, 1.1
GOLDEN_MOTIONS = np.array([[0.8, 0.05, -0.03, 0, 0.05, 0.2], [0.6, -0.3, 0.1, 0.1, 0, -0.1]])
GOLDEN_DEPTH = 1e-3  # in the prior's deviations


def add_own_velocity(source: GeneratedC, rig: Rig) -> bool:
    """Returns whether the rig can tell its velocity, and so needs the kernel."""
    models = models_of(rig)
    source.define(True, has_own_velocity=bool(models))
    if not models:
        return False
    nuisances = models[-1].nuisances
    source.begin("nm_own_velocity_table.c")
    source.define(True, own_columns=len(nuisances) + 6)
    source.define(
        own_models=len(models),
        own_nuisances=len(nuisances),
        own_starts=len(fit.STARTS),
        own_steps=fit.STEPS,
        own_longest_step=fit.LONGEST_STEP,
        own_gain_error=fit.GAIN_ERROR,
        own_residual_weight=fit.RESIDUAL_WEIGHT,
        own_outlier_sigmas=fit.OUTLIER_SIGMAS,
        own_outlier_share=fit.OUTLIER_SHARE,
        own_outlier_freedom=fit.OUTLIER_FREEDOM,
        own_least_spare=fit.LEAST_SPARE,
        own_largest_reading=fit.LARGEST_READING,
        own_rest_width=fit.REST_WIDTH,
        own_shared_drift=VELOCITY_DRIFT**2,
    )
    # C has no empty arrays, so velocity sensors alone get a pattern that is never read.
    source.array("own_nuisances", nuisances if len(nuisances) else 0 * rig.gains[None])
    source.array("own_starts", fit.STARTS)
    source.array("own_axes", vehicle_axes(rig))
    entries = []
    for number, model in enumerate(models):
        table = source.array(f"own_table{number}", model.scaled_table().ravel(), scope="static")
        parts = map(initialiser, (model.channels / model.deviations, model.priors))
        entries.append(braces([str(int(model.is_quadratic)), table, *parts]))
    source.constant(f"const nm_own_model nm_own_models[{len(models)}]", braces(entries))
    _add_goldens(source, rig, models)
    return True


def plain_golden(locator: Locator) -> Golden:
    """For a library that locates nothing, one interval of noise tries the front end."""
    rig = locator.rig
    scene = GoldenScene(np.zeros((1, len(rig.channels))), np.abs(rig.gains))
    return Golden("noise", scene, locator.locate(scene.samples(rig))[-1], STREAM)


def _tolerance(covariance: Array) -> Array:
    """How far another implementation's own velocity may lie from each with these, in m/s."""
    return SIGMA_TOLERANCE * np.sqrt(np.linalg.eigvalsh(covariance)[:, 0])


def _add_goldens(source: GeneratedC, rig: Rig, models: list[Model]) -> None:
    """Two motions with drifting offsets. The second has lost a channel, if it can spare one."""
    rng, means = np.random.default_rng(0), np.zeros((len(GOLDEN_MOTIONS), len(rig.channels)))
    for model in models:
        felt = model.readings(GOLDEN_MOTIONS) + GOLDEN_DEPTH * model.nuisances[:1].sum(axis=0)
        means += model.channels * (felt + model.deviations * rng.standard_normal(means.shape))
    if models[-1].channels.sum() > 1:
        means[1, models[-1].channels.argmax()] = np.nan
    velocity, covariance = OwnVelocity(rig).estimate(means, np.isnan(means))
    variances = np.trace(covariance, axis1=1, axis2=2)
    # Float32 rounds a direction that no sensor feels more coarsely than the others.
    allowed = np.maximum(_tolerance(covariance), 1e-3 * np.sqrt(variances))
    source.define(own_goldens=len(means), own_log_variance_tolerance=math.log(VARIANCE_TOLERANCE))
    source.array("own_golden_means", means)
    source.array("own_golden_results", np.c_[velocity, variances, allowed])
