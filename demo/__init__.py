"""What `make demo` runs: which memory helps, and learning with and without MEMRM's shaping."""

ENV_ID = "MemGym/DR-v0"
SCORER = "lite"  # it comes with the core install
