"""A network as a method: evidence in, fixes out."""

from typing import Protocol

import numpy as np

from neuromast.arrays import Array
from neuromast.errors import NeuromastError
from neuromast.evidence import Evidence, IntervalEvidence, ToneEvidence
from neuromast.fixes import Fixes, Reason
from neuromast.methods.base import Method
from neuromast.networks import processing
from neuromast.networks.card import Card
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

    def __init__(self, rig: Rig, card: Card, network: Network) -> None:
        super().__init__(rig)
        self.name, self.card, self.network = card.name, card, network
        self._rezero = processing.Rezero(card)
        self._features = processing.MovingFeatures(card)
        self._residual = ResidualCheck(rig, card) if len(card.model_gains) else None
        self._broken, self._streak = True, 0

    def fresh(self) -> "NetworkMethod":
        return NetworkMethod(self.rig, self.card, self.network.fresh())

    def estimate(self, evidence: Evidence) -> Fixes:
        starts = range(0, len(evidence), BLOCK)
        parts = [self._estimate(evidence[start : start + BLOCK]) for start in starts]
        return Fixes.join(parts or [self.blank_fixes(evidence)])

    def _estimate(self, evidence: Evidence) -> Fixes:
        card, fixes = self.card, self.blank_fixes(evidence)
        too_few = np.isnan(evidence.values[:, card.channels]).sum(axis=1) > card.most_missing
        fixes.code[too_few & (fixes.code == 0)] = Reason.TOO_FEW_CHANNELS
        broken = np.r_[self._broken, fixes.code != 0]
        self._broken, rows = broken[-1], np.flatnonzero(~broken[1:])
        if len(rows):
            self._fill(fixes, rows, evidence[rows], restart=broken[rows])
        fixes.code[:], self._streak = processing.settle(card, fixes.code, self._streak)
        return fixes

    def _fill(self, fixes: Fixes, rows: Array, evidence: Evidence, restart: Array) -> None:
        card, size = self.card, self.card.dimensions
        values = evidence.values[:, card.channels]
        flow, under_way = processing.relative_flow(card, processing.scaled(card, values))
        power, sign, turn = (np.full(len(rows), value) for value in (np.inf, 1.0, 2 * np.pi))
        if card.vibrating:
            features, sign = processing.vibrating_features(card, flow)
            noise = self.rig.fix_noise if evidence.noise is None else evidence.noise
            if noise is not None:
                power = processing.signal_power(values, noise[..., card.channels])
                fixes.snr[rows] = 10 * np.log10(np.maximum(power - 1, 1e-3))
            turn = np.pi * (1 + is_signed(self.rig, evidence))
        else:
            flow, features = self._moving_features(flow, evidence, restart, under_way)

        outputs = self.network.run(features, restart)
        estimate = processing.decode(card, features, np.isnan(values), outputs)
        if self._residual:
            variance = np.trace(estimate.covariance, axis1=1, axis2=2)
            residual, waviness = self._residual(
                flow, estimate.position, variance, restart, under_way
            )
            estimate = estimate._replace(residual=residual, waviness=waviness)
        fixes.position[rows], fixes.covariance[rows] = 0, 0
        fixes.position[rows, :size] = estimate.position
        fixes.covariance[rows, :size, :size] = estimate.covariance
        along_x, along_y = estimate.direction.T * sign
        fixes.azimuth[rows] = np.arctan2(along_y, along_x) % turn
        fixes.code[rows] = processing.objections(card, estimate, power)

    def _moving_features(
        self, flow: Array, evidence: Evidence, restart: Array, under_way: Array
    ) -> tuple[Array, Array]:
        """The flow less its zero, and the features."""
        card, fluctuation = self.card, None
        if card.reads_fluctuation:
            if not isinstance(evidence, IntervalEvidence):
                raise NeuromastError(
                    f"this {self.name} reads how the samples fluctuate, which their means do not "
                    "show; give it the samples, with `locate` or `stream`"
                )
            fluctuation = processing.scaled_fluctuation(card, evidence.fluctuation)
        if not card.high_pass_rate:
            flow = np.array([self._rezero.step(*row) for row in zip(flow, restart, strict=True)])
        return flow, self._features(flow, fluctuation, restart, under_way)
