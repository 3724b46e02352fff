"""Strategies on other people's packages, each of which is an extra."""
