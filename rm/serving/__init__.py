"""One scorer for many workers, over HTTP."""
