"""The link to the sensors: the port, and the two protocols that it may carry."""
