"""Digital pressure sensors on I²C, for the Pico node and for a Linux computer's own bus.

`drivers` and `scanner` also run in MicroPython: export copies them into the node.
"""
