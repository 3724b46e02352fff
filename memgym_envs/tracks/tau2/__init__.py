"""Customer service on the domains of tau2-bench."""
