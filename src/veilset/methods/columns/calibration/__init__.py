"""Choosing among each person's alternative draws, so that the file's moments are those of the real table."""
