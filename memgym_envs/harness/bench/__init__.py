"""Comparing strategies on live episodes. See docs/comparing.md."""
