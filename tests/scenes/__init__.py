"""Scenes with physics of their own, for the tests and for benchmarks/trust.py."""
