"""`mle` and `track` for a rig whose `source.count` is above one.

Each row of evidence is one tone, or one interval of moving sources. A row that one source does not
explain is split. Each source is then judged as a single one is, with the others' readings, and all
that moving them could change, taken out as background. So its ellipse allows for theirs.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from neuromast.arrays import Array
from neuromast.evidence import Evidence, ToneEvidence
from neuromast.fixes import Fixes, Reason
from neuromast.frontend.retuning import MAINS_BINS, is_mains
from neuromast.methods.base import Method
from neuromast.methods.fit.fitter import DipoleFit
from neuromast.methods.fit.projection import FitProblem
from neuromast.methods.integrity.assessment import INFORMATIVE, Assessment
from neuromast.methods.integrity.errors import model_misfit
from neuromast.methods.mle import Mle
from neuromast.methods.several.separation import Separator, Sources, own_phase
from neuromast.methods.several.slots import Sighting, Slots
from neuromast.methods.tracker.memory import Observations, Snapshot
from neuromast.methods.tracker.method import TrackMethod
from neuromast.thresholds import noise_bound

# Intervals per pass, so that a long recording needs little memory.
BLOCK_INTERVALS = 512
# Each source's own fit starts at the joint one's, and only its second step holds a stated strength.
POLISHING_STEPS = 2


class SeveralSources(Method):
    """Gives `source.count` fixes for each interval, the clearest first."""

    separates = True

    def __init__(self, single: Mle) -> None:
        super().__init__(single.rig)
        self.name, self._single, self._fitter = single.name, single, single.double
        self._separator = Separator(single.double, single.table)
        self._count, self._seconds = (
            self.rig.source.count,
            self.rig.window_samples / self.rig.sample_rate,
        )

    def estimate(self, evidence: Evidence) -> Fixes:
        firsts = np.flatnonzero(np.diff(evidence.time, prepend=-np.inf))[::BLOCK_INTERVALS]
        blocks = zip(firsts, [*firsts[1:], len(evidence)], strict=False)
        with np.errstate(all="ignore"):
            parts = [self._estimate(evidence[first:last]) for first, last in blocks]
        fixes = Fixes.join(parts or [self.blank_fixes(evidence)])
        fixes.slots = self._count
        return fixes

    def _estimate(self, evidence: Evidence) -> Fixes:
        found, problem, fit, assessment, complete = self._find_sources(evidence)
        undetected = found.code == self._fitter.thresholds.undetected
        # Overtones and hum take no slot, unless the interval has nothing else to show.
        spurious = undetected | (found.code == Reason.FREQUENCY)
        if self.rig.source.band:
            spurious |= is_mains(found.frequency, MAINS_BINS / self._seconds) & ~found.valid
        order = np.lexsort(
            (-np.nan_to_num(found.snr, nan=-np.inf), spurious, ~found.valid, found.time)
        )
        groups = np.split(order, np.flatnonzero(np.diff(found.time[order])) + 1)
        shown = [rows[: max(1, (~spurious[rows]).sum())][: self._count] for rows in groups]
        slots = self._assign(found, shown, problem, fit, assessment)

        fixes = found[np.repeat([rows[0] for rows in groups], self._count)]
        empty = Fixes.blank(
            self.name, found.channel_names, fixes.time, self._fitter.thresholds.undetected
        )
        empty.faults, empty.source = (
            fixes.faults,
            np.resize(np.arange(self._count, dtype=np.uint8), len(fixes)),
        )
        # A slot is known to be empty only if the others account for all, and one more would show.
        accounted = found.valid & complete & (problem.degrees_of_freedom > self.rig.unknowns)
        accounted |= spurious
        accounted &= (found.code != Reason.FREQUENCY) | bool(self.rig.source.band)
        doubtful = np.repeat([not accounted[rows].all() for rows in shown], self._count)
        empty.code[doubtful] = Reason.AMBIGUOUS
        blind = np.isin(fixes.code, (Reason.GAP, Reason.TOO_FEW_CHANNELS))
        empty.code[blind] = fixes.code[blind]
        surplus = [max(0, found.valid[rows].sum() - self._count) for rows in groups]
        places = np.concatenate([self._count * k + np.array(own) for k, own in enumerate(slots)])
        found.source[np.concatenate(shown)] = places % self._count
        empty.put(places, found[np.concatenate(shown)])
        empty.other_sources[:] = np.repeat(surplus, self._count)
        return empty

    def _assign(
        self,
        found: Fixes,
        shown: list[Array],
        problem: FitProblem,
        fit: DipoleFit,
        assessment: Assessment,
    ) -> list[list[int]]:
        """The slot of each row that is shown, for each interval."""
        return [list(range(len(rows))) for rows in shown]

    def _find_sources(
        self, evidence: Evidence
    ) -> tuple[Fixes, FitProblem, DipoleFit, Assessment, Array]:
        """A fix for every source, what it rests on, and whether its row leaves only noise."""
        fitter, alone = self._fitter, self.blank_fixes(evidence)
        assessor = self._single.assessors[fitter]
        problem, fit, found = self._single.solve_block(assessor, evidence, alone)
        amplitudes = evidence.amplitudes if isinstance(evidence, ToneEvidence) else evidence.values
        amplitudes = np.where(alone.faults, np.nan, amplitudes)
        separated, unexplained = self._separate(evidence, amplitudes, problem, fit)

        counts = [
            len(separated[k].positions) if k in separated else 1 for k in range(len(evidence))
        ]
        rows, firsts = np.arange(len(evidence)).repeat(counts), np.cumsum(counts) - counts
        own = replace(evidence[rows], faults=alone.faults[rows], values=amplitudes[rows].real)
        positions = fit.position[:, rows]
        elsewhere = np.where(found.unambiguous, np.inf, 0)[rows]
        # With too few channels to try a further source, it cannot be excluded.
        elsewhere[(unexplained & (problem.degrees_of_freedom <= self.rig.unknowns))[rows]] = 0
        others = np.zeros(
            ((max(counts) - 1) * self.rig.unknowns, len(self.rig.channels), len(rows))
        )
        for row, sources in separated.items():
            unexplained[row] = not sources.complete
            span = slice(firsts[row], firsts[row] + counts[row])
            if counts[row] == 1:
                elsewhere[span] = np.minimum(elsewhere[span], sources.elsewhere)
                continue
            positions[:, span], elsewhere[span] = sources.positions.T, sources.elsewhere
            self._turn_to_sources(own, span, amplitudes[row], sources, others)
        elsewhere *= problem.scale[rows] ** 2
        problem, fixes = fitter.whiten(own, others if len(others) else None), self.blank_fixes(own)
        fit = fitter.descend(problem, positions, POLISHING_STEPS)
        fit = fit._replace(elsewhere=fit.misfit + elsewhere / problem.scale**2)
        floor = _unresolved_pair(problem, fit) * (np.array(counts)[rows] < self._count)
        assessment = assessor.assess(fixes, own, problem, fit, floor=floor)
        return fixes, problem, fit, assessment, ~unexplained[rows]

    def _separate(
        self, evidence: Evidence, amplitudes: Array, problem: FitProblem, fit: DipoleFit
    ) -> tuple[dict[int, Sources], Array]:
        """The sources of each row that one source does not explain, and which rows those are."""
        data = problem.data[None]
        if isinstance(evidence, ToneEvidence):
            imaginary = np.nan_to_num(amplitudes.imag).T * self.rig.channel_weights[:, None]
            data = np.concatenate([data, problem.weigh(imaginary[None] / problem.scale)])
        spare = problem.degrees_of_freedom
        freedom = spare + (len(data) - 1) * (spare + self.rig.unknowns)
        allowed = model_misfit(self.rig, fit.inverse_range_squared)
        if problem.variance is not None:
            allowed += problem.variance * noise_bound(freedom)
        unexplained = fit.misfit + (data[1:] ** 2).sum(axis=(0, 1)) > allowed
        usable = np.isin(evidence.code, (Reason.OK, Reason.MISFIT, Reason.PHASE))
        rows = np.flatnonzero(unexplained & usable & (spare > self.rig.unknowns)).tolist()
        separate = self._separator.separate
        return {
            k: separate(problem.take(slice(k, k + 1)), data[..., k], fit.position[:, k])
            for k in rows
        }, unexplained

    def _turn_to_sources(
        self, own: Evidence, span: slice, amplitudes: Array, sources: Sources, others: Array
    ) -> None:
        """Turn a row per source to that source's phase, and list the others as its background."""
        phases = own_phase(sources.moments)
        turns = np.exp(-1j * phases)[:, None]
        own.values[span] = (amplitudes * turns).real
        own.code[span] = Reason.OK if sources.explained else Reason.MISFIT
        if isinstance(own, ToneEvidence):
            own.signed[span] &= np.abs(phases) < self._fitter.thresholds.phase_tolerance
        jacobian = self._fitter.response.jacobian(
            sources.positions.T, (sources.moments * turns).real.T
        )
        for number in range(len(phases)):
            columns = (
                np.delete(jacobian, number, axis=2).transpose(2, 0, 1).reshape(-1, len(amplitudes))
            )
            others[: len(columns), :, span.start + number] = columns


