"""Judging a scorer on labelled rows."""
