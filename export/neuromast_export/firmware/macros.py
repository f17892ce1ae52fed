"""Every constant that the C kernels share with Python, by its macro's name without `NM_`.

A name that is missing here stops the compiler, and one that Python has lost stops the export.
"""

from dataclasses import asdict

from neuromast.frontend import health, moving, noise, retuning, spectrum
from neuromast.methods import mle, qm
from neuromast.methods.fit import fitter as fit
from neuromast.methods.fit import projection, search, starts
from neuromast.methods.integrity import body, covariance, errors, hypotheses
from neuromast.methods.integrity import exclusion as silence
from neuromast.networks import features, outputs, residual, zero
from neuromast.physics import background
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds

CONSTANTS: dict[str, float] = {
    "HEALTH_LARGEST_SAMPLE": health.LARGEST_SAMPLE,
    "HEALTH_ROUNDING": health.ROUNDING,
    "HEALTH_CLIP_COUNT": health.CLIP_COUNT,
    "HEALTH_CLIP_SHARE": health.CLIP_SHARE,
    "MOVING_JUDGED_SAMPLES": moving.JUDGED_SAMPLES,
    "MOVING_NOISY_ROUGHNESS": moving.NOISY_ROUGHNESS,
    "MOVING_NOISY_SHARE": moving.NOISY_SHARE,
    "MOVING_VIBRATION_CHANNELS": moving.VIBRATION_CHANNELS,
    "MOVING_VIBRATION_ROUGHNESS": moving.VIBRATION_ROUGHNESS,
    "MOVING_AMPLIFIED": moving.AMPLIFIED,
    "SPECTRUM_NOISE_BINS": spectrum.NOISE_BINS,
    "SPECTRUM_OTHER_TONE": spectrum.OTHER_TONE,
    "SPECTRUM_LEAK_WEIGHT": spectrum.LEAK_WEIGHT,
    "NOISE_OWN_LOW": noise.OWN_NOISE[0],
    "NOISE_OWN_HIGH": noise.OWN_NOISE[1],
    "NOISE_LOUDER_LOW": noise.LOUDER_THAN_STATED[0],
    "NOISE_LOUDER_HIGH": noise.LOUDER_THAN_STATED[1],
    "NOISE_NOISY_RATIO": noise.NOISY_RATIO,
    "NOISE_CLEAR_SIGNAL": noise.CLEAR_SIGNAL,
    "NOISE_STEP_BIAS": noise.STEP_BIAS,
    "SPECTRUM_MODULATION_REACH": spectrum.MODULATION_REACH,
    "SPECTRUM_RADIANS_PER_BIN": spectrum.RADIANS_PER_BIN,
    "RETUNING_REACH": retuning.REACH,
    "RETUNING_PEAK_POWER": retuning.PEAK_POWER,
    "RETUNING_MAINS_LOW": retuning.MAINS_HZ[0],
    "RETUNING_MAINS_HIGH": retuning.MAINS_HZ[1],
    "RETUNING_MAINS_WANDER": retuning.MAINS_WANDER,
    "RETUNING_MAINS_BINS": retuning.MAINS_BINS,
    "BACKGROUND_DEPENDENT": background.DEPENDENT,
    "FIT_STEP_LIMIT": fit.STEP_LIMIT,
    "FIT_DAMPING": projection.DAMPING,
    "FIT_LEAST_MISFIT": projection.LEAST_MISFIT,
    "HYPOTHESES_SEARCH_STEPS": hypotheses.SEARCH_STEPS,
    "HYPOTHESES_LEAST_ROOM": hypotheses.LEAST_ROOM,
    "ERRORS_GAIN_TOLERANCE": errors.GAIN_TOLERANCE,
    "ERRORS_MOST_SWING_VARIANCES": errors.MOST_SWING_VARIANCES,
    "ERRORS_SECOND_ORDER": errors.SECOND_ORDER,
    "SEARCH_BASIS_RIDGE": search.BASIS_RIDGE,
    "STARTS_ELSEWHERE_SIGMAS": starts.ELSEWHERE_SIGMAS,
    "STARTS_ELSEWHERE_SHARE": starts.ELSEWHERE_SHARE,
    "MLE_DEGRADED_STEPS": mle.DEGRADED_STEPS,
    "SILENCE_POWER": silence.SILENT_POWER,
    "SILENCE_MOST_TRIALS": silence.MOST_TRIALS,
    "SILENCE_SPARE_CHANNELS": silence.SPARE_CHANNELS,
    "BODY_BODY_VOLUME": body.BODY_VOLUME,
    "BODY_BUBBLE_VOLUME": body.BUBBLE_VOLUME,
    "BODY_BUBBLE_MEAN_SQUARE": body.BUBBLE_MEAN_SQUARE,
    "BODY_WAKE_SECTION": body.WAKE_SECTION,
    "BODY_UNSTATED_RADIUS": body.UNSTATED_RADIUS,
    "BODY_WAKE_MISFIT": body.WAKE_MISFIT,
    "BODY_CHANCE": body.CHANCE,
    "QM_ANCHOR_LEVEL": qm.ANCHOR_LEVEL,
    "QM_ANCHOR_WIDTH": qm.ANCHOR_WIDTH,
    "QM_ROUNDS": qm.ROUNDS,
    "QM_STEPS": qm.STEPS,
    "QM_DAMPING": qm.DAMPING,
    "QM_CHECK_STEPS": qm.CHECK_STEPS,
    "COVARIANCE_CORRELATED": covariance.CORRELATED,
    "COVARIANCE_MOTION_GATE": covariance.MOTION_GATE,
    "COVARIANCE_PADDED_SHRINK": covariance.PADDED_SHRINK,
    "FEATURES_LARGEST_FLOW": features.LARGEST_FLOW,
    "FEATURES_LEVEL_GAIN": features.LEVEL_GAIN,
    "FEATURES_LIMIT": features.FEATURE_LIMIT,
    "ZERO_LEVEL_TIME": float(zero.LEVEL_TIME),
    "ZERO_CREEP_TIME": float(zero.CREEP_TIME),
    "ZERO_STILL_POWER": zero.STILL_POWER,
    "ZERO_JUMP_POWER": zero.JUMP_POWER,
    "ZERO_UNEXPLAINED": zero.UNEXPLAINED,
    "ZERO_BASIS_UNIT": float(zero.BASIS_UNIT),
    "OUTPUTS_SIGMA_GAIN": outputs.SIGMA_GAIN,
    "OUTPUTS_BUMP_SPACING": outputs.BUMP_SPACING,
    "OUTPUTS_LEAST_POWER": outputs.LEAST_POWER,
    "RESIDUAL_POSITION_SENSITIVITY": residual.POSITION_SENSITIVITY,
    "RESIDUAL_LARGEST_RATIO": residual.LARGEST_RATIO,
}


def shared_macros(rig: Rig) -> dict[str, float]:
    """The constants, and each of the rig's validity thresholds as THRESHOLD_NAME."""
    thresholds = asdict(Thresholds.of(rig))
    return CONSTANTS | {f"THRESHOLD_{name}": value for name, value in thresholds.items()}
