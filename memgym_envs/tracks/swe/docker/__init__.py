"""SWE-bench, SWE-Gym and SWE-smith, each instance in its own image."""
