"""Which rival hypotheses an array can exclude, and how far one that it cannot would move a fix."""

from typing import NamedTuple

import numpy as np

from neuromast import Locator, NeuromastError, Rig
from neuromast.arrays import Array
from neuromast.methods.integrity.hypotheses import RIVALS, Case
from neuromast.physics.linalg import dot
from neuromast.physics.multipoles import Monopole, Quadrupole
from neuromast_train.scoring import Outcomes
from neuromast_train.simulator.scene import simulated_scene

TRIALS = 1200
# A further part has this share of the dipole's rms reading. Another source has all of it.
PART = 0.2
# A source off the plane is this share of its distance off it.
HEIGHT = 0.5
# A hypothesis counts as excluded where it gives a wrong fix in at most this share of the windows.
MOST_UNSEEN = 1 / 60

HEADER = ("if it is", "wrong fixes", "excluded", "unseen, it moves a fix by")
CAPTION = (
    f"What mle makes of things that are no dipole, at random places. A part has {PART:.0%} of the "
    "signal. A wrong fix is valid, and off by both 4σ and 1 cm."
)


class BlindSpot(NamedTuple):
    hypothesis: str
    wrong_share: float
    """Of all windows."""
    reach: float
    """Within this distance from the sensors it is excluded, in metres. Infinite if everywhere."""
    shift: float
    """The median error of the wrong fixes, in metres. NaN if there is none."""

    def cells(self) -> tuple[str, ...]:
        where = f"within {self.reach * 100:.0f} cm" if self.reach else "nowhere"
        where = "throughout" if np.isinf(self.reach) else where
        shift = "" if np.isnan(self.shift) else f"{self.shift * 100:.1f} cm"
        return self.hypothesis, f"{self.wrong_share:.1%}", where, shift


def blind_spots(rig: Rig, strength: float | None = None) -> list[BlindSpot]:
    """In the simulator's scene, or for this dipole moment. Empty where no rival is tested."""
    if rig.source.has_wake:
        return []
    usual, noise, _ = simulated_scene(rig)
    rig, rng = rig.with_channels(noise=noise * abs(rig.gains)), np.random.default_rng(0)
    try:
        locator = Locator(rig.with_one_source(), "mle")
    except NeuromastError:
        return []
    places = rig.random_places(TRIALS, rng)
    truth = np.pad(places, ((0, 0), (0, 3 - rig.dimensions)))
    distances = np.linalg.norm(truth[:, None] - rig.ports, axis=2).min(axis=1)
    readings = _readings(rig, truth, distances, rng)
    order, spots = distances.argsort(), []
    for rival in (rival for rival in RIVALS if rival.account in readings):
        felt = readings[rival.account].T * (strength or usual)
        felt += rng.standard_normal(felt.shape) * noise * rig.noise_factor
        found = Outcomes.of(locator.solve(felt * rig.gains), truth, rig.dimensions)
        shares = found.wrong[order].cumsum() / np.arange(1, TRIALS + 1)
        # The first few places are too few to show so small a share.
        (safe,) = ((shares <= MOST_UNSEEN) & (np.arange(TRIALS) > 1 / MOST_UNSEEN)).nonzero()
        reach = np.r_[distances[order][:-1], np.inf][safe[-1]] if len(safe) else 0.0
        shift = np.median(found.error[found.wrong]) if found.wrong.any() else np.nan
        spots.append(BlindSpot(rival.name, float(found.wrong.mean()), float(reach), float(shift)))
    return spots


def _readings(rig: Rig, truth: Array, distances: Array, rng: np.random.Generator) -> dict:
    """For each hypothesis, (channels, n), beside or in place of a dipole of unit moment."""
    response, weights = rig.region_response(), rig.channel_weights[:, None]
    geometry = response.geometry(truth.T[: rig.dimensions])
    moments = rng.standard_normal((rig.dimensions, len(truth)))
    moments /= np.linalg.norm(moments, axis=0)
    dipole = dot(response.basis_at(geometry), moments[:, None])

    def as_loud(columns: Array) -> Array:
        pattern = dot(columns, rng.standard_normal((len(columns), 1, len(truth))))
        sizes = [np.linalg.norm(part * weights, axis=0) for part in (dipole, pattern)]
        return pattern * sizes[0] / (sizes[1] + 1e-300)

    monopole = as_loud(Monopole(response).basis_at(geometry))
    sensors = rig.sensor_masks[rng.integers(len(rig.sensors), size=len(truth))].T
    fault = as_loud((sensors * rng.standard_normal(sensors.shape))[None])
    readings = {
        Case.faulty_sensor: dipole + PART * fault,
        Case.pulsating_part: dipole + PART * monopole,
        Case.uniform_part: dipole + PART * as_loud(rig.uniform_patterns[..., None] * 1.0),
        Case.monopole: monopole,
        Case.quadrupole: as_loud(Quadrupole(response).basis_at(geometry)),
    }
    if rig.dimensions == 2:
        lift = np.outer(HEIGHT * distances, [0, 0, 1])
        raised = np.where(rig.in_water(truth + lift)[:, None], truth + lift, truth - lift)
        raised = np.clip(raised, *rig.surroundings.box)
        readings[Case.off_plane] = rig.response().readings(
            raised.T, np.pad(moments, ((0, 1), (0, 0)))
        )
    return readings
