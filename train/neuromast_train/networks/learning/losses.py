"""What training minimises, for the LSTM and the MLP."""

from typing import Any

from neuromast.networks.config import ModelConfig
from neuromast.networks.outputs import SIGMA_GAIN
from neuromast_train.networks.learning.backend import tf
from neuromast_train.networks.learning.keras_model import Loss
from neuromast_train.networks.learning.rounds import SCORE_GAIN

ERROR_WEIGHT, DIRECTION_WEIGHT, SCORE_WEIGHT = 0.3, 3.0, 5.0
FALSE_ALARM_COST = 2.0
CELL_BOUND = 6.0


def locating_loss(config: ModelConfig, lost_error: float) -> Loss:
    """The error itself, its likelihood under the stated covariance, direction and score."""
    size, unit = config.dimensions, config.sigma / config.half_length

    def loss(outputs: Any, state: Any, target: Any, presence: Any) -> Any:
        known = tf.math.is_finite(target)
        miss = tf.where(known, outputs[..., : size + 2] - tf.where(known, target, 0.0), 0.0)
        error = miss[..., :size] / unit
        logs = tf.clip_by_value(SIGMA_GAIN * outputs[..., size + 3 : 2 * size + 3], -6, 6)
        off_diagonals = iter(tf.unstack(outputs[..., 2 * size + 3 :], axis=-1))
        whitened: list[Any] = []
        for part in tf.unstack(error * tf.exp(-logs), axis=-1):
            whitened.append(part - sum(next(off_diagonals) * earlier for earlier in whitened))
        # Student's t, since a network's errors have heavy tails.
        deviance = (6 + size) / 2 * tf.math.log1p(sum(part**2 for part in whitened) / 6)
        distance = tf.sqrt(tf.reduce_sum(error**2, axis=-1) + 1e-4)
        located = deviance + tf.reduce_sum(logs, axis=-1) + ERROR_WEIGHT * distance
        turned = tf.sqrt(tf.reduce_sum(miss[..., size:] ** 2, axis=-1) + 1e-4)
        total = tf.cast(known[..., 0], tf.float32) * (located + DIRECTION_WEIGHT * turned)
        # A position that is far off counts as no source, so the score also refuses a poor fix.
        label = tf.where((distance > lost_error / config.sigma) & known[..., 0], -1.0, presence)
        cross_entropy = tf.nn.softplus(-label * SCORE_GAIN * outputs[..., size + 2])
        total += SCORE_WEIGHT * tf.where(presence < 0, FALSE_ALARM_COST, presence) * cross_entropy
        # Outputs and cells that stay small keep their precision in int16, however long they run.
        total += tf.reduce_sum(tf.nn.relu(tf.abs(outputs) - 3) ** 2, axis=-1)
        swollen = tf.reduce_sum(tf.nn.relu(tf.abs(state[:, 1]) - CELL_BOUND) ** 2, axis=-1)
        return tf.reduce_mean(total) + 0.01 * tf.reduce_mean(swollen)

    return loss
