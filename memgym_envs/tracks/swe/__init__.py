"""Bugs in real Python repositories, fixed from a shell and graded by their tests."""
