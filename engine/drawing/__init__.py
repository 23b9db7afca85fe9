"""What there is to see in a simulation, and the kernels that draw it."""
