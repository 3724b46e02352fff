"""What `MemRMReward` and `VectorMemRMReward` share. docs/reference/shaping.md gives the reasons."""
