"""Comparing strategies on live episodes. See docs/reference/comparing.md."""
