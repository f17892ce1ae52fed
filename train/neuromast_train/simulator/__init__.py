"""Simulated flow at the sensors."""
