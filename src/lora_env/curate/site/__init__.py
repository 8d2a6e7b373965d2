"""These modules publish the matrix as one web page."""
