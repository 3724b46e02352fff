"""Reading other agents' logs."""
