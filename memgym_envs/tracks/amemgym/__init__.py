"""AMemGym: remembering a user whose life keeps changing."""
