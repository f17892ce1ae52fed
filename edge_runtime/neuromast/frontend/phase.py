"""Decide, along one stream, whether a stated phase can still tell a direction from its opposite.

A tone shows its phase only up to half a turn. If the clocks of the source and the sensors part,
the phase first strays from the stated one, and then agrees with it again while it points
backwards. So the sign is given only while the phase has never strayed, and cannot have drifted by
half a turn unseen. Nor may the tone have broken off within a window, as it does where rows were
lost without a trace.
"""

import math

import numpy as np

from neuromast.evidence import ToneEvidence
from neuromast.fixes import Reason
from neuromast.rig import Rig
from neuromast.thresholds import Thresholds


class PhaseMonitor:
    def __init__(self, rig: Rig) -> None:
        self._thresholds = Thresholds.of(rig)
        # A band's frequency is measured on the sensors' own clock, so it does not drift.
        hertz = rig.source.frequency or 0.0
        self._drift = 2 * math.pi * hertz * self._thresholds.clock_tolerance
        """The most by which the phase can be drifting, in rad/s."""
        self._anchor = (0.0, 0.0, math.inf)
        """Time, phase and margin of an earlier measurement, which later ones are compared with."""
        self._last_time = -math.inf
        self._confirmed = self._strayed = self._abandoned = False

    def abandon(self) -> None:
        """The samples' place in time is no longer known."""
        self._abandoned = True

    def apply(self, evidence: ToneEvidence) -> None:
        """Mark the rows whose sign is known, and those that contradict the stated phase."""
        if self._abandoned:
            return
        columns = evidence.time, evidence.phase, evidence.phase_margin, evidence.code
        rows = zip(*(column.tolist() for column in columns), strict=True)
        evidence.signed, contradicted = np.array([self._step(*row) for row in rows]).T
        evidence.code[contradicted & (evidence.code == 0)] = Reason.PHASE
        # A weak signal tells the phase less well than the rig does.
        detection = self._thresholds.detection
        turn = evidence.signed * evidence.phase * detection / (evidence.snr + detection)
        evidence.amplitudes *= np.exp(1j * turn)[:, None]
        evidence.values = evidence.amplitudes.real

    def _step(self, time: float, phase: float, margin: float, code: int) -> tuple[bool, bool]:
        """Whether the sign is known, and whether the phase is misstated. NaN is no measurement."""
        allowed = self._thresholds.phase_tolerance + margin
        self._strayed |= self._confirmed and code == Reason.FREQUENCY
        if margin >= math.pi / 2:
            return False, False
        if math.isnan(margin):
            return not self._strayed and self._drift * time < math.pi / 2, False
        self._bound_drift(time, phase, margin)
        if abs(phase) <= allowed:
            self._confirmed = True
            return not self._strayed and self._drift * time + allowed < math.pi, False
        self._strayed = True
        return False, not self._confirmed and abs(phase) > allowed + self._drift * time

    def _bound_drift(self, time: float, phase: float, margin: float) -> None:
        """A phase that holds still between two measurements shows that the clocks agree."""
        then, earlier, earlier_margin = self._anchor
        unseen = self._drift * (time - self._last_time)
        if unseen < math.pi / 2 and time > then:
            change = abs(math.remainder(phase - earlier, math.pi)) + margin + earlier_margin
            self._drift = min(self._drift, change / (time - then))
        if not unseen < math.pi / 2 or 2 * margin < earlier_margin:
            self._anchor = time, phase, margin
        self._last_time = time
