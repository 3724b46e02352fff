"""The embedded players of NetHack and MiniHack."""
