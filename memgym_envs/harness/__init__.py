"""Runs, scores and labels."""