class SeveralTracks(SeveralSources):
    """Keeps each source in its slot, and tracks it there."""

    follows_motion = True

    def __init__(self, single: TrackMethod) -> None:
        super().__init__(single)
        self._track = single
        self._forget()

    def _forget(self) -> None:
        self._track = self._track.fresh()
        self._slots = Slots(self._count)
        self._trackers = [self._track.new_tracker() for _ in range(self._count)]

    def fresh(self) -> Self:
        other = copy.copy(self)
        other._forget()
        return other

    def _assign(
        self,
        found: Fixes,
        shown: list[Array],
        problem: FitProblem,
        fit: DipoleFit,
        assessment: Assessment,
    ) -> list[list[int]]:
        seen = self._track.observe(found, problem, fit, assessment)
        informative = INFORMATIVE[found.code] & np.isfinite(seen.variance)
        tracks: dict[int, Snapshot | None] = {}
        slots = []
        for rows in shown:
            placed = self._follow(found, seen, rows[informative[rows]].tolist(), tracks)
            free = (slot for slot in range(self._count) if slot not in placed.values())
            slots.append([placed[row] if row in placed else next(free) for row in rows.tolist()])
        self._track.report(found, seen, tracks)
        return slots

    def _follow(
        self, found: Fixes, seen: Observations, rows: list[int], tracks: dict[int, Snapshot | None]
    ) -> dict[int, int]:
        """Give one interval's rows to their trackers, and return each row's slot."""
        ndim = self.rig.dimensions
        sightings = [
            Sighting(
                seen.time[row],
                found.position[row, :ndim].copy(),
                found.covariance[row].trace() - seen.lasting[row].trace(),
                seen.fit.inverse_range_squared[row] ** -0.5,
                np.log(found.strength[row]),
                np.nan_to_num(found.frequency[row]) * self._seconds,
            )
            for row in rows
        ]
        slots, newcomers = self._slots.assign(sightings)
        for row, sighting, slot, new in zip(rows, sightings, slots, newcomers, strict=True):
            if self._slots.merged(slot, slots, sighting):
                found.code[row] = Reason.AMBIGUOUS
                continue
            if new:
                self._trackers[slot] = self._track.new_tracker()
            track = tracks[row] = self._trackers[slot].follow(seen, row)
            if track:
                spread = track.covariance[:ndim, :ndim].trace() + track.bias.trace()
                sighting = sighting._replace(
                    time=track.time,
                    position=track.state[:ndim],
                    variance=spread,
                    velocity=track.state[-ndim:],
                )
            if track or found.valid[row]:
                self._slots.last[slot] = sighting
        return dict(zip(rows, slots, strict=True))


def _unresolved_pair(problem: FitProblem, fit: DipoleFit) -> Array:
    """Where the rig allows for a further source, this one may be a pair. Each one's variance.

    A pair hides in the noise while its spread s changes the readings, by about (s/r)², no more than
    a shift by half the fix's deviation does. With too few channels to try a further source, that
    term may go unseen, and the next is (s/r)³.
    """
    variance = fit.unit_covariance.trace() * problem.noise_variance(fit.misfit)
    order = np.where(problem.degrees_of_freedom > len(fit.jacobian), 2, 3)
    return (variance * fit.inverse_range_squared / 4) ** (1 / order) / fit.inverse_range_squared
