"""`track`: the memory of a source."""
