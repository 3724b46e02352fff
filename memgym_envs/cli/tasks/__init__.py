"""`memgym tasks`: a file for each command."""
