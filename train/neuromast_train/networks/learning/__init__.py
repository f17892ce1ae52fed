"""A network's layers, and how their weights are fitted: by gradient, or by least squares."""
