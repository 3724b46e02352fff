"""What is measured of one episode, beside its score."""
