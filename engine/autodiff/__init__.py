"""Joins steps, readouts and setters to torch's autograd."""
