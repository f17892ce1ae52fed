"""The comparison of Bot, Wolf and van Netten 2021, on any array."""
