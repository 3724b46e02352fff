"""What a training run tells of itself: its figures, and the dashboards that show them."""
