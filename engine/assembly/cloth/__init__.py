"""Turns the cloth and cables of a scene into the arrays of `model.cloth_tables`."""
