"""The background grid of the material point method."""
