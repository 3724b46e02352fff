"""Memory that improves itself: one loop, and the things that it revises.

See docs/reference/evolving.md.
"""
