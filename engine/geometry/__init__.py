"""Shapes and meshes: reading them, and finding their inside, their hulls and their distances."""
