"""Read a lock's imports, and hold packages at the versions in which those imports work."""
