"""The fit: a lookup-table search, then variable-projection steps."""
