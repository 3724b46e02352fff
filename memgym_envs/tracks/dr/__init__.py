"""MemGym/DR-v0: follow a chain of facts through searches."""
