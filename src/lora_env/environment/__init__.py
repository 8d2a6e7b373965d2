"""These modules read and probe an installed environment. They change nothing in it."""
