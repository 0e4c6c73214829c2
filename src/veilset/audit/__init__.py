"""Attacks on released values. Nothing here knows how a release was made."""
