"""The trajectory format, which `RecordTrajectory` writes."""
