"""The device, and how kernels are launched on it."""
