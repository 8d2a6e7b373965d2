"""These modules read published wheels and derive the rows of the matrix from them."""
