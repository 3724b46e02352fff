"""The worlds behind the MemGym ids. A track knows nothing of memory."""
