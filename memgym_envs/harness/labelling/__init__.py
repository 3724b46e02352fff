"""Labelled compressions for MEMRM, from forked episodes and from logs."""
