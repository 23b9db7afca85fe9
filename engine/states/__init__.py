"""Saved states: their format, their files, and how they meet a batch."""
