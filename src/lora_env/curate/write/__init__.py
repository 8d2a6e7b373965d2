"""These modules add builds, records, rows and evidence to a matrix, in its folder or only in memory."""
