"""The vehicle's own velocity through the water, from the mean readings behind each fix."""

from neuromast.own_velocity.estimator import OwnVelocity

__all__ = ["OwnVelocity"]
