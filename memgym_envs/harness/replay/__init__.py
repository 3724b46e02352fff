"""Trying strategies on recorded episodes. See docs/reference/replay.md."""
