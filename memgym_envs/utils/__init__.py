"""What is not about memory: files, locks, journals, credentials, imports and validation."""
