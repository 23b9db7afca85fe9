"""Cloth and cables. Start with `stage.py`."""
