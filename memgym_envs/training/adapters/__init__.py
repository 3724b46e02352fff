"""MemGym in other trainers. See docs/other-trainers.md."""
