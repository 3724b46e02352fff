"""LongChat: a long conversation, and then questions on it."""
