"""Pure kernels: the dipole field, its derivatives and small batched linear algebra."""
