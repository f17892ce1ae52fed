"""Pure kernels: the dipole field, the sensor model and small batched linear algebra."""
