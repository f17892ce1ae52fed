"""The vehicle's own velocity through the water, from the mean readings behind each fix."""

from neuromast.own_velocity.estimator import OwnVelocity
from neuromast.own_velocity.means import WithMeans

__all__ = ["OwnVelocity", "WithMeans"]
