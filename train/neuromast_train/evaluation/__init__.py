"""Score methods on recordings with truth, and report the figures that a paper needs."""
