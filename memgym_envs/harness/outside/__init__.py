"""Other people's agents, seen through the requests that they send to their model."""
