"""MemGym in other trainers. See docs/reference/other-trainers.md."""
