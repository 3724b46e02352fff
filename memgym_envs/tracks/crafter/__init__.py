"""MemGym/Crafter-v0: survive, mine and craft."""
