"""What an array can reach before it is built: its limits, its range and its blind spots."""
