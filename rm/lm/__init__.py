"""The scorer that is a language model with LoRA, and its training."""
