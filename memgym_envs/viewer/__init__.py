"""One HTML file that shows a run, and what its episodes forgot. See docs/reference/viewer.md."""
