"""The `lite` scorer, which needs only numpy, and its training."""
