"""The embedded player of MemGym/Crafter-v0."""
