"""Scenes of atoms."""
