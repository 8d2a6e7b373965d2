"""These modules find the cause of a failure in its log."""
