"""Integrity: whether a fit can be trusted, and how far it may be off."""
