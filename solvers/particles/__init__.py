"""Particles: the fields that they carry, their material's response, and their order."""
