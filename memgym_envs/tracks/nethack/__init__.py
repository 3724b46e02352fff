"""NetHack and MiniHack, which share an engine."""
