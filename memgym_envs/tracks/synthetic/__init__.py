"""What DR and CodeQA share: their format, prose, verifier, grading and files."""
