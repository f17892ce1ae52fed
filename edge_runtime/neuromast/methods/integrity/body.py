"""How far a moving body's centre may lie from the one dipole that fits its flow.

Seen from outside its wake, a body of radius a is a line of dipoles along its path, in proportion to
the volume that it displaces there. The fit ends somewhere on that line, or as far beside it, since
a spread of dipoles looks like one that is further off.
"""

import math

import numpy as np

from neuromast.arrays import Array
from neuromast.methods.fit.fitter import DipoleFit
from neuromast.methods.fit.projection import FitProblem

# Volumes are in units of πa³, and lengths in a. A sphere displaces 2, with its added mass.
BODY_VOLUME = 2.0
# A bluff body's separated bubble is a Gaussian hump of twice its frontal area, 1.8 behind its
# centre and 0.8 wide.
BUBBLE_VOLUME = 2 * 0.8 * math.sqrt(2 * math.pi)
BUBBLE_MEAN_SQUARE = 1.8**2 + 0.8**2
# The far wake's section is half the drag coefficient, which is about 0.5 for a bluff body.
WAKE_SECTION = 0.25
# A body of unstated size clears the sensors, so its radius is a share of its distance. The sphere
# of Wolf 2019 has 0.2 to 0.6.
UNSTATED_RADIUS = 0.4
# One dipole leaves at least this share of a body's flow unexplained, but for this chance.
WAKE_MISFIT, CHANCE = 0.05, 1e-3


def body_variance(radius: float | None, problem: FitProblem, fit: DipoleFit) -> Array:
    """The mean square distance of the line's volume from the centre, in m².

    The array feels a length of the far wake that equals its distance from it.
    """
    distance = fit.inverse_range_squared**-0.5
    size = radius or UNSTATED_RADIUS * distance
    length = distance / size
    wake = WAKE_SECTION * length
    moments = BUBBLE_VOLUME * BUBBLE_MEAN_SQUARE + wake * length**2 / 3
    # A closer fit than a wake allows shows that it is smaller, in proportion. A residual with k
    # degrees of freedom has under a share x of its usual power x^(k/2) of the time.
    spare = np.maximum(problem.degrees_of_freedom, 1)
    least_misfit = WAKE_MISFIT**2 * CHANCE ** (2 / spare)
    share = np.minimum(problem.noise_variance(fit.misfit) * spare / least_misfit, 1)
    return share * size**2 * moments / (BODY_VOLUME + BUBBLE_VOLUME + wake)
