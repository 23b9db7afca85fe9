"""Neighbour buckets, and the energy, feature and adjoint kernels, beside their reference in plain torch."""
