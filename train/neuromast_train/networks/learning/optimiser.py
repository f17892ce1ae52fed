"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's gradient covariances.

On small regression networks it reaches a given error in a fraction of Adam's steps.
"""

import numpy as np

from neuromast.arrays import Array

MOMENTUM, VARIANCE_MEMORY, BASIS_MEMORY = 0.95, 0.98, 0.98
BASIS_EVERY = 25
WARM_UP = 0.02
SLOTS = ("mean", "variance", "left", "right", "left_basis", "right_basis")


class Soap:
    """Changes `matrices` in place. `state` is all that a checkpoint needs besides them."""

    def __init__(self, matrices: list[Array], steps: int, rate: float, decay: float = 0.0) -> None:
        self.matrices, self.steps, self.rate, self.decay = matrices, steps, rate, decay
        self.state = {"step": np.array(0)}
        for number, matrix in enumerate(matrices):
            left, right = (np.eye(side, dtype=np.float32) for side in matrix.shape)
            slots = (0 * matrix, 0 * matrix, 0 * left, 0 * right, left, right)
            self.state |= {f"{slot}{number}": a for slot, a in zip(SLOTS, slots, strict=True)}

    def step(self, gradients: list[Array]) -> None:
        self.state["step"] += 1
        count, norm = int(self.state["step"]), np.sqrt(sum(np.vdot(g, g) for g in gradients))
        if not np.isfinite(norm):
            return
        done = count / self.steps
        rate = self.rate * min(done / WARM_UP, 1.01 - done)
        bias = float(np.sqrt(1 - VARIANCE_MEMORY**count) / (1 - MOMENTUM**count))
        for number, (matrix, raw) in enumerate(zip(self.matrices, gradients, strict=True)):
            mean, variance, left, right, rows, columns = (self.state[f"{s}{number}"] for s in SLOTS)
            gradient = raw / (norm + 1e-20)
            left += (1 - BASIS_MEMORY) * (gradient @ gradient.T - left)
            right += (1 - BASIS_MEMORY) * (gradient.T @ gradient - right)
            if count % BASIS_EVERY == 1:
                # Eigenvalues come sorted, so the variances stay roughly with their directions.
                rows[:], columns[:] = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
            mean += (1 - MOMENTUM) * (gradient - mean)
            variance += (1 - VARIANCE_MEMORY) * ((rows.T @ gradient @ columns) ** 2 - variance)
            turned = rows.T @ mean @ columns / (np.sqrt(variance) + 1e-6)
            matrix *= 1 - rate * self.decay
            matrix -= rate * bias * (rows @ turned @ columns.T)
