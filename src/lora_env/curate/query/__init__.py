"""These modules list a matrix and compare two matrices."""
