"""What training minimises, for the LSTM, the MLP and every observation model."""

from typing import Any

from neuromast.networks.card import Card
from neuromast_train.networks.backend import tf
from neuromast_train.networks.keras_model import Loss

PRESENCE_GAIN = 8.0
"""The logit per unit of the presence output, which shares one int16 scale with the position."""
ERROR_WEIGHT, DIRECTION_WEIGHT, PRESENCE_WEIGHT = 0.3, 3.0, 4.0
FALSE_ALARM_COST = 2.0
LOST_ERROR, LOST_SIGMAS = 4.5, 2.5
"""In hundredths of the region's length, and in the fix's own deviations."""
CELL_BOUND = 6.0


def locating_loss(card: Card) -> Loss:
    """The error itself, its likelihood under the stated covariance, direction and presence."""
    size, unit = card.dimensions, card.sigma / card.half_length

    def loss(outputs: Any, state: Any, target: Any, presence: Any) -> Any:
        known = tf.math.is_finite(target)
        miss = tf.where(known, outputs[..., : size + 2] - tf.where(known, target, 0.0), 0.0)
        error = miss[..., :size] / unit
        logs = tf.clip_by_value(card.sigma_gain * outputs[..., size + 3 : 2 * size + 3], -6, 6)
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
        # A position that is far off counts as no source, so the belief also warns of a wrong fix.
        lost = (distance > LOST_ERROR) & (sum(part**2 for part in whitened) > LOST_SIGMAS**2)
        label = tf.where(lost & known[..., 0], -1.0, presence)
        cross_entropy = tf.nn.softplus(-label * PRESENCE_GAIN * outputs[..., size + 2])
        total += PRESENCE_WEIGHT * tf.where(label < 0, FALSE_ALARM_COST, label) * cross_entropy
        # Outputs and cells that stay small keep their precision in int16, however long they run.
        total += tf.reduce_sum(tf.nn.relu(tf.abs(outputs) - 3) ** 2, axis=-1)
        swollen = tf.reduce_sum(tf.nn.relu(tf.abs(state[:, 1]) - CELL_BOUND) ** 2, axis=-1)
        return tf.reduce_mean(total) + 0.01 * tf.reduce_mean(swollen)

    return loss


def observation_loss(outputs: Any, state: Any, features: Any, present: Any) -> Any:
    """The likelihood of the features, under the observation model's means and weights."""
    expected, logs = tf.split(outputs, 2, axis=-1)
    logs = tf.minimum(logs, 6.0)
    deviance = 3.5 * tf.math.log1p(((features - expected) * tf.exp(logs)) ** 2 / 6) - logs
    return tf.reduce_mean(present * deviance)
