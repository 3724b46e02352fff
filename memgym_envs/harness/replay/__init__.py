"""Trying strategies on recorded episodes. See docs/replay.md."""
