"""The onboard loop, from a port to the outputs."""
