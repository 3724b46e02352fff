"""What `MemRMReward` and `VectorMemRMReward` share. docs/shaping.md gives the reasons."""
