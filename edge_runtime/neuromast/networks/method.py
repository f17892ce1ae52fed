"""A network as a method: evidence in, fixes out.

If the front end objects to a fix, or more than `most_missing` channels are missing, the network
does not run. The next fix restarts it: memories and state begin anew, and only the zero is kept.
"""

from typing import Protocol

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence, IntervalEvidence, ToneEvidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.base import Method
from neuromast.networks import features, outputs
from neuromast.networks.config import ModelConfig
from neuromast.networks.residual import ResidualCheck
from neuromast.rig import Rig

BLOCK = 4096


class Network(Protocol):
    """The network alone, in whatever form: a TFLite file onboard, floats or ONNX on the host."""

    def run(self, features: Array, restart: Array) -> Array:
        """Outputs for consecutive rows of features. The state is cleared where `restart` is set."""

    def fresh(self) -> "Network":
        """The same network with a state of its own."""


def is_signed(rig: Rig, evidence: Evidence) -> Array:
    """Whether each row of a vibrating source's amplitudes has a known sign."""
    stated = np.full(len(evidence), rig.source.phase is not None)
    return evidence.signed if isinstance(evidence, ToneEvidence) else stated


class NetworkMethod(Method):
    follows_motion = True

    def __init__(self, rig: Rig, config: ModelConfig, network: Network) -> None:
        super().__init__(rig)
        self.name, self.config, self.network = config.name, config, network
        self._features = features.MovingFeatures(config)
        self._residual = ResidualCheck(rig, config) if len(config.model_gains) else None
        self._broken, self._streak = True, 0

    def fresh(self) -> "NetworkMethod":
        return NetworkMethod(self.rig, self.config, self.network.fresh())

    def estimate(self, evidence: Evidence) -> Fixes:
        starts = range(0, len(evidence), BLOCK)
        parts = [self._estimate(evidence[start : start + BLOCK]) for start in starts]
        return Fixes.join(parts or [self.blank_fixes(evidence)])

    def _estimate(self, evidence: Evidence) -> Fixes:
        config, fixes = self.config, self.blank_fixes(evidence)
        too_few = np.isnan(evidence.values[:, config.channels]).sum(axis=1) > config.most_missing
        fixes.code[too_few & (fixes.code == 0)] = Reason.TOO_FEW_CHANNELS
        broken = np.r_[self._broken, fixes.code != 0]
        self._broken, rows = broken[-1], np.flatnonzero(~broken[1:])
        if len(rows):
            self._fill(fixes, rows, evidence[rows], restart=broken[rows])
        fixes.code[:], self._streak = outputs.debounce(config, fixes.code, self._streak)
        return fixes

    def _fill(self, fixes: Fixes, rows: Array, evidence: Evidence, restart: Array) -> None:
        config, size = self.config, self.config.dimensions
        flow = features.scaled(config, evidence.values)
        power: Array | float = np.inf
        turn: Array | float = 2 * np.pi
        if config.vibrating:
            inputs = features.vibrating_inputs(config, flow)
            noise = self.rig.fix_noise if evidence.noise is None else evidence.noise
            if noise is not None:
                power = outputs.signal_power(
                    *(a[..., config.channels] for a in (evidence.values, noise))
                )
                fixes.snr[rows] = 10 * np.log10(np.maximum(power - 1, 1e-3))
            turn = np.pi * (1 + is_signed(self.rig, evidence))
        else:
            inputs = self._features(flow, self._fluctuation(evidence), restart)

        estimate = outputs.decode(config, self.network.run(inputs.features, restart))
        residual = self._residual(inputs, estimate, restart) if self._residual else 0.0
        fixes.position[rows], fixes.covariance[rows] = 0, 0
        fixes.position[rows, :size] = estimate.position
        fixes.covariance[rows, :size, :size] = estimate.covariance
        along_x, along_y = estimate.direction.T * inputs.sign
        fixes.azimuth[rows] = np.arctan2(along_y, along_x) % turn
        loudness = features.loudness(config, inputs.features)
        fixes.code[rows] = outputs.rejection_reasons(
            self.rig, config, estimate, loudness, inputs.under_way, residual, power
        )

    def _fluctuation(self, evidence: Evidence) -> Array | None:
        if not self.config.reads_fluctuation:
            return None
        if not isinstance(evidence, IntervalEvidence):
            raise NeuromastError(
                f"this {self.name} reads how the samples fluctuate, which their means do not "
                "show; give it the samples, with `locate` or `stream`"
            )
        return features.scaled_fluctuation(self.config, evidence.fluctuation)
