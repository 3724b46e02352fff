"""Embedded reasoners: programs that see only the observation and keep no state."""
