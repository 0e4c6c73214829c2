"""Sequences only: split, fit, save, load, apply, audit, render."""
