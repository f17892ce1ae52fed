"""The comparison of Bot, Wolf and van Netten 2021, on any array."""

RECORD = "comparison.json"
"""Marks a folder as a comparison's, and says of which."""
