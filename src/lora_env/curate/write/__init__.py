"""These modules add derived rows to a matrix folder."""
