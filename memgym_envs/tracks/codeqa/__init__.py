"""MemGym/CodeQA-v0: read a repository and a debugging effort on it, then answer."""
