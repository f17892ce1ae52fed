"""Where fixes go: standard output, TCP, MAVLink, a log and the terminal."""
