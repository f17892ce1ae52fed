"""`mlp`: the multi-layer perceptron of section 2.5.6, in Keras.

It has no biases, and minimises the absolute error in stages, from the nearest states outwards.
"""

from typing import Any, ClassVar

import numpy as np

from neuromast.arrays import Array
from neuromast_train.baselines.base import Baseline, Setting, normalised

STAGE_RADII = (0.2, 0.4, 0.6, np.inf)
VALIDATION_SHARE = 0.2
VALIDATE_EVERY = 50
PATIENCE = 5
DECAY_EPOCHS, DECAY = 10, 0.1
WEIGHT_DECAY = 1e-4
ADAM_EPSILON = 1e-8
OUTPUTS = 3


class Mlp(Baseline):
    name = "mlp"
    hyperparameters: ClassVar = {
        "rate": Setting(1.4e-3, 1e-4, 1e-1, log=True),
        "layers": Setting(4, 1, 4),
        "nodes": Setting(1014, 16, 1024, log=True),
        "batch": Setting(2048, 8, 16_384, tuned=False),
        # The paper allows 500 a stage, but after 30 its rate is 1,000 times lower than at first.
        "epochs": Setting(30, 1, 500, tuned=False),
    }

    def learn(self, flow: Array, states: Array) -> None:
        from neuromast_train.networks.learning.backend import keras

        inputs = normalised(flow).astype(np.float32)
        places = (states[:, :2] - self.centre) / self.scale
        targets = np.column_stack([places, states[:, 2]]).astype(np.float32)
        model = keras.Sequential([keras.Input(inputs.shape[1:])])
        hidden = [(self.settings["nodes"], "relu")] * self.settings["layers"]
        for units, activation in [*hidden, (OUTPUTS, "linear")]:
            layer = keras.layers.Dense(
                units,
                activation,
                use_bias=False,
                kernel_initializer=keras.initializers.GlorotUniform(int(self.rng.integers(2**31))),
                kernel_regularizer=keras.regularizers.L2(WEIGHT_DECAY / 2),
            )
            model.add(layer)
        held_out = self.rng.permutation(len(flow)) < VALIDATION_SHARE * len(flow)
        for radius in STAGE_RADII:
            near = np.linalg.norm(places, axis=1) < radius
            if (training := near & ~held_out).any():
                validation = near & held_out if (near & held_out).any() else training
                parts = ((inputs[rows], targets[rows]) for rows in (training, validation))
                self._train_stage(model, *parts)
        self._kernels = model.get_weights()

    def predict(self, flow: Array) -> Array:
        values = normalised(flow).astype(np.float32)
        for kernel in self._kernels[:-1]:
            values = np.maximum(values @ kernel, 0)
        output = values @ self._kernels[-1]
        return np.column_stack([output[:, :2] * self.scale + self.centre, output[:, 2]])

    def _train_stage(self, model: Any, training: Any, validation: Any) -> None:
        """Adam, until the validation error stops falling. Each part is inputs and targets."""
        from neuromast_train.networks.learning.backend import keras, tf

        count = len(training[0])
        size = min(self.settings["batch"], count)
        epoch_steps = count // size
        rate = keras.optimizers.schedules.ExponentialDecay(
            self.settings["rate"], DECAY_EPOCHS * epoch_steps, DECAY, staircase=True
        )
        # The authors' gradient sums over the batch, which makes their weight decay very slight.
        loss = keras.losses.MeanAbsoluteError(reduction="sum")
        adam = keras.optimizers.Adam(rate, epsilon=ADAM_EPSILON)
        model.compile(adam, loss, loss_weights=float(OUTPUTS), jit_compile=False)
        rows = tf.data.Dataset.from_tensor_slices(training)
        rows = rows.shuffle(count, int(self.rng.integers(2**31)))
        # Keras validates after each of its epochs, so one of those is VALIDATE_EVERY steps.
        steps = self.settings["epochs"] * epoch_steps
        model.fit(
            rows.batch(size, drop_remainder=True).repeat(),
            epochs=-(-steps // VALIDATE_EVERY),
            steps_per_epoch=min(steps, VALIDATE_EVERY),
            validation_data=tf.data.Dataset.from_tensors(validation),
            callbacks=[keras.callbacks.EarlyStopping(patience=PATIENCE)],
            shuffle=False,
            verbose=0,
        )
