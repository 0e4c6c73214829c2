"""Audit records, as plain JSON data, to HTML and text."""
