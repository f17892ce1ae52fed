"""The host side: simulator, calibration, networks, baseline methods and studies."""
